import os
import subprocess
import sys

import pytest

from caffepy import __version__
from caffepy.cli.main import command_names
from tests.support.cli import run, spawn
from tests.support.paths import ROOT


def test_version():
    assert spawn("--version").stdout == f"caffepy {__version__}\n"


@pytest.mark.parametrize("name", command_names())
def test_every_command_is_listed_and_has_an_example(name):
    assert f"  {name} " in run("--help").stdout
    example = run(name.replace("_", "-"), "-help").stdout.partition("Example")[2]
    assert f"caffepy {name}" in example.replace("-", "_")


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from caffepy.cli import main\n"
        "for name in main.command_names(): main.command_parser(name)\n"
        "print([name for name in ('numpy', 'google.protobuf', 'mpi4py', 'rich') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "[]\n"


def test_no_command_or_an_unknown_one_is_bad_usage():
    assert "commands:" in run(status=2).stderr
    assert "unknown command 'fly'" in run("fly", status=2).stderr


def test_a_launcher_runs_the_command_of_its_name(tmp_path):
    launchers = {path.name for path in (ROOT / "tools").iterdir() if path.is_symlink()}
    assert (
        {name for name in command_names() if name.startswith("convert")} <= launchers <= set(command_names())
    )
    env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    usage = subprocess.check_output([ROOT / "tools" / "convert_imageset", "-help"], cwd=tmp_path, env=env)
    assert usage.startswith(b"usage: caffepy convert_imageset")
