"""Small datasets for tests."""

import io
import struct
import tarfile
import zlib
from contextlib import closing

import cramjam
import cv2
import numpy as np

from caffepy.data.convert import Destination, open_destination
from caffepy.data.feed import Feed, Share
from caffepy.data.loaders.sample_loader import SampleLoader
from caffepy.data.order.sampling import Sampling
from caffepy.data.samples import Sample
from caffepy.data.sources.dataset import Dataset
from caffepy.devices import DeviceRequest, open_device
from caffepy.graph import build_graph
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from tests.support.traces import trace_forward


def random_images(count, shape=(8, 10, 3), seed=0):
    """As (count, height, width, channels)."""
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def encoded(pixels, suffix="png"):
    return cv2.imencode(f".{suffix}", pixels)[1].tobytes()


def write_dataset(path, contents, labels, backend="lmdb", shard_size=None):
    """`contents` are image files' bytes, or arrays of shape (height, width, channels)."""
    with open_destination(Destination(str(path), backend, shard_size)) as add:
        for number, (content, label) in enumerate(zip(contents, np.asarray(labels).tolist(), strict=True)):
            add(f"{number:08d}", Sample(content, label))
    return str(path)


def write_image_list(folder, images, labels, suffix="png"):
    """Writes the images into `folder`, and gives the path of their list."""
    folder.mkdir(exist_ok=True)
    for number, pixels in enumerate(images):
        (folder / f"{number}.{suffix}").write_bytes(encoded(pixels, suffix))
    (folder / "list.txt").write_text("".join(f"{n}.{suffix} {label}\n" for n, label in enumerate(labels)))
    return str(folder / "list.txt")


def write_tar(path, members, mode="w", **options):
    """`members` are pairs of a name and its bytes."""
    with tarfile.open(path, mode, **options) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return str(path)


def snappy_recordio(records, block=50):
    plain = b"".join(struct.pack("<I", len(record)) + record for record in records)
    body = b"snappy\0"
    for start in range(0, len(plain), block):
        kind, data = start // block % 2, plain[start : start + block]
        data = bytes(cramjam.snappy.compress_raw(data)) if kind else data
        body += struct.pack(">BHI", kind, len(data), 0) + data
    return struct.pack("<5I", 0x01020304, len(records), zlib.crc32(body), 1, len(body)) + body


def open_feed(source, batch_size=4, sampling=None, decoding=None, cropping=None, cache=None, **share):
    dataset = source if isinstance(source, Dataset) else Dataset.open(str(source))
    share = Share(batch_size, **share)
    loader = SampleLoader(dataset, decoding, cropping, cache)
    return Feed(
        loader, lambda: (sampling or Sampling()).order(dataset, share.seed, share.global_batch), share
    )


def take(feed, batches):
    """Copies of the next batches, joined. Closes the feed."""
    with closing(feed):
        taken = [{name: array.copy() for name, array in feed.next().items()} for _ in range(batches)]
    return {name: np.concatenate([batch[name] for batch in taken]) for name in taken[0]}


def read_all(source, **options):
    """Every sample, in stored order."""
    dataset = source if isinstance(source, Dataset) else Dataset.open(str(source))
    return take(open_feed(dataset, len(dataset), prefetch=1, **options), 1)


class DataNet:
    """A net of the given layers, in which every blob can be read."""

    def __init__(self, text, phase="TRAIN", seed=0, device=None, **options):
        device = device or open_device(DeviceRequest("cpu"))
        self.runtime = Runtime(device, Job(device.target, seed=seed))
        net = parse_net(text)
        tops = [top for layer in net.layer for top in layer.top]
        self.graph = build_graph(net, pb.NetState(phase=phase), self.runtime.job, keep=tops, **options)
        self.layer = self.graph.layers[0]

    def take(self, passes):
        """The blobs of the next passes, joined. Closes the net."""
        traced = trace_forward(self.graph)
        executable, taken = self.runtime.load(traced.program), []
        with closing(self.graph):
            for _ in range(passes):
                for layer in self.graph.data_layers:
                    layer.feed(self.runtime)
                executable.run()
                self.runtime.check_errors()
                taken.append({name: executable.read(tensor) for name, tensor in traced.blobs.items()})
        return {name: np.concatenate([np.atleast_1d(blobs[name]) for blobs in taken]) for name in taken[0]}
