"""Running Python as several ranks, on one node or on simulated ones.

`ranks` is a count; or a tuple with a count for each node, so that (3, 1) is four ranks on two nodes; or the
list of a launcher's words.
"""

import inspect
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.paths import ROOT

MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
needs_mpi = pytest.mark.skipif(MPIRUN is None, reason="needs mpirun")
IS_OPEN_MPI = MPIRUN is not None and Path(MPIRUN).with_name("ompi_info").exists()


def launcher(ranks):
    """The words that go before a command. Simulated nodes need MPICH's launcher."""
    if ranks == 1:
        return []
    if isinstance(ranks, list):
        return ranks
    if MPIRUN is None:
        pytest.skip("needs mpirun")
    if isinstance(ranks, int):
        return [MPIRUN, "-np", str(ranks)]
    if IS_OPEN_MPI:
        pytest.skip("needs MPICH's launcher")
    hosts = ",".join(f"127.0.0.{node + 1}:{count}" for node, count in enumerate(ranks))
    return [MPIRUN, "-launcher", "fork", "-iface", "lo", "-hosts", hosts, "-np", str(sum(ranks))]


def environment(extra=None):
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        # Two tests run at once, and would bind their ranks to the same cores.
        "PRTE_MCA_hwloc_default_binding_policy": "none",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        # Shared memory alone: looking for networks takes Open MPI long, and it complains of what it finds.
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        **(extra or {}),
    }


def start(ranks, *words, env=None, cwd=None):
    """Starts `python WORDS` and gives the launcher's process, whose output is piped."""
    return subprocess.Popen(
        [*launcher(ranks), sys.executable, *map(str, words)],
        env=environment(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=300):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        pytest.fail(f"still running after {timeout} s:\n{process.communicate(timeout=10)[1]}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(ranks, *words, env=None, cwd=None, timeout=300):
    """Runs `python WORDS`, as in run_python(2, "-m", "caffepy", "train", ...), whatever its status."""
    return finish(start(ranks, *words, env=env, cwd=cwd), timeout)


def run_ranks(ranks, function, *arguments, env=None, cwd=None, timeout=300, rank_nodes=None):
    """Calls a module-level function on every rank, and gives what each returned, in rank order.
    `rank_nodes` makes MPI report those nodes, whatever the launcher."""
    if isinstance(ranks, tuple) and IS_OPEN_MPI:
        ranks, rank_nodes = sum(ranks), [node for node, count in enumerate(ranks) for _ in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        call = Path(folder, "call")
        call.write_bytes(pickle.dumps((inspect.getmodule(function).__name__, function.__name__, arguments)))
        result = run_python(ranks, "-c", _CALL, call, *rank_nodes or (), env=env, cwd=cwd, timeout=timeout)
        assert result.returncode == 0, result.stderr
        return pickle.loads(call.read_bytes())


_CALL = """
import importlib, pathlib, pickle, sys
from caffepy import comm
if rank_nodes := sys.argv[2:]:
    from caffepy.comm.launcher import launch, start_mpi
    MPI = start_mpi(launch())
    class Everyone(MPI.Intracomm):
        def Split_type(self, kind, key):
            return self.Split(int(rank_nodes[self.rank]), key)
    MPI.COMM_WORLD = Everyone(MPI.COMM_WORLD)
call = pathlib.Path(sys.argv[1])
with comm.shared_fate():
    module, name, arguments = pickle.loads(call.read_bytes())
    results = comm.world().allgather_object(getattr(importlib.import_module(module), name)(*arguments))
    if comm.world().rank == 0:
        call.write_bytes(pickle.dumps(results))
"""
