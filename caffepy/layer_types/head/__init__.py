"""Classifiers too large for a batch x classes blob, and the parts they are built from."""
