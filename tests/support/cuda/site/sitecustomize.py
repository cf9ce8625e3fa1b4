"""Python runs this at start-up when the folder is on its path. See `environment` in the package above."""

import os

from tests.support.cuda import stand_ins

mode = os.environ.get("CAFFEPY_TEST_GPU")
if mode == "shared":
    from caffepy.comm import backends

    backends.refuse_shared_gpus = lambda world, card: None
    # NCCL accepts two ranks on one GPU if it takes them for different hosts.
    os.environ["NCCL_HOSTID"] = f"rank-{os.getpid()}"
else:
    installed = stand_ins(reverse=mode == "reverse")
    installed.__enter__()
