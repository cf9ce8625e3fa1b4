"""The stand-ins of one emulated machine."""

from tests.support.cuda.cublas import Cublas
from tests.support.cuda.cudnn import Cudnn
from tests.support.cuda.kernels import Driver, Nvrtc
from tests.support.cuda.nccl import Nccl
from tests.support.cuda.runtime import Runtime


class Machine:
    """It also serves as `cupy.cuda`."""

    def __init__(self, *, reverse=False, cudnn=True, nccl=True, gpus=8, memory_bytes=80 << 30):
        self.runtime = Runtime(reverse, gpus, memory_bytes)
        self.driver = Driver(self.runtime)
        self.nvrtc = Nvrtc()
        self.nccl = Nccl(self.runtime) if nccl else None
        self.libraries = {"cublas": Cublas(self.runtime), "cudnn": Cudnn(self.runtime) if cudnn else None}
