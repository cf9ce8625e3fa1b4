"""A teacher's outputs from a file, for the samples of each batch."""

from math import isclose
from typing import Protocol, runtime_checkable

import numpy as np

from caffepy.layer_types.base import Layer, Meaning
from caffepy.layer_types.data.images import SampleLayer
from caffepy.layer_types.distillation.sparse import SparseSoftmax
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


def identify(data: SampleLayer) -> tuple[int, int]:
    """The number of samples, and a checksum that does not depend on their path or augmentation."""
    with data.explaining():
        return len(data.loader.dataset), data.loader.fingerprint()


@register("SoftTargets")
class SoftTargets(Layer):
    """What `caffepy soft_targets` stored for these samples. The bottom is a top of their data layer."""

    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.path, data = self.spec.soft_targets_param.source, self.source_of(0)
        self.require(self.path, "set source in soft_targets_param")
        if not isinstance(data, SampleLayer):
            raise self.error("its bottom must come straight from a Data or ImageData layer; use the label")
        with self.explaining():
            self._file = self.context.files.soft_targets(self.path)
        stored = self._file.provenance
        self._data, self.classes, self.temperature = data, stored.classes, stored.temperature
        self.require(
            self.context.job.dry or identify(data) == (stored.samples, stored.checksum),
            f"{self.path} is for the {stored.samples:,} samples of {stored.source}, and layer '{data.name}' "
            "reads others, or in another order; store the targets for this data",
        )
        return [(data.batch_size, *self._file.row_shape)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        targets = t.empty((self._data.batch_size, *self._file.row_shape), t.real)
        t.host(self._read, [self._data.batch["index"]], [targets])
        return [targets]

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        rows = self._file.read(indices)
        missing = indices[np.isnan(rows).reshape(len(rows), -1).any(axis=1)]
        if missing.size:
            place = self._data.loader.describe(int(missing[0]))
            raise self.error(f"{self.path} has no targets for {place}, which was skipped; store them again")
        return [rows]


@runtime_checkable
class _HoldsNets(Protocol):
    def meanings_of(self, top: str) -> set[Meaning | None]:
        """What this top holds in each of its nets."""


def check_origin(layer: Layer, bottom: int, classes: int, temperature: float) -> None:
    """Refuses targets that were made for another loss. A `temperature` of 0 asks for logits."""
    origin = layer.source_of(bottom)
    if isinstance(origin, _HoldsNets):
        _check_teachers_blob(layer, layer.spec.bottom[bottom], origin, temperature)
    if not isinstance(origin, SoftTargets | SparseSoftmax):
        return
    layer.require(
        origin.classes == classes,
        f"the targets of layer '{origin.name}' have {origin.classes:,} classes, and the student has "
        f"{classes:,}; both need the same classes",
    )
    given, wanted = (
        f"probabilities at temperature {each:g}" if each else "logits"
        for each in (origin.temperature, temperature)
    )
    layer.require(
        isclose(origin.temperature, temperature, rel_tol=1e-6),
        f"it needs {wanted}, but layer '{origin.name}' gives {given}; make the temperatures agree",
    )


def _check_teachers_blob(layer: Layer, name: str, teacher: _HoldsNets, temperature: float) -> None:
    meanings = teacher.meanings_of(name)
    if temperature:
        layer.require(
            "logits" not in meanings,
            f"it needs probabilities, but the teacher's '{name}' holds logits; "
            "put a Softmax or SparseSoftmax layer between them",
        )
    else:
        layer.require(
            "probabilities" not in meanings,
            f"it needs logits, but the teacher's '{name}' holds probabilities; "
            "choose the blob before its Softmax",
        )
