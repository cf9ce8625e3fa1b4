from itertools import combinations
from xml.etree import ElementTree

import pytest

from tests.support.cli import run
from tests.support.paths import ROOT, SHARED, needs_shared

RESNET = ROOT / "models" / "resnet20" / "net.prototxt"


def drawn(net, folder, *flags):
    run("draw", net, folder / "net.svg", *flags)
    svg = ElementTree.parse(folder / "net.svg").getroot()
    boxes = [
        [float(box.get(key)) for key in ("x", "y", "width", "height")] for box in svg.findall("{*}rect[@rx]")
    ]
    return [text.text for text in svg.findall("{*}text")], boxes


def test_boxes_give_fields_and_shapes(tmp_path):
    texts, _ = drawn(RESNET, tmp_path, "--input-shape", "3,32,32", "--phase", "test")
    at = texts.index("res2_1a")
    assert texts[at + 1 : at + 4] == [
        "Convolution 3x3 /2",
        "+ BatchNorm + Scale + ReLU",
        "100 x 32 x 16 x 16",
    ]
    assert "accuracy" in texts


@pytest.mark.parametrize(
    "net", [RESNET, pytest.param(SHARED / "zoo/BVLC__caffe/googlenet_train_val.prototxt", marks=needs_shared)]
)
def test_boxes_do_not_overlap(net, tmp_path):
    _, boxes = drawn(net, tmp_path)
    assert len(boxes) > 30
    for (x, y, width, height), (u, v, other_width, other_height) in combinations(boxes, 2):
        assert x + width < u or u + other_width < x or y + height < v or v + other_height < y


def test_a_net_that_does_not_build_is_drawn_and_its_names_stay_text(tmp_path):
    net = tmp_path / "net.prototxt"
    net.write_text(r"""layer { name: '<b>&"\\N\001' type: "Unknown" bottom: "absent" top: "y" }""")
    assert drawn(net, tmp_path)[0] == [r'<b>&"\N\x01', "Unknown", "y"]
    assert "without shapes" in run("draw", net, tmp_path / "net.dot").stderr
    assert r'label="<b>&amp;\"\\N\\x01\nUnknown\ny"' in (tmp_path / "net.dot").read_text()
