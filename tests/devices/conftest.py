from tests.support.cuda.fixtures import anywhere, machine  # noqa: F401
