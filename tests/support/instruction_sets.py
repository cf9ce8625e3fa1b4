"""Which instruction sets the quick tests cover."""

import pytest

from caffepy.devices.cpu.library import instruction_sets


def marks_for(instruction_set):
    """Any but the processor's best needs libraries of its own, which take a minute to compile."""
    shares_the_best_libraries = instruction_sets()[0].startswith(instruction_set)
    return [] if shares_the_best_libraries else [pytest.mark.slow]
