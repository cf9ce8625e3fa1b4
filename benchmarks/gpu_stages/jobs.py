"""The nets that are timed on a GPU."""

import tempfile
from pathlib import Path

from peers import benchmark_net, write_job

from caffepy.devices.cuda.discovery import describe
from caffepy.schema import pb, read_net, read_solver, to_text
from gpu_stages.stage import ROOT, Settings

# In order of worth.
BATCH_SIZES = {
    "iresnet50": 128,
    "resnet50": 256,
    "mobileface": 256,
    "face20": 256,
    "resnet20": 256,
    "lenet": 1024,
}
FACE_CLASSES = 1_000_000
BYTES_FOR_A_JOB = 30 << 30  # allows for PyTorch in TF32, which takes the most


def divisor() -> int:
    """Of the batches and the classes, so that a job fits a small card. It is a power of two."""
    return 1 << (BYTES_FOR_A_JOB // describe(0).memory_bytes).bit_length()


def face_classes(settings: Settings) -> int:
    return 100 if settings.rehearse else FACE_CLASSES // divisor()


def batch_size(name: str, settings: Settings) -> int:
    return 4 if settings.rehearse else BATCH_SIZES[name] // divisor()


def job_folder(name: str, settings: Settings) -> Path:
    """Written by the first stage that needs it."""
    folder = settings.scratch / name
    if not folder.exists():
        batch = batch_size(name, settings)
        if name == "iresnet50":
            net = face_net(batch, face_classes(settings), is_toy=settings.rehearse)
        else:
            net = benchmark_net(name, batch)
        unfinished = Path(tempfile.mkdtemp(dir=settings.scratch))
        write_job(net, unfinished)
        solver = read_solver(unfinished / "solver.prototxt")
        solver.base_lr = 1e-8  # so that hundreds of steps on one random batch cannot diverge
        (unfinished / "solver.prototxt").write_text(to_text(solver))
        unfinished.rename(folder)
    return folder


def face_net(batch: int, classes: int, is_toy: bool) -> pb.NetParameter:
    """models/iresnet50 with Input blobs. The toy has only its first block, and tiny images."""
    _, *layers, head = read_net(ROOT / "models" / "iresnet50" / "net.prototxt").layer
    head.inner_product_param.num_output = classes
    del head.top[1:]  # the accuracy, which PyTorch does not work out either
    if is_toy:
        names = [layer.name for layer in layers]
        layers[names.index("features_bn")].bottom[0] = "res1_1"
        del layers[names.index("res1_1") + 1 : names.index("features_bn")]
    size = 4 if is_toy else 112
    source = pb.LayerParameter(name="data", type="Input", top=["data", "label"])
    source.input_param.shape.add(dim=[batch, 3, size, size])
    source.input_param.shape.add(dim=[batch])
    return pb.NetParameter(name="iresnet50", layer=[source, *layers, head])
