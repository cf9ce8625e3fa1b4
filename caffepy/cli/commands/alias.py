"""Make `import caffe` and the command `caffe` give caffepy.

Writes a small `caffe` package and a `caffe` command into this Python environment, so that scripts run
unchanged. It refuses to hide a real Caffe. To undo it, delete the two paths that it prints.

Example:
  caffepy alias
  caffepy alias --into compat
"""

import argparse
import shlex
import shutil
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

from caffepy.errors import UserError

_MARK = "# Written by `caffepy alias`."
_PACKAGE = f"{_MARK}\nfrom caffepy.aliasing import alias_caffe\n\nalias_caffe()\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--into", type=Path, metavar="DIR", help="write DIR/caffe and DIR/bin/caffe instead")


def run(args: argparse.Namespace) -> None:
    from caffepy.files import write_text

    if args.into:
        packages, commands = args.into.absolute(), args.into.absolute() / "bin"
    else:
        packages, commands = Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("scripts"))
    package, command = packages / "caffe", commands / "caffe"
    _refuse_to_hide_caffe(package, command)
    package.mkdir(parents=True, exist_ok=True)
    commands.mkdir(exist_ok=True)
    write_text(package / "__init__.py", _PACKAGE)
    write_text(command, f'#!/bin/sh\n{_MARK}\nexec {shlex.quote(sys.executable)} -P -m caffepy "$@"\n')
    command.chmod(0o755)
    print(f"Wrote {package} and {command}")
    if args.into:
        print(f"To use them, add {packages} to PYTHONPATH and {commands} to PATH.")


def _refuse_to_hide_caffe(package: Path, command: Path) -> None:
    importable = PathFinder.find_spec("caffe", [str(package.parent), *sys.path])
    in_use = [importable.origin if importable else None, shutil.which("caffe")]
    in_the_way = [package / "__init__.py"] if package.exists() and any(package.iterdir()) else []
    in_the_way += [command] if command.exists() else []
    for path in map(Path, filter(None, [*in_the_way, *in_use])):
        if not (path.is_file() and _MARK.encode() in path.read_bytes()):
            other = path.parent if path.name == "__init__.py" else path
            raise UserError(
                f"{other}: an alias would hide this Caffe; use an environment without it, "
                "or write `import caffepy as caffe` in the script"
            )
