"""Runs a teacher over a data set once, and stores its outputs for the SoftTargets layer."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from math import prod

import numpy as np

from caffepy import comm, logs
from caffepy.data.outputs.row_file import row_file
from caffepy.data.outputs.soft_targets import DATASET, Provenance
from caffepy.data.samples import Field
from caffepy.errors import UserError
from caffepy.inference.features import Extractor
from caffepy.layer_types import layer_class
from caffepy.layer_types.data.images import SampleLayer
from caffepy.layer_types.distillation.stored import identify
from caffepy.net.freezing import is_source, read_frozen
from caffepy.net.loading import require_weights
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.urls import without_secrets

_TOP = "soft targets"


@dataclass(frozen=True)
class Form:
    """With neither field, the blob is stored as it is."""

    top_k: int | None = None
    temperature: float | None = None

    @property
    def softening(self) -> float:
        return self.temperature or float(bool(self.top_k))


def store_soft_targets(
    model: str,
    weights: list[str],
    blob: str,
    state: pb.NetState,
    form: Form,
    path: str,
    runtime: Runtime,
    settings: Sequence[str] = (),
) -> None:
    """`state.phase` chooses the data layer. The layers after it always run as in TEST."""
    net = _net_for(model, blob, state, form, settings)
    with closing(
        Extractor(net, net.state, weights, [_TOP if form.softening else blob], runtime)
    ) as extractor:
        graph, (field,) = extractor.graph, extractor.fields.values()
        require_weights(graph, weights)
        extractor.refuse_to_replace_input(path)
        data = graph.layers[0]
        assert isinstance(data, SampleLayer)
        classes = prod(graph.blob(blob).shape[1:])
        source = without_secrets(data.param.source)
        provenance = Provenance(source, *identify(data), classes, form.softening)
        fields = {DATASET: Field(field.shape, np.promote_types(field.dtype, np.float32))}
        with row_file(path, extractor.length, fields, comm.world(), provenance.attributes()) as write:
            for rows in extractor.rows(extractor.length):
                values = next(iter(rows.blobs.values())).astype(fields[DATASET].dtype)
                write(DATASET, rows.numbers, values)
    logs.info(f"Wrote targets of shape {field.shape} for {provenance.samples:,} samples to {path}")


def _net_for(
    model: str, blob: str, state: pb.NetState, form: Form, settings: Sequence[str]
) -> pb.NetParameter:
    net = read_frozen(model, [blob], state, data_phase=state.phase, settings=settings).with_sources()
    source, *others = filter(is_source, net.layer)
    if others or not issubclass(layer_class(source), SampleLayer):
        raise UserError(f"{model}: blob '{blob}' must be computed from one Data or ImageData layer; add one")
    if form.softening:
        last = net.layer.add(name=f"softmax of {blob}", bottom=[blob], top=[_TOP])
        last.type = "SparseSoftmax" if form.top_k else "Softmax"
        last.knowledge_distillation_param.top_k = form.top_k or 0
        last.knowledge_distillation_param.temperature = last.softmax_param.temprature = form.softening
    return net
