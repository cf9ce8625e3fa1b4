"""Times two peers in turns, so that a busy moment slows both."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

REST_SECONDS = 0.1  # lets one peer's threads stop spinning before the other starts


@dataclass(frozen=True)
class Race:
    """The seconds of each turn."""

    first: list[float]
    second: list[float]

    def cells(self) -> list[str]:
        """Each peer's median in ms, then the first's time over the second's: median and quartiles."""
        ratios = [first / second for first, second in zip(self.first, self.second, strict=True)]
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        medians = [f"{1e3 * statistics.median(seconds):.1f}" for seconds in (self.first, self.second)]
        return [*medians, f"{middle:.2f}x ({low:.2f} to {high:.2f})"]


def race(first: Callable[[], list[float]], second: Callable[[], list[float]], rounds: int) -> Race:
    """Each callable takes a turn and gives the seconds of its steps. An uncounted round pays for start-up."""
    means = []
    for turn in [first, second] * (1 + max(rounds, 2)):
        time.sleep(REST_SECONDS)
        means.append(statistics.fmean(turn()))
    return Race(means[2::2], means[3::2])


def print_heads(*heads: str) -> None:
    print()
    print_row(*heads)
    print_row(*["---"] * len(heads))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
