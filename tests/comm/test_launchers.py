"""Starting under mpirun, under Slurm and alone. Slurm is played by its variables, and GPUs by stand-ins."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from caffepy.comm.launcher import Launch, start_mpi
from caffepy.devices.cuda import libraries
from caffepy.errors import UserError
from caffepy.runtime.opening import device_request, open_runtime
from tests.support import cli, cuda
from tests.support.mpi import environment, needs_mpi, run_python, run_ranks
from tests.support.training import messages, write_job

ALLOCATION = {
    **dict.fromkeys(["SLURM_JOBID", "SLURM_JOB_ID"], "7"),
    **dict.fromkeys(["SLURM_NODELIST", "SLURM_JOB_NODELIST"], "localhost"),
    **dict.fromkeys(["SLURM_NNODES", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"], "1"),
}
ONLY_TASK = ALLOCATION | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
SALLOC_SHELL = ONLY_TASK | {"SLURM_NTASKS": "4", "SLURM_PTY_PORT": "0"}
PLACES = {"a shell": {}, "sbatch": ALLOCATION, "srun -n1": ONLY_TASK, "salloc's shell": SALLOC_SHELL}


@pytest.fixture
def four_gpus(monkeypatch):
    with cuda.stand_ins() as machine:
        monkeypatch.setattr(machine.runtime, "getDeviceCount", lambda: 4)
        yield


@needs_mpi
@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("flags", "fields", "ranks"),
    [(["--gpu", "0,2"], {}, "2"), (["--gpu", "all"], {}, "4"), ([], {"device_id": [0, 1, 3]}, "3")],
)
def test_several_gpus_get_a_rank_each(place, flags, fields, ranks, images, tmp_path, monkeypatch):
    started = []

    def execve(path, words, environment):
        started.extend(words)
        raise SystemExit(0)

    monkeypatch.setattr(os, "execve", execve)
    os.environ.update(PLACES[place])  # The stand-ins restore the environment.
    cli.run("train", "--solver", write_job(tmp_path, images, **fields), *flags)
    assert started[0].endswith("mpirun") and started[1:3] == ["-np", ranks]


@needs_mpi
def test_the_ranks_start_as_any_user_and_however_few_tasks_slurm_gave(tmp_path):
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\necho the only task is taken >&2; exit 1\n")
    srun.chmod(0o755)
    # The settings that let the other tests run under Open MPI are left out.
    variables = {
        name: value for name, value in environment().items() if not name.startswith(("OMPI", "PRTE"))
    }
    variables |= ONLY_TASK | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    each_rank = "from caffepy import comm; print(comm.world().local_size, end='')"
    script = f"from caffepy.comm.launcher import relaunch; relaunch(3, ['-c', {each_rank!r}])"
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, input="", capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout) == (0, "333"), done.stderr


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize(
    ("gpus", "expected"), [("all", ["only 1 of the 4 GPUs"]), ("0,1", ["only 1 of the 2 GPUs"]), ("0", [])]
)
def test_a_command_that_stays_one_process_says_how_many_gpus_it_uses(gpus, expected, tmp_path):
    net = tmp_path / "net.prototxt"
    net.write_text('layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 } } }')
    warnings = messages(cli.run("time", "--model", net, "--iterations", 1, "--gpu", gpus).stderr, "W")
    assert len(warnings) == len(expected) and all(map(str.__contains__, warnings, expected))


def warnings_on_opening(choices):
    libraries.cupy().runtime.getDeviceCount = lambda: 3
    seen = []
    for gpus in choices:
        with mock.patch("caffepy.logs.warning") as warning:
            open_runtime(device_request(gpu=gpus))
        seen.append([call.args[0].partition(" that")[0] for call in warning.call_args_list])
    return seen


@pytest.mark.slow
def test_a_node_with_fewer_ranks_than_named_gpus_is_reported_by_the_first_rank():
    choices = ["all", [0, 1], [0, 1, 0], []]
    seen = run_ranks((2, 1), warnings_on_opening, choices, env=cuda.environment())
    assert seen[0] == [["Using only 2 of the 3 GPUs"], ["Using only 1 of the 2 GPUs"], [], []]


@needs_mpi
def test_the_shell_of_a_step_with_several_tasks_is_explained_and_the_remedy_works():
    shell = {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "0"}
    script = "from caffepy import comm; print(comm.world().size)"
    refused = run_python(1, "-c", script, env=shell | {"SLURM_STEP_NUM_TASKS": "4"})
    assert refused.returncode == 1 and "unset SLURM_STEP_NUM_TASKS" in refused.stderr
    assert run_python(1, "-c", script, env=shell).stdout == "1\n"


def test_a_single_process_never_loads_mpi():
    script = "import sys; from caffepy import comm; print(comm.world().size, 'mpi4py' in sys.modules)"
    assert run_python(1, "-c", script).stdout == "1 False\n"


@needs_mpi
@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "4"},
        {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"},
    ],
    ids=["mpirun", "srun"],
)
def test_a_launcher_that_the_library_does_not_know_is_explained(variables):
    result = run_python(1, "-c", "from caffepy import comm; comm.world()", env=variables)
    assert result.returncode == 1
    assert "started 4 ranks" in result.stderr and "MPI4PY_LIBMPI" in result.stderr


def test_a_missing_library_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(UserError, match=r"no MPI library.*\.\[mpich\]"):
        start_mpi(Launch("mpirun", 0, 2))
