"""Each module lists `CASES` for the harness in tests/support/layers.py."""
