import subprocess

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.graph import build_graph, trace_fill
from caffepy.layer_types import Layer
from caffepy.layer_types.registry import register
from caffepy.net.loading import WeightsReport, load_weights
from caffepy.net.saving import save_weights
from caffepy.runtime.opening import device_request, open_runtime
from caffepy.schema import parse_net, pb
from caffepy.weights import encoding, read_weights, stored, write_caffemodel
from tests.support.mpi import run_ranks
from tests.support.paths import BVLC_CAFFE, needs_caffe

NET = """
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 3, 4, 4] } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "c" param { name: "w" }
  convolution_param { num_output: 5 kernel_h: 2 kernel_w: 3 weight_filler { type: "msra" } } }
layer { name: "twin" type: "Convolution" bottom: "x" top: "t" param { name: "w" }
  convolution_param { num_output: 5 kernel_h: 2 kernel_w: 3 } }
layer { name: "bn" type: "BatchNorm" bottom: "c" top: "c" }
layer { name: "slope" type: "PReLU" bottom: "c" top: "c" prelu_param { channel_shared: true } }
layer { name: "fc" type: "InnerProduct" bottom: "c" top: "fc"
  inner_product_param { num_output: 2 weight_filler { value: 7 } } }
"""


class Net:
    def __init__(self, text=NET):
        self.runtime = open_runtime(device_request(cpu=True), seed=0)
        self.graph = build_graph(parse_net(text, "net"), pb.NetState(), self.runtime.job)
        self.runtime.load(trace_fill(self.graph)).run()

    def load(self, *paths, **options):
        return load_weights(self.graph, self.runtime, paths, **options)

    def save(self, path, **options):
        save_weights(self.graph, self.runtime, path, **options)

    def blobs(self):
        layers = [layer for layer in self.graph.layers if layer.parameters]
        return {layer.name: [self.runtime.memory.read(p.data) for p in layer.parameters] for layer in layers}


@pytest.fixture
def blobs():
    draw = np.random.default_rng(0).random
    blobs = {name: [draw(blob.shape, np.float32) for blob in layer] for name, layer in Net().blobs().items()}
    blobs["twin"][0] = blobs["conv"][0]
    return blobs


def written(path, blobs):
    write_caffemodel(path, pb.NetParameter(), blobs)
    return path


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_a_net_saves_what_it_loaded_in_pieces(tmp_path, blobs, monkeypatch, as_hdf5):
    monkeypatch.setattr(stored, "CHUNK_VALUES", 40)
    net = Net()
    assert net.load(written(tmp_path / "w", blobs)) == WeightsReport(list(blobs), [], [])
    np.testing.assert_equal(net.blobs(), blobs)
    net.save(tmp_path / "again", as_hdf5=as_hdf5)
    again = read_weights(tmp_path / "again")
    np.testing.assert_equal({name: [blob.read() for blob in layer] for name, layer in again.items()}, blobs)


def test_the_report_and_the_last_file_winning(tmp_path, blobs, capsys):
    blobs["fc1"] = blobs.pop("fc")
    net = Net()
    report = net.load(written(tmp_path / "a", blobs), written(tmp_path / "b", {"slope": [np.array([3.0])]}))
    assert report == WeightsReport(["conv", "twin", "bn", "slope"], unused=["fc1"], fresh=["fc"])
    assert "Left freshly initialised: 'fc'. Did you mean 'fc1'?" in capsys.readouterr().err
    assert net.blobs()["slope"] == [3] and (net.blobs()["fc"][0] == 7).all()


def test_a_mismatch_changes_nothing_and_can_be_skipped(tmp_path, blobs):
    blobs["fc"][0] = blobs["fc"][0].T
    net, path = Net(), written(tmp_path / "w", blobs)
    before = net.blobs()
    with pytest.raises(UserError, match=r"net:9: layer 'fc': .*\(2, 30\).*\(30, 2\).*skip_weights: \"fc\""):
        net.load(path)
    np.testing.assert_equal(net.blobs(), before)
    with pytest.raises(UserError, match="Did you mean 'fc'"):
        net.load(path, skip=["fc2"])
    assert net.load(path, skip=["fc"]).fresh == ["fc"]
    np.testing.assert_equal(net.blobs(), blobs | {"fc": before["fc"]})


@pytest.mark.parametrize(
    "layers, message",
    [
        ({"other": [np.ones(1)]}, r"none of its layers \('other'\) matches one of the net's \('conv'"),
        ({"fc": [np.ones((2, 30))]}, "its blobs have shapes"),
        ({"conv": [np.ones((5, 3, 3, 2)), np.ones(5)]}, "its blobs have shapes"),
        ({"bn": [np.ones(5), np.ones(5), np.ones(1), np.ones(5), np.ones(5)]}, "five-blob BatchNorm"),
    ],
)
def test_weights_that_are_refused(tmp_path, layers, message):
    with pytest.raises(UserError, match=message):
        Net().load(written(tmp_path / "w", layers))


def test_batch_norm_as_forks_store_it(tmp_path):
    net = Net()
    net.load(written(tmp_path / "w", {"bn": [np.ones((1, 5, 1, 1)), np.full((1, 5), 2.0), np.zeros(1)]}))
    np.testing.assert_equal(net.blobs()["bn"], [np.ones(5), np.full(5, 2), np.ones(1)])


def test_layers_of_one_name_cannot_be_saved(tmp_path):
    with pytest.raises(UserError, match="net:9: layer 'conv': an earlier layer with weights has this name"):
        Net(NET.replace('name: "fc"', 'name: "conv"')).save(tmp_path / "w")


COPY_THROUGH_CAFFE = """
import caffe
for name in ("w", "w.h5"):
    net = caffe.Net("net", name, caffe.TEST)
    (net.save_hdf5 if name == "w.h5" else net.save)("caffe_" + name)
"""


@needs_caffe
def test_both_formats_go_through_caffe_and_back(tmp_path, blobs, monkeypatch):
    """The binary file also has a classifier in a companion, which Caffe's net does without."""
    monkeypatch.setattr(encoding, "MAX_FILE_BYTES", 3000)
    (tmp_path / "net").write_text(NET)
    net = Net()
    net.load(written(tmp_path / "w", blobs | {"head": [np.ones((101, 8), np.float32)]}))
    assert len(list(tmp_path.glob("w.*.npy"))) == 1
    net.save(tmp_path / "w.h5", as_hdf5=True)
    command = [BVLC_CAFFE / "bin" / "python", "-I", "-c", COPY_THROUGH_CAFFE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
    for name in ("caffe_w", "caffe_w.h5"):
        net = Net()
        assert net.load(tmp_path / name).fresh == []
        np.testing.assert_equal(net.blobs(), blobs)


def copy_shards(source, target):
    @register("Sharded")
    class Sharded(Layer):
        def setup(self, bottoms):
            self.add_parameter((101, 8), sharded=True)
            return bottoms

    encoding.MAX_FILE_BYTES = 3000
    net = Net(NET + 'layer { name: "head" type: "Sharded" bottom: "fc" top: "y" }')
    net.load(source)
    net.save(target)
    return net.blobs()["head"][0]


def test_each_rank_loads_and_saves_only_its_rows(tmp_path, blobs):
    head = np.arange(808, dtype=np.float32).reshape(101, 8)
    shards = run_ranks(3, copy_shards, written(tmp_path / "w", blobs | {"head": [head]}), tmp_path / "copy")
    np.testing.assert_equal(shards, [head[:33], head[33:67], head[67:]])
    np.testing.assert_equal(read_weights(tmp_path / "copy")["head"][0].read(), head)
    assert len(list(tmp_path.glob("copy.*.npy"))) == 1
    backbone = Net()
    assert backbone.load(tmp_path / "copy").unused == ["head"]
    np.testing.assert_equal(backbone.blobs(), blobs)
