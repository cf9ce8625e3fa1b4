"""Flags as gflags spells them, on top of argparse, and the flags that several commands share."""

import argparse
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

from caffepy.errors import suggest

_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_TRUE = {"true", "t", "yes", "y", "1"}
_FALSE = {"false", "f", "no", "n", "0"}


def canonical(name: str) -> str:
    """The one spelling of a flag's or a command's name."""
    return name.lstrip("-").replace("-", "_")


class Parser(argparse.ArgumentParser):
    """Takes one dash or two, `-` or `_` in a name, and `-flag`, `-noflag` or `-flag=false` for a switch."""

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        args = argparse.Namespace(usage_error=self.error)
        flags: list[str] = []
        positionals: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                positionals.extend(rest)
            elif match := _FLAG.fullmatch(word):
                flags.extend(self._respell(match[1], match[2], rest, args))
            else:
                positionals.append(word)
        return self.parse_args([*flags, "--", *positionals] if positionals else flags, args)

    def awaits_value(self, word: str) -> bool:
        """Whether the word after this one is its value."""
        match = _FLAG.fullmatch(word)
        action = self._find(match[1]) if match and match[2] is None else None
        return action is not None and action.nargs != 0

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee '{self.prog} --help'.\n")

    def _find(self, name: str) -> argparse.Action | None:
        for action in self._actions:
            if canonical(name) in map(canonical, action.option_strings):
                return action
        return None

    def _respell(
        self, name: str, value: str | None, rest: Iterator[str], args: argparse.Namespace
    ) -> list[str]:
        """One flag as argparse wants it. A switch that is turned off is set in `args` instead."""
        action = self._find(name)
        if action is None and name.startswith("no") and value is None:
            negated = self._find(canonical(name).removeprefix("no").removeprefix("_"))
            if negated is not None and negated.nargs == 0:
                action, value = negated, "false"
        if action is None:
            known = [option for action in self._actions for option in action.option_strings]
            self.error(f"unknown flag '--{name}'.{suggest('--' + name, known)}")
        option = action.option_strings[0]
        if action.nargs != 0:
            value = next(rest, None) if value is None else value
            if value is None:
                self.error(f"{option} needs a value")
            return [f"{option}={value}"]
        if value is None or value.lower() in _TRUE:
            return [option]
        if value.lower() not in _FALSE:
            self.error(f"{option} is true or false, not '{value}'")
        setattr(args, action.dest, False)
        return []


def comma_list(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not '{text}'")
    return int(text)


def rates(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        values = tuple(map(float, text.split(",")))
        if all(0 < value < 1 for value in values):
            return values
    raise argparse.ArgumentTypeError(f"expected rates between 0 and 1, such as 1e-4,1e-5, not '{text}'")


def gpu_ids(text: str) -> list[int] | str:
    if text == "all":
        return text
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected device ids such as 0,1 or 'all', not '{text}'")
    return [int(item) for item in text.split(",")]


def sample_shape(text: str) -> tuple[int, ...]:
    return tuple(map(positive_int, re.split("[,x]", text)))


def setting(text: str) -> str:
    if "=" not in text[1:]:
        raise argparse.ArgumentTypeError(f"expected PATH=VALUE, such as base_lr=0.05, not '{text}'")
    return text


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    """Gives `args.settings`, for `read_net` and `read_solver`."""
    parser.add_argument(
        "--set",
        dest="settings",
        type=setting,
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="replace a field of the prototxt, or LAYER.FIELD; may be repeated",
    )


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    """Gives `args.cpu` (a bool) and `args.gpu` (None, "all" or a list of ids)."""
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--cpu", action="store_true", help="run on the CPU")
    choice.add_argument("--gpu", type=gpu_ids, metavar="IDS|all", help="run on these GPUs, one for each rank")


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number, not '{text}'")


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(number, text.split(",")))
