"""Checks and times caffepy on this machine's GPU, and writes a report. tools/gpu_report starts it.

The stages run in order of worth, each in a process of its own, and the report is saved after each. One that
fails or hangs does not stop the rest.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpu_stages.stage import ROOT, Settings, StageProcess

from caffepy import files
from caffepy.devices import require_gpus
from caffepy.errors import UserError

# Each stage's weight in sharing out the time.
STAGES = {"self-test": 3, "recipe": 2, "iresnet50": 4, "nets": 4, "ops": 1, "tests": 3}
TIMED_STAGES = ("iresnet50", "nets", "ops")
MINUTES, REHEARSAL_MINUTES = 9.5, 30
REHEARSAL = "**A rehearsal at toy sizes under the stand-ins. These figures are not measurements of any GPU.**"


def allowance(names: list[str], seconds_left: float) -> float:
    """For the first of these stages. It counts double, as what it leaves goes to the others."""
    own, later = 2 * STAGES[names[0]], sum(STAGES[name] for name in names[1:])
    return max(0, seconds_left) * own / (own + later)


class Report:
    def __init__(self, path: Path, names: list[str], rehearse: bool) -> None:
        self.failed: list[str] = []
        self._path = path
        self._opening = ["# GPU report", REHEARSAL] if rehearse else ["# GPU report"]
        self._sections = {name: f"## {name}: not finished" for name in names}
        self._save()

    def add(self, name: str, passed: bool, seconds: float, text: str) -> None:
        if not passed:
            self.failed.append(name)
        self._sections[name] = f"## {name}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s\n\n{text}"
        self._save()
        print(self._sections[name], end="\n\n", flush=True)

    def _save(self) -> None:
        files.write_text(self._path, "\n\n".join([*self._opening, *self._sections.values()]) + "\n")


@contextmanager
def warming_up(settings: Settings, seconds: float, report: Report) -> Iterator[None]:
    """torch.compile takes minutes, so it fills its cache during the stages that time nothing."""
    start = time.monotonic()
    with StageProcess("warm-up", settings, seconds) as process:
        yield
        if process.wait(0):
            report.add("warm-up", False, time.monotonic() - start, process.finish()[1])


def run_stages(names: list[str], settings: Settings, minutes: float, report: Report) -> None:
    deadline = time.monotonic() + 60 * minutes
    with ExitStack() as warming:
        if names[0] not in TIMED_STAGES and {"iresnet50", "nets"} & set(names):
            warming.enter_context(warming_up(settings, 60 * minutes, report))
        for index, name in enumerate(names):
            if name in TIMED_STAGES:
                warming.close()
            start = time.monotonic()
            with StageProcess(name, settings, allowance(names[index:], deadline - start)) as process:
                passed, text = process.finish()
            report.add(name, passed, time.monotonic() - start, text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu_report", description=__doc__)
    parser.add_argument("--output", type=Path, default="gpu_report.md", metavar="FILE")
    parser.add_argument("--stages", nargs="+", choices=list(STAGES), default=list(STAGES), help="only these")
    parser.add_argument("--minutes", type=float, help=f"the time allowed in all (default: {MINUTES})")
    parser.add_argument(
        "--omniglot",
        type=Path,
        metavar="FOLDER",
        help="has images_background.zip and all_runs.zip (default: data/omniglot, or made-up characters)",
    )
    parser.add_argument(
        "--rehearse", "--quick", action="store_true", help="needs no GPU: toy sizes, under the stand-ins"
    )
    args = parser.parse_args()
    if args.minutes is None:
        args.minutes = REHEARSAL_MINUTES if args.rehearse else MINUTES
    if not 0 <= args.minutes <= 24 * 60:
        parser.error("--minutes is from 0 to 1440")
    if args.omniglot and not has_omniglot(args.omniglot):
        parser.error(f"{args.omniglot} lacks images_background.zip or all_runs.zip; see models/omniglot")
    if not args.omniglot and not args.rehearse and has_omniglot(ROOT / "data" / "omniglot"):
        args.omniglot = ROOT / "data" / "omniglot"
    return args


def has_omniglot(folder: Path) -> bool:
    return (folder / "images_background.zip").is_file() and (folder / "all_runs.zip").is_file()


def main() -> int:
    args = parse_arguments()
    if args.rehearse:
        from tests.support.cuda import environment

        os.environ.update(environment())
    else:
        require_gpus()
    # Either signal ends the stages too. Setting SIGINT also undoes a background job's ignoring it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    names = [name for name in STAGES if name in args.stages]
    report = Report(args.output, names, args.rehearse)
    with tempfile.TemporaryDirectory(prefix="gpu_report-") as scratch:
        run_stages(names, Settings(Path(scratch), args.rehearse, args.omniglot), args.minutes, report)
    print(f"Wrote {args.output}. Failed: {', '.join(report.failed) or 'none'}.")
    return 1 if report.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(f"gpu_report: {error}")
    except KeyboardInterrupt:
        sys.exit("gpu_report: interrupted; the report has the stages that had ended")
