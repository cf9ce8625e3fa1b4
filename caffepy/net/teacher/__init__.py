"""The Teacher layer. It holds whole nets, so it lives here and not among the other layers."""

from caffepy.net.teacher.layer import Teacher

__all__ = ["Teacher"]
