"""The workers' side of process.py. BVLC Caffe's Python 3.6 runs this too."""

import json
import os
import sys
import time
from collections.abc import Callable


def serve(step: "Callable[[], float]", **others: "Callable[..., object]") -> None:
    """`step` trains once and returns the loss. Other orders are answered by the function of their name."""

    def timed_steps(count: int) -> object:
        seconds, losses = [], []
        for _ in range(count):
            start = time.perf_counter()
            losses.append(step())
            seconds.append(time.perf_counter() - start)
        return {"seconds": seconds, "losses": losses}

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(dict(others, step=timed_steps)[name](*arguments)), file=answers, flush=True)
