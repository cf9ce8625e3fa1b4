"""insightface's .bin files: a pickle of (encoded images, same-person flags).

A pickle names the functions that rebuild its objects. Here those names lead to the few stand-ins below, which
only hold bytes, so nothing that a file names is ever imported or run: not even NumPy.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from caffepy.errors import UserError


class _Dtype:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        pass  # The byte order does not matter for bytes, nor for telling zero from the rest.


class _Array:
    """Stands in for a NumPy array or scalar."""

    def __init__(self, dtype: Any = None, data: Any = b"") -> None:
        self.dtype, self.data = dtype, data

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype, self.data = state[-3], state[-1]

    def values(self) -> Any:
        if self.dtype.code not in ("b1", "u1", "i1", "i2", "i4", "i8", "f4", "f8"):
            raise ValueError(f"an array has elements of type {self.dtype.code}")
        return np.frombuffer(self.data, self.dtype.code)


_MODULE_NAMES = {
    "__builtin__": "builtins",
    "numpy._core.multiarray": "numpy.core.multiarray",
    "numpy._core.numeric": "numpy.core.numeric",
}
_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": _Array,
    "numpy.core.numeric._frombuffer": lambda data, dtype, *_: _Array(dtype, data),
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # How protocol 2 writes bytes.
    # How protocols before 5 write a bytearray. Given a number, the real one would allocate that much.
    "builtins.bytearray": lambda data, *_: data.encode("latin-1") if isinstance(data, str) else data,
}


class _ForbiddenGlobalError(Exception):
    pass


class _Unpickler(pickle._Unpickler):
    """The Python unpickler, because the C one allocates whatever a damaged length or index asks for."""

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]],
    }

    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{_MODULE_NAMES.get(module, module)}.{name}")
        if stand_in is None:
            raise _ForbiddenGlobalError(f"{module}.{name}"[:80])
        return stand_in


def unpack(content: bytes, path: str) -> tuple[list[bytes], list[bool]]:
    """Pair i is images 2i and 2i + 1."""
    try:
        packed_images, packed_flags = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        images = [_image(image) for image in _items(packed_images)]
        same = [_flag(flag) for flag in _items(packed_flags)]
    except _ForbiddenGlobalError as error:
        raise UserError(
            f"{path}: the pickle asks for {str(error)!r}, which a verification set does not need, so it was "
            "not loaded; it must hold only a list of encoded images and a list of booleans"
        ) from None
    except Exception:  # A damaged pickle can raise nearly anything.
        raise UserError(
            f"{path}: damaged, or not a verification set; expected a whole pickle of "
            "(list of encoded images, list of booleans)"
        ) from None
    if len(images) != 2 * len(same):
        raise UserError(f"{path}: {len(same)} pairs need {2 * len(same)} images, but it holds {len(images)}")
    return images, same


def _items(sequence: Any) -> list[Any]:
    if isinstance(sequence, _Array):  # An array of objects holds a list.
        return sequence.data if isinstance(sequence.data, list) else sequence.values().tolist()
    if not isinstance(sequence, list | tuple):
        raise TypeError("not a list")
    return list(sequence)


def _image(image: Any) -> bytes:
    content = image.data if isinstance(image, _Array) else image
    if not isinstance(content, bytes):
        raise TypeError("not an encoded image")
    return content


def _flag(flag: Any) -> bool:
    value = flag.values().item() if isinstance(flag, _Array) else flag
    if value not in (-1, 0, 1):
        raise ValueError("not a boolean")
    return bool(value == 1)
