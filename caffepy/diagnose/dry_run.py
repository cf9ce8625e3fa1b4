"""Plans a job with no device, no MPI and no weights."""

from collections.abc import Callable
from dataclasses import dataclass

from caffepy import logs
from caffepy.diagnose.findings import Subject, warn_of_mistakes
from caffepy.errors import UserError
from caffepy.graph import Graph, build_graph
from caffepy.net import Net
from caffepy.program import Job, Role, Shape, Target
from caffepy.schema import pb
from caffepy.solver.memory.budget import apply_budget
from caffepy.solver.memory.footprint import Footprint, table_bytes
from caffepy.solver.preflight import check_planned_run
from caffepy.solver.training import Training

MAX_BATCH_SIZE = 2**20


@dataclass(frozen=True)
class DryRun:
    """Of a solver's training, or of a net's forward pass in TEST."""

    subject: pb.SolverParameter | pb.NetParameter
    target: Target
    ranks: int = 1
    sample_shape: Shape | None = None

    def footprint(
        self, batch_size: int | None = None, *, checks_run: bool = False, host_tables: int | None = None
    ) -> Footprint:
        """With `checks_run`, it also refuses what `train` would before its first step."""
        # The last rank has the largest shard.
        job = Job(self.target, self.ranks - 1, self.ranks, dry=True)
        if isinstance(self.subject, pb.SolverParameter):
            training = Training(self.subject, job, batch_size=batch_size, sample_shape=self.sample_shape)
            if checks_run:
                check_planned_run(training, has_files=self.sample_shape is None)
            footprint = Footprint.of(training, host_tables)
            subject = Subject.of_training(training) if checks_run else Subject.of_net(training.net.built)
        else:
            state = pb.NetState(phase=pb.TEST, level=self.subject.state.level, stage=self.subject.state.stage)
            net = Net(
                build_graph(self.subject, state, job, batch_size=batch_size, sample_shape=self.sample_shape)
            )
            host_tables = table_bytes(net.graph) if host_tables is None else host_tables
            copies = _weight_copies(net.built) if batch_size is None else 0
            footprint = Footprint(
                net.graph, [net.compiled().program], host_tables=host_tables, weight_copies=copies
            )
            subject = Subject.of_net(net.built)
        if batch_size is None:
            warn_of_mistakes(subject)
        return apply_budget(footprint)

    def max_batch_size(self, limit: int, host_tables: int | None = None) -> int:
        """The largest batch per rank whose peak is within `limit`; 0 if there is none."""

        def fits(batch_size: int) -> bool:
            try:
                with logs.silenced():
                    return self.footprint(batch_size, host_tables=host_tables).peak <= limit
            except UserError:  # over the net's budget, or a batch size that it cannot take
                return False

        return _last_true(fits, MAX_BATCH_SIZE)


def _weight_copies(graph: Graph) -> int:
    """The bytes of folded and prepared weights that a net keeps for inference."""
    compiled = Net(graph, folds=True).compiled()
    ops = [*compiled.program.ops, *(each.op for each in compiled.preparations)]
    used = {x.buffer for op in ops for x in op.tensors if x.buffer.role is Role.PARAMETER}
    return sum(buffer.nbytes for buffer in used - compiled.weights)


def _last_true(holds: Callable[[int], bool], most: int) -> int:
    good, bad = 0, 1
    while bad <= most and holds(bad):
        good, bad = bad, bad * 4
    bad = min(bad, most + 1)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
