"""A solver's `verification {}` entries."""

from functools import cached_property
from pathlib import Path

from caffepy import logs
from caffepy.comm.guard import Guard, describe
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.inference.backbone import Backbone
from caffepy.inference.embedder import Embedder
from caffepy.inference.pairs import PairSet, read_pairs
from caffepy.inference.scores import Scores, warn_of_too_few_pairs
from caffepy.inference.verification import check_photos, host_bytes, verify
from caffepy.net.freezing import freeze
from caffepy.runtime import Runtime
from caffepy.schema import pb, where

_LARGEST_BATCH = 64
_NOT_FINITE = "the embeddings overflow, as they do while BatchNorm has no statistics"


class Verifications:
    """Builds a TEST net for each embedding, on the weights of `graph`. It reads no set until asked to."""

    def __init__(self, solver: pb.SolverParameter, net: pb.NetParameter, graph: Graph) -> None:
        self._entries = solver.verification
        self._warned_of: set[str] = set()
        self.embedders: dict[str, Embedder] = {}  # by blob
        place = f"{where(solver, 'verification') or 'solver'}: verification"
        job = graph.context.job
        for entry in self._entries:
            if not (entry.pairs and entry.blob):
                raise UserError(f"{place} needs both pairs and blob")
            if entry.blob not in self.embedders:
                frozen = freeze(net, [entry.blob], graph.spec.state, place)
                backbone = Backbone.of(frozen, entry.blob, job, sample_shape=graph.context.sample_shape)
                # No larger than the training batch, so that it fits the memory that training needs anyway.
                sizes = [graph.blobs[name].shape[0] for name in backbone.inputs if name in graph.blobs]
                batch_size = min([_LARGEST_BATCH, *sizes])
                self.embedders[entry.blob] = Embedder(backbone, job, batch_size, weights_from=graph)

    def metrics(self) -> list[str]:
        """The scope and name of each score that `run` may give."""
        names = Scores.scalar_names()
        return [f"verification/{_name(entry)}/{name}" for entry in self._entries for name in names]

    def open(self, runtime: Runtime) -> None:
        """Reads and checks the sets, before any training could be lost to a bad one."""
        for embedder in self.embedders.values():
            embedder.net.start(runtime)
        self.read_sets()

    def read_sets(self) -> None:
        for entry, pairs in self._sets:
            check_photos(self.embedders[entry.blob], pairs)
            warn_of_too_few_pairs(entry.pairs, pairs.same)

    def table_bytes(self) -> int:
        """All the sets, and the most that one takes while it is verified. 0 if they cannot be read."""
        try:
            working = [host_bytes(self.embedders[entry.blob], pairs) for entry, pairs in self._sets]
        except UserError:  # `read_sets` says why.
            return 0
        return sum(pairs.nbytes for _, pairs in self._sets) + max(working, default=0)

    def run(self, iteration: int, guard: Guard) -> dict[str, dict[str, float]]:
        """Called by all ranks together. Logs each set's scores, and gives them by scope.

        A set that fails is left out, with one warning: it is not worth the run."""
        results = {}
        for entry, pairs in self._sets:
            name = _name(entry)
            try:
                scores = verify(self.embedders[entry.blob], pairs, guard)
            except Exception as error:
                if not guard.is_shared(error):
                    raise
                self.embedders[entry.blob].net.runtime.clear_errors()
                if name not in self._warned_of:
                    self._warned_of.add(name)
                    logs.warning(f"Verification of {name} failed, and training goes on: {describe(error)}")
                continue
            logs.info(f"Verification of {name} at iteration {iteration}: {scores or _NOT_FINITE}")
            if scores:
                results[f"verification/{name}"] = scores.as_scalars()
        return results

    @cached_property
    def _sets(self) -> list[tuple[pb.VerificationParameter, PairSet]]:
        return [(entry, read_pairs(entry.pairs, entry.images)) for entry in self._entries]


def _name(entry: pb.VerificationParameter) -> str:
    return entry.name or Path(entry.pairs).stem
