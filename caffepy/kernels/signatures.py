"""Reads each kernel's arguments from its C++ declaration, so that they are stated only once."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

_STRUCT = re.compile(
    r"^struct (\w+)(?: : (Map|Grid|Rows|Sums)(?:<(\d+)>)?(, ByElement)?)? \{\n(.*?)^\};", re.M | re.S
)
_FIELDS = re.compile(r"^  (?:(In|Out|InOut)<(\w+)>|(\w+)) ([\w, \[\]]+);", re.M)
_NAME = re.compile(r"(\w+)(?:\[(\d+)\])?")

_headers = sorted(Path(__file__).parent.glob("*.h"))


@dataclass(frozen=True)
class Field:
    name: str
    type: str  # of the scalar, of the elements pointed at, or a struct's name
    access: str = ""  # In, Out or InOut for a pointer
    length: int = 0  # of an array
    members: tuple["Field", ...] = ()

    @property
    def prefix(self) -> str:
        """Of its members' names as arguments: the `x` of a struct `next_` is given as `next_x`."""
        return self.name if self.name.endswith("_") else ""


_EXTENT = (Field("rows", "i64"), Field("cols", "i64"))
_SKELETON_FIELDS = {
    "Map": (Field("count", "i64"),),
    "Grid": _EXTENT,
    "Rows": _EXTENT,
    "Sums": (*_EXTENT, Field("workspace", "u8", "Out")),
}


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    header: Path
    skeleton: str
    sums: int
    by_element: bool  # it takes no lanes
    fields: tuple[Field, ...]

    @cached_property
    def arguments(self) -> dict[str, Field]:
        """Fields by name. Callers give the members of a nested struct as if they were the kernel's."""
        return dict(_leaves(self.fields))

    def pack(self, values: Mapping[str, object], real: np.dtype) -> np.ndarray:
        """The C++ struct as a one-element array. Pointers are addresses; what is missing is zero."""
        return np.array([_record(self.fields, values)], _layout_of(self, real))


def signature(name: str) -> Signature:
    return signatures()[name]


def add_header(path: Path) -> None:
    """Makes the kernels of a header outside the package available."""
    if path.resolve() not in _headers:
        _headers.append(path.resolve())
        signatures.cache_clear()


@cache
def signatures() -> dict[str, Signature]:
    declared = [(header, match) for header in _headers for match in _STRUCT.findall(header.read_text())]
    plain = {name: body for _, (name, skeleton, *_, body) in declared if not skeleton}
    kernels: dict[str, Signature] = {}
    for header, (name, skeleton, sums, by_element, body) in declared:
        if name in kernels:
            raise ValueError(f"kernel {name} is in both {header} and {kernels[name].header}")
        if skeleton:
            fields = _SKELETON_FIELDS[skeleton] + _parse_fields(body, plain)
            kernels[name] = Signature(name, header, skeleton, int(sums or 0), bool(by_element), fields)
    return kernels


def _parse_fields(body: str, plain: Mapping[str, str]) -> tuple[Field, ...]:
    fields = []
    for access, element, scalar, names in _FIELDS.findall(body):
        members = _parse_fields(plain[scalar], plain) if scalar in plain else ()
        for name, length in _NAME.findall(names):
            fields.append(Field(name, element or scalar, access, int(length or 0), members))
    return tuple(fields)


def _leaves(fields: tuple[Field, ...], prefix: str = "") -> Iterator[tuple[str, Field]]:
    for field in fields:
        if field.members:
            yield from _leaves(field.members, prefix + field.prefix)
        else:
            yield prefix + field.name, field


def _record(fields: tuple[Field, ...], values: Mapping[str, object], prefix: str = "") -> tuple[object, ...]:
    return tuple(
        _record(f.members, values, prefix + f.prefix) if f.members else values.get(prefix + f.name, 0)
        for f in fields
    )


@cache
def _layout_of(kernel: Signature, real: np.dtype) -> np.dtype:
    return _layout(kernel.fields, real)


def _layout(fields: tuple[Field, ...], real: np.dtype) -> np.dtype:
    scalars = {"i64": np.int64, "u64": np.uint64, "double": np.float64, "real": real}

    def of(field: Field) -> np.dtype:
        if field.members:
            return _layout(field.members, real)
        item = np.dtype(np.uint64 if field.access else scalars[field.type])  # type: ignore[call-overload]
        return np.dtype((item, (field.length,) if field.length else ()))

    return np.dtype([(field.name, of(field)) for field in fields], align=True)
