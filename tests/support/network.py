"""Two nodes on one machine: network namespaces joined by one link, over which MPI speaks real TCP.

Needs root, iproute2 and MPICH. The namespaces reach nothing but each other, and are removed afterwards.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.mpi import MPIRUN

ADDRESSES = ("10.77.0.1", "10.77.0.2")
AVAILABLE = os.geteuid() == 0 and all(map(shutil.which, ("ip", "tc"))) and MPIRUN is not None

# Stands in for ssh, which is called as: ssh -x HOST COMMAND
_REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
namespace={prefix}-${{1##*.}}
shift
exec ip netns exec "$namespace" sh -c "$*"
"""


class Link:
    def __init__(self, namespaces, remote_shell):
        self.namespaces = namespaces
        self._remote_shell = remote_shell

    def launcher(self, ranks):
        """The words that start `ranks[0]` ranks on one side and `ranks[1]` on the other."""
        hosts = ",".join(f"{address}:{count}" for address, count in zip(ADDRESSES, ranks, strict=True))
        return [
            *("ip", "netns", "exec", self.namespaces[0], MPIRUN),
            *("-launcher", "ssh", "-launcher-exec", str(self._remote_shell), "-iface", "v0"),
            # Left alone, UCX would notice the common kernel and use shared memory.
            *("-genv", "UCX_TLS", "tcp,self", "-genv", "UCX_NET_DEVICES", "v0"),
            *("-hosts", hosts, "-np", str(sum(ranks))),
        ]

    def bytes_sent(self):
        (device,) = json.loads(_run("ip", "-n", self.namespaces[0], "-json", "-s", "link", "show", "v0"))
        return device["stats64"]["tx"]["bytes"]

    def limit(self, rate):
        for namespace in self.namespaces:
            shaping = ("tbf", "rate", rate, "burst", "64k", "latency", "10ms")
            _run("tc", "-n", namespace, "qdisc", "replace", "dev", "v0", "root", *shaping)

    def cut(self):
        _run("ip", "-n", self.namespaces[1], "link", "set", "v0", "down")

    def processes(self):
        return [int(pid) for name in self.namespaces for pid in _run("ip", "netns", "pids", name).split()]


@contextmanager
def two_nodes():
    prefix = f"caffepy-{os.getpid()}"
    near, far = namespaces = [f"{prefix}-{address.rsplit('.', 1)[1]}" for address in ADDRESSES]
    with ExitStack() as stack:
        for namespace in namespaces:
            _run("ip", "netns", "add", namespace)
            stack.callback(_run, "ip", "netns", "delete", namespace)
        _run("ip", "-n", near, "link", "add", "v0", "type", "veth", "peer", "name", "v0", "netns", far)
        for namespace, address in zip(namespaces, ADDRESSES, strict=True):
            _run("ip", "-n", namespace, "address", "add", f"{address}/24", "dev", "v0")
            for device in ("lo", "v0"):
                _run("ip", "-n", namespace, "link", "set", device, "up")
        for namespace in namespaces:
            while "state UP" not in _run("ip", "-n", namespace, "link", "show", "v0"):
                time.sleep(0.05)
        remote_shell = Path(stack.enter_context(tempfile.TemporaryDirectory()), "remote-shell")
        remote_shell.write_text(_REMOTE_SHELL.format(prefix=prefix))
        remote_shell.chmod(0o755)
        yield Link(namespaces, remote_shell)


def _run(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout
