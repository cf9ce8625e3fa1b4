"""Kernel arithmetic, written once in C++ for every device. `core/kernel.h` explains how."""

from caffepy.kernels.signatures import Field, Signature, add_header, signature, signatures

__all__ = ["Field", "Signature", "add_header", "signature", "signatures"]
