"""Pictures of training curves and of ROC curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from caffepy.errors import UserError
from caffepy.extras import require
from caffepy.files import atomic_file
from caffepy.report.curves import Curve, Curves

_FORMATS = (".png", ".svg", ".pdf")
_MOST_PANELS = 12
_STRETCHES = 2000
_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "svg.fonttype": "none",
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
}


def check_picture_path(path: str) -> None:
    """Refuses early what `figure` would refuse after the work is done."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise UserError(f"{path}: the picture's name must end in one of {', '.join(_FORMATS)}")
    require("matplotlib", extra="plot")


@contextmanager
def figure(path: str, width: float, height: float) -> Iterator[Any]:
    """A matplotlib figure of this size in inches, saved to `path` when the block ends."""
    check_picture_path(path)
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        picture = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield picture
        with atomic_file(path) as file:
            picture.savefig(file, format=Path(path).suffix[1:].lower())


def plot_runs(runs: Mapping[str, Curves], path: str) -> None:
    """One panel for each displayed name. A run and scope keep their colour in all panels."""
    keys = [(run, scope, name) for run, curves in runs.items() for scope, name in curves]
    names = sorted({name for _, _, name in keys}, key=lambda name: (name != "loss", name == "lr", name))
    names = names[:_MOST_PANELS]
    sources = list(dict.fromkeys((run, scope) for run, scope, _ in keys))
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    with figure(path, 5 * columns, 3.8 * rows) as picture:
        for position, name in enumerate(names, start=1):
            axes = picture.add_subplot(rows, columns, position, title=name, xlabel="iteration")
            labels = []
            for index, (run, scope) in enumerate(sources):
                if curve := runs[run].get((scope, name)):
                    count = len(curve.values)
                    marker = "o" if count == 1 or (scope != "train" and count < 60) else ""
                    axes.plot(*_outline(curve), f"C{index % 10}-{marker}", ms=3, lw=1.2)
                    labels.append(scope if len(runs) == 1 else f"{run}: {scope}")
            axes.legend(axes.lines, labels, fontsize="small")


def _outline(curve: Curve) -> Curve:
    """The ends of a long curve, and its extremes in stretches that are narrower than a pixel."""
    iterations, values = curve
    step = max(1, len(values) // _STRETCHES)
    places = {0, len(values) - 1}
    for start in range(0, len(values), step):
        stretch = values[start : start + step]
        places |= {start + int(stretch.argmin()), start + int(stretch.argmax())}
    return Curve(iterations[sorted(places)], values[sorted(places)])


def plot_roc(far: Sequence[float], tar: Sequence[float], title: str, path: str) -> None:
    from matplotlib.ticker import FuncFormatter, NullFormatter

    with figure(path, 5.5, 4.2) as picture:
        axes = picture.add_subplot(title=title, xlabel="false accept rate", ylabel="true accept rate")
        axes.plot(far, tar)
        axes.set(xscale="log", xlim=(min(0.1, *(rate for rate in far if rate > 0)), 1), ylim=(0, 1.01))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
