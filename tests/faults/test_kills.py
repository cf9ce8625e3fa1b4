import random
import time

import numpy as np
import pytest

from tests.faults.running import Running, long_case
from tests.support.training import saved_iterations, saved_weights, write_job


@pytest.mark.parametrize(
    ("ranks", "kills"),
    [pytest.param(1, 3, marks=pytest.mark.slow), pytest.param(2, 50, marks=long_case)],
)
def test_killed_runs_resume_into_the_unbroken_runs_weights(ranks, kills, images, tmp_path):
    # With a snapshot every other step, most of the time goes to writing them, and most kills land there.
    fields = {"snapshot": 2, "snapshot_keep": 2, "type": "'Adam'", "base_lr": 0.001}
    solver = write_job(tmp_path / "killed", images, max_iter=10**9, **fields)
    moments = random.Random(0)
    half_written = 0
    for _ in range(kills):
        with Running(ranks, solver, "--snapshot", "auto") as job:
            job.wait_for("Snapshotting")
            time.sleep(moments.uniform(0, 0.1))
            if moments.random() < 0.5:
                job.rank(moments.randrange(ranks)).kill()
            else:
                job.kill()
            assert job.finish() != 0
        names = [path.name for path in solver.parent.iterdir() if path.suffix != ".prototxt"]
        half_written += len(names) != 2 * len(saved_iterations(solver.parent))
    reached = max(saved_iterations(solver.parent))
    print(f"{kills} kills, {half_written} of them inside a snapshot, over {reached} iterations")

    for name, flags in (("killed", ["--snapshot", "auto"]), ("unbroken", [])):
        solver = write_job(tmp_path / name, images, max_iter=reached + 5, **fields | {"snapshot": 0})
        with Running(ranks, solver, *flags) as job:
            assert job.finish() == 0, job.log
        assert ("Resuming from" in job.log) == (name == "killed")
    last = f"run_iter_{reached + 5}.caffemodel"
    np.testing.assert_array_equal(*(saved_weights(tmp_path / name / last) for name in ("killed", "unbroken")))
