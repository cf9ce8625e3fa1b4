"""The node cache: decoded and resized samples, shared by every rank and job of a user on one machine."""
