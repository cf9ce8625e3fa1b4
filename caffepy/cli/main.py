"""Finds the command, parses its flags, and turns a user's mistake into one message."""

import argparse
import importlib
import inspect
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from caffepy import __version__, logs
from caffepy.cli import commands
from caffepy.cli.flags import Parser, canonical
from caffepy.errors import UserError, suggest
from caffepy.signals import exiting_on_termination


def command_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


def load_command(name: str) -> ModuleType:
    return importlib.import_module(f"{commands.__name__}.{name}")


def command_parser(name: str) -> Parser:
    command = load_command(name)
    description, marker, example = (inspect.getdoc(command) or "").partition("Example")
    parser = Parser(
        prog=f"caffepy {name}",
        description=description,
        epilog=marker + example,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    return parser


def overview() -> str:
    summaries = {name: (inspect.getdoc(load_command(name)) or "").split("\n")[0] for name in command_names()}
    width = max(map(len, summaries), default=0)
    return "\n".join(
        [
            "usage: [mpirun -np N] caffepy COMMAND [flags]",
            "",
            "Caffe-compatible training on many GPUs.",
            "",
            "commands:",
            *(f"  {name:{width}}  {summary}" for name, summary in summaries.items()),
            "",
            "Flags take one dash or two. 'caffepy COMMAND --help' lists them, with an example.",
        ]
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and gives its status: 1 for a user's mistake, 2 for bad usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    if len(words) == 2 and words[0] == "help":
        words = [words[1], "--help"]
    names = command_names()
    # As with gflags, flags may come before the command.
    for position, word in enumerate(words):
        if not word.startswith("-") and canonical(word) in names:
            parser = command_parser(canonical(word))
            if position == 0 or not parser.awaits_value(words[position - 1]):
                return _run(canonical(word), parser.parse(words[:position] + words[position + 1 :]))
        elif position == 0 and not word.startswith("-"):
            break
    return _without_command(words, names)


def _without_command(words: list[str], names: list[str]) -> int:
    first = canonical(words[0]) if words else ""
    if first == "version":
        print(f"caffepy {__version__}")
        return 0
    if first in ("h", "help"):
        print(overview())
        return 0
    if words and not words[0].startswith("-"):
        message = f"caffepy: unknown command '{words[0]}'.{suggest(words[0], names)}\nSee 'caffepy --help'."
    else:
        message = overview()
    print(message, file=sys.stderr)
    return 2


def _run(name: str, args: argparse.Namespace) -> int:
    command = load_command(name)
    try:
        # Loading the libraries and joining the job take a while, so a command may set its signals first.
        with command.signals(args) if hasattr(command, "signals") else exiting_on_termination():
            from caffepy.comm import shared_fate

            with shared_fate():
                status: int | None = command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except UserError as error:
        logs.error(str(error))
        return 1
    except OSError as error:
        logs.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status or 0
