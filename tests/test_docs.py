"""The docs name only commands, flags and pages that exist. tools/check_docs runs their examples."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from caffepy.cli.flags import canonical
from caffepy.cli.main import command_names, command_parser, load_command
from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/**/*.md")])
COMMAND = re.compile(
    r"^\s*(?:\$ )?(?:\w+=\S+ )*(?:(?:mpirun|srun) .*?)?(?:caffepy |tools/(?=convert))([a-z][^|<>&;\n]*)", re.M
)


def parse_commands(text):
    for line in COMMAND.findall(text.replace("\\\n", " ").replace(" 2>", " >")):
        name, *words = shlex.split(line, comments=True)
        assert canonical(name) in command_names(), line
        if "--help" not in words:
            command_parser(canonical(name)).parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_and_links_of_a_page(page):
    text = page.read_text()
    blocks = re.findall(r"^```(\w*).*?\n(.*?)^```", text, re.M | re.S)
    parse_commands("".join(code for language, code in blocks if language in ("", "sh", "bash", "console")))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", text, flags=re.S))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", command_names())
def test_the_example_in_a_command_help(name):
    example = load_command(name).__doc__.partition("Example")[2]
    assert COMMAND.search(example)
    parse_commands(example)


def test_a_wrong_flag_is_noticed():
    with pytest.raises(SystemExit):
        parse_commands("mpirun -np 2 caffepy plot a.log \\\n  --outptu a.png 2> log")


def test_the_reference_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    command = [sys.executable, ROOT / "tools" / "generate_reference", tmp_path / "reference.md"]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    is_current = (tmp_path / "reference.md").read_bytes() == (ROOT / "docs" / "reference.md").read_bytes()
    assert is_current, "run tools/generate_reference"


def test_every_command_is_in_the_table():
    table = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "commands.md").read_text(), re.M)
    listed = {canonical(name) for name in re.findall(r"`(.*?)`", " ".join(table))}
    assert set(command_names()) - listed == set()
