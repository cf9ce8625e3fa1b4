"""The `caffepy` command line."""
