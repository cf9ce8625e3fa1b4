"""Watching a run, and pictures of nets and logs."""

from caffepy.report.monitor import Monitor

__all__ = ["Monitor"]
