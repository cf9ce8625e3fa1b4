import pytest

from caffepy.cli.flags import Parser, add_device_flags, positive_int


def parse(line):
    parser = Parser(prog="caffepy try")
    parser.add_argument("--resize-width", type=positive_int)
    parser.add_argument("--mean")
    parser.add_argument("--check_size", action="store_true")
    parser.add_argument("--normalize", action="store_true", default=True)
    parser.add_argument("paths", nargs="*")
    add_device_flags(parser)
    return parser.parse(line.split())


@pytest.mark.parametrize(
    "line", ["--resize-width 8", "-resize_width 8", "-resize-width=8", "--resize_width=8"]
)
def test_spellings_of_a_flag(line):
    assert parse(line).resize_width == 8


@pytest.mark.parametrize(
    ("line", "expected"),
    [("", False), ("-check_size", True), ("--check-size=1", True), ("-check_size=false", False)],
)
def test_spellings_of_a_switch(line, expected):
    assert parse(line).check_size is expected


@pytest.mark.parametrize("line", ["-nonormalize", "--no-normalize", "-normalize=no"])
def test_a_switch_turns_off(line):
    assert parse(line).normalize is False


def test_positionals_mix_with_flags():
    args = parse("a -mean -1,-2 b -check_size c -- -d")
    assert (args.paths, args.mean) == (["a", "b", "c", "-d"], "-1,-2")


def test_devices():
    assert (parse("-gpu 0,2").gpu, parse("-gpu all").gpu, parse("-cpu").cpu) == ([0, 2], "all", True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--resize-widht 3", "Did you mean '--resize-width'?"),
        ("--mean", "--mean needs a value"),
        ("--check_size=maybe", "true or false"),
        ("--resize-width 0", "above 0"),
        ("--gpu first", "device ids"),
        ("--gpu 0 --cpu", "not allowed with"),
    ],
)
def test_bad_usage(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(line)
    assert message in capsys.readouterr().err
