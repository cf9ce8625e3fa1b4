from tests.support.cuda.fixtures import anywhere, machine, no_earlier_choices  # noqa: F401
