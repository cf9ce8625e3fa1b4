import subprocess

import pytest
from google.protobuf import text_format

from caffepy.errors import UserError
from caffepy.schema import parse_net, parse_solver, pb, read_net, read_solver, where
from tests.support.cli import refused, run
from tests.support.paths import BVLC_CAFFE, needs_caffe

V0 = """
layers { top: "x" layer { name: "in" type: "data" source: "db" batchsize: 4 cropsize: 9 meanfile: "m" } }
layers { bottom: "x" top: "padded" layer { name: "pad" type: "padding" pad: 2 } }
layers { bottom: "padded" top: "c" layer { name: "conv" type: "conv" num_output: 3 kernelsize: 5
  biasterm: false weight_filler { type: "xavier" } blobs_lr: 1 blobs_lr: 2 weight_decay: 0 } }
layers { bottom: "c" top: "p" layer { name: "pool" type: "pool" pool: AVE kernelsize: 2 stride: 2 } }
layers { top: "w" layer { name: "windows" type: "window_data" det_fg_fraction: 0.5 mirror: true } }
"""
V0_UPGRADED = """
layer { name: "in" type: "Data" top: "x" data_param { source: "db" batch_size: 4 }
  transform_param { crop_size: 9 mean_file: "m" } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "c"
  param { lr_mult: 1 decay_mult: 0 } param { lr_mult: 2 }
  convolution_param { num_output: 3 pad: 2 kernel_size: 5 bias_term: false
  weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "c" top: "p"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "windows" type: "WindowData" top: "w" window_data_param { fg_fraction: 0.5 }
  transform_param { mirror: true } }
"""
V1 = """
input: ["a", "b"]  input_dim: [1, 2, 3, 4, 5, 6, 7, 8]
layers { name: "in" type: IMAGE_DATA image_data_param { source: "list" scale: 0.5 } include { phase: TEST } }
layers { name: "fc" type: INNER_PRODUCT param: "w" blob_share_mode: PERMISSIVE
  weight_decay: [1, 0] loss_weight: 2 }
"""
V1_UPGRADED = """
layer { name: "input" type: "Input" top: ["a", "b"]
  input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
layer { name: "in" type: "ImageData" image_data_param { source: "list" }
  transform_param { scale: 0.5 } include { phase: TEST } }
layer { name: "fc" type: "InnerProduct"
  param { name: "w" share_mode: PERMISSIVE decay_mult: 1 } param { decay_mult: 0 }
  loss_weight: 2 }
"""
BATCH_NORM = 'layer { type: "BatchNorm" param { lr_mult: 1 } param {} param {} }'
BATCH_NORM_UPGRADED = 'layer { type: "BatchNorm" ' + "param { lr_mult: 0 decay_mult: 0 } " * 3 + "}"
CAFFES_V1_TYPES = [name for name, number in pb.V1LayerParameter.LayerType.items() if number < 10000]
EVERY_V1_TYPE = "".join(f"layers {{ type: {name} }}" for name in CAFFES_V1_TYPES)


def verbatim(text):
    return text_format.Parse(text, pb.NetParameter())


@pytest.mark.parametrize(
    "old, new",
    [(V0, V0_UPGRADED), (V1, V1_UPGRADED), (BATCH_NORM, BATCH_NORM_UPGRADED), ('input: "x"', "")],
    ids=["V0", "V1", "BatchNorm", "input without shape"],
)
def test_upgrades(old, new):
    assert parse_net(old) == verbatim(new)
    assert parse_solver(f"test_net_param {{ {old} }}").test_net_param[0] == verbatim(new)


@needs_caffe
@pytest.mark.parametrize("old", [V0, V1, BATCH_NORM, EVERY_V1_TYPE], ids=["V0", "V1", "BatchNorm", "types"])
def test_the_command_writes_what_caffes_does(tmp_path, old):
    (tmp_path / "old").write_text(old)
    run("upgrade_net_proto_text", tmp_path / "old", tmp_path / "ours")
    tool = BVLC_CAFFE / "bin" / "upgrade_net_proto_text"
    subprocess.run([tool, tmp_path / "old", tmp_path / "theirs"], check=True, capture_output=True)
    assert verbatim((tmp_path / "ours").read_text()) == verbatim((tmp_path / "theirs").read_text())


def test_upgraded_layers_keep_their_line():
    assert [where(layer) for layer in parse_net(V0, "n").layer] == ["n:2", "n:4", "n:6", "n:7"]
    assert [where(layer) for layer in parse_net(V1, "n").layer] == ["n:2", "n:3", "n:4"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("layer {}\nlayers {}", "n:2: the net mixes"),
        ('input: "x"\ninput_dim: [1, 2, 3]', "n:2: 3 input_dim for 1 input"),
        ("input_shape {}", "n:1: 1 input_shape for 0 input"),
        ('layers { layer { type: "convo" } }', "Did you mean 'conv'"),
        ('layers { layer { type: "relu" pad: 1 } }', "no use for 'pad'"),
        (V0.replace('type: "conv"', 'type: "lrn"'), "n:4: layer 'conv': only 'conv' and 'pool'"),
    ],
)
def test_what_cannot_be_upgraded(text, message):
    with pytest.raises(UserError, match=message):
        parse_net(text, "n")


def test_solver_type(tmp_path):
    (tmp_path / "s").write_text("solver_type: RMSPROP")
    run("upgrade_solver_proto_text", tmp_path / "s", tmp_path / "s")
    assert (tmp_path / "s").read_text() == 'type: "RMSProp"\n'
    assert read_solver(tmp_path / "s").type == "RMSProp"
    with pytest.raises(UserError, match="s:2: both 'type' and"):
        parse_solver('type: "SGD"\nsolver_type: ADAM', "s")


def test_a_bad_net_leaves_the_output_alone(tmp_path):
    (tmp_path / "old").write_text("layers {")
    (tmp_path / "new").write_text('name: "kept"')
    assert "old:1: " in refused("upgrade_net_proto_text", tmp_path / "old", tmp_path / "new")
    assert read_net(tmp_path / "new").name == "kept"
