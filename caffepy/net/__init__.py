"""A net on a device: its programs, its weights, and its frozen form."""

from caffepy.net.teacher import Teacher

__all__ = ["Teacher"]
