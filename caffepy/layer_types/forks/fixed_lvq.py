"""The MPI face fork's LvqLoss, whose centres come from files and stay as they are."""

from functools import partial

import numpy as np

from caffepy.data.sources.vector_list import VectorList
from caffepy.layer_types.forks.namesakes import given, refuse_a_mixture
from caffepy.layer_types.head.lvq import OWN_FIELDS, LvqLoss
from caffepy.layer_types.registry import register_namesake
from caffepy.program import Shape, Trace
from caffepy.schema import pb
from caffepy.weights.stored import all_rows, row_chunks

_FORK_FIELDS = ("center_source", "alpha", "update_center", "axis")


@register_namesake(LvqLoss, lambda spec: bool(given(spec.lvq_loss_param, _FORK_FIELDS)))
class FixedLvqLoss(LvqLoss):
    """With the MPI face fork's fields: the share of samples that come near a fixed centre of another class.

    Near means at most `alpha` farther than their own. The gradient is that of half the hinge."""

    on_sphere = moves_prototypes = False

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.lvq_loss_param
        refuse_a_mixture(self, param, OWN_FIELDS, _FORK_FIELDS)
        self.require(
            not param.update_center,
            "the MPI face fork never implemented update_center; remove it or, for centres that learn, keep "
            "only num_output and add normalize: false",
        )
        tops = self.setup_prototypes(bottoms, self.axis(param.axis, bottoms[0]), pb.FillerParameter())
        is_shared = any(use.name for use in self.spec.param)  # so that another layer may train them
        if not is_shared:
            self.prototypes.lr_mult = 0
        if not (param.center_source or is_shared or self.spec.blobs or self.prototypes.borrowed):
            self.warn("it has no center_source, so its centres are all 0 unless a file of weights holds them")
        return tops

    def form(self) -> dict[str, float]:
        return {"counts_only": True, "margin": self.spec.lvq_loss_param.alpha}

    def prepare(self, t: Trace) -> None:
        source, centres = self.spec.lvq_loss_param.center_source, self.prototypes
        if not source or centres.borrowed or t.job.dry:
            return
        with self.explaining():
            listed = self.context.files.vector_list(source)
        self.require(
            len(listed) == self.class_count,
            f"{source} lists {len(listed):,} centres, but num_output is {self.class_count:,}; correct one",
        )
        own = all_rows(centres.shape) if centres.rows is None else centres.rows
        for rows in row_chunks(own, centres.shape):
            part = centres.data.narrow(0, rows.start - own.start, len(rows))
            t.host(partial(self._read, listed, rows), outputs=[part])

    def _read(self, listed: VectorList, rows: range) -> list[np.ndarray]:
        with self.explaining():
            return [listed.read(rows, self.matrix_shape[1])]
