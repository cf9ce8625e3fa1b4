"""A net on a device: its programs, its weights, and its frozen form."""

from caffepy.net.net import Net
from caffepy.net.teacher import Teacher

__all__ = ["Net", "Teacher"]
