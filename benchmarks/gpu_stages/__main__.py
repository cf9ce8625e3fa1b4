"""The process of one stage. StageProcess starts it."""

import importlib
import sys
from pathlib import Path

# Run as a folder, Python looks for modules in it. `gpu_stages` and `peers` are one level up.
sys.path[0] = str(Path(__file__).resolve().parents[1])

FUNCTIONS = {
    "self-test": ("checks", "self_test"),
    "recipe": ("recipe", "recipe"),
    "warm-up": ("speed", "warm_up"),
    "iresnet50": ("speed", "iresnet50"),
    "nets": ("speed", "nets"),
    "ops": ("ops", "slowest_ops"),
    "tests": ("checks", "tests"),
}

if __name__ == "__main__":
    from gpu_stages.stage import Stage

    stage = Stage.from_words(*sys.argv[1:])
    module, function = FUNCTIONS[stage.name]
    getattr(importlib.import_module(f"gpu_stages.{module}"), function)(stage)
    sys.exit(1 if stage.has_failed else 0)
