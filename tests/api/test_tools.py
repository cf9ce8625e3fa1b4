"""pycaffe's modules beside Net and the solvers.

To record again, copy the results.npz of the test that runs Caffe to tools_recorded.npz."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

import caffepy as caffe
from caffepy import layers as L
from caffepy.coord_map import coord_map_from_to, crop
from caffepy.draw import draw_net, draw_net_to_file, get_layer_label, get_pydot_graph
from caffepy.schema import parse_net
from tests.support.cli import refused, run
from tests.support.paths import BVLC_CAFFE, ROOT, needs_caffe

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def in_a_folder_without_caffe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "bin"), os.defpath]))


def assert_script_gives_the_recorded_results(python, paths):
    pixels = np.random.RandomState(0).randint(0, 256, (20, 24, 4)).astype(np.uint8)
    cv2.imwrite("colour.png", pixels[..., :3])
    cv2.imwrite("grey.png", pixels[:3, :4, 0])
    cv2.imwrite("alpha.png", pixels[:3, :4])
    cv2.imwrite("deep.png", pixels[:3, :4, 0].astype(np.uint16) * 200 + 77)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [python, HERE / "tools_script.py", "results.npz"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    actual, expected = np.load("results.npz"), np.load(HERE / "tools_recorded.npz")
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-4, err_msg=name, strict=True)


def test_an_unchanged_script_gives_caffes_results_under_the_alias():
    run("alias", "--into", "compat")
    assert_script_gives_the_recorded_results(sys.executable, [ROOT, "compat"])


@needs_caffe
@pytest.mark.slow
def test_caffe_gives_the_recorded_results():
    assert_script_gives_the_recorded_results(BVLC_CAFFE / "bin" / "python", [])


@pytest.mark.slow
def test_the_alias_goes_into_the_environment_and_may_be_repeated(tmp_path, monkeypatch):
    folders = {"purelib": tmp_path / "site packages", "scripts": tmp_path / "bin"}
    monkeypatch.setattr(sysconfig, "get_path", folders.get)
    run("alias")
    run("alias")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{folders['purelib']}")
    assert subprocess.check_output(["caffe", "--version"], text=True) == f"caffepy {caffe.__version__}\n"
    script = "from caffe._caffe import Net; import caffe.pycaffe, caffepy; assert caffe is caffepy"
    subprocess.run([sys.executable, "-c", script + " and Net is caffe.pycaffe.Net is caffe.Net"], check=True)


@pytest.mark.parametrize(
    "real", ["site/caffe/__init__.py", "bin/caffe", "compat/caffe/Makefile", "compat/bin/caffe"]
)
def test_the_alias_hides_no_real_caffe(real, tmp_path, monkeypatch):
    path = tmp_path / real
    path.parent.mkdir(parents=True)
    path.write_text("theirs")
    path.chmod(0o755)
    monkeypatch.syspath_prepend(tmp_path / "site")
    before = sorted(tmp_path.rglob("*"))
    assert "would hide this Caffe" in refused("alias", "--into", "compat")
    assert sorted(tmp_path.rglob("*")) == before and path.read_text() == "theirs"


def test_calls_for_several_gpus_confirm_the_job_or_raise():
    caffe.set_solver_count(1), caffe.set_solver_rank(0), caffe.set_multiprocess(True)
    assert caffe.has_nccl() is False
    for call in (caffe.set_solver_count, caffe.set_solver_rank, caffe.NCCL, lambda _: caffe.NCCL.new_uid()):
        with pytest.raises(caffe.UserError, match="mpirun"):
            call(2)


def test_a_script_writes_to_the_log(capsys):
    caffe.log("hello")
    assert capsys.readouterr().err.endswith("] hello\n")


def test_a_crop_lines_up_pixels_with_sizes_given_by_height_and_width():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 5, 6]})
    n.padded = L.Convolution(n.data, num_output=1, kernel_h=1, kernel_w=3, pad_h=2, pad_w=4)
    n.cropped = crop(n.padded, n.data)
    Path("net.prototxt").write_text(str(n.to_proto()))
    net, image = caffe.Net("net.prototxt", caffe.TEST), np.arange(30.0).reshape(1, 1, 5, 6)
    net.params["padded"][0].data[...] = [0, 1, 0]
    np.testing.assert_array_equal(net.forward(data=image)["cropped"], image)


def test_tops_that_no_crop_lines_up_are_refused():
    data = L.Input()
    for fields, cause in (({"stride": 2}, "scale"), ({"kernel_size": 2}, "between"), ({}, "negative")):
        with pytest.raises(AssertionError, match=cause):
            crop(L.Convolution(data, **{"kernel_size": 3} | fields), data)
    with pytest.raises(RuntimeError, match="PASS_THROUGH_LAYERS"):
        crop(L.Pooling(data, global_pooling=True), data)


def test_a_deep_residual_net_is_mapped():
    data = top = L.Input()
    for _ in range(1000):  # 2^1000 paths
        top = L.Eltwise(top, L.Convolution(top, kernel_size=3, pad=1))
    assert coord_map_from_to(L.Convolution(top, kernel_size=1, pad=2), data) == (1, 1, -2)


def test_a_detector_takes_proposed_windows_and_refuses_empty_ones(monkeypatch):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [2, 1, 4, 4]})
    n.total = L.InnerProduct(n.data, num_output=1, weight_filler={"value": 1})
    Path("net.prototxt").write_text(str(n.to_proto()))
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    cv2.imwrite("halves.png", np.repeat([[0] * 5 + [255] * 5], 6, axis=0).astype(np.uint8))
    search = SimpleNamespace(get_windows=lambda paths, cmd: [[(0, 0, 6, 5), (0, 5, 6, 10)]])
    monkeypatch.setitem(sys.modules, "selective_search_ijcv_with_python", search)
    detector = caffe.Detector("net.prototxt", "net.caffemodel")
    assert [each["prediction"][0] for each in detector.detect_selective_search(["halves.png"])] == [0, 16]
    assert detector.detect_windows([("halves.png", [])]) == []
    with pytest.raises(ValueError, match="top, left, bottom, right"):
        detector.detect_windows([("halves.png", [(7, 0, 9, 3)])])


def test_a_file_that_is_no_image_raises_what_scripts_catch():
    Path("photo.jpg").write_text("<html>")
    with pytest.raises(OSError, match=r"photo\.jpg: it is not an image"):
        caffe.io.load_image("photo.jpg")


DRAWN = r"""
layer { name: "train" type: "Data" top: "x" include { phase: TRAIN } data_param { batch_size: 7 } }
layer { name: "test" type: "Input" top: "x" exclude { phase: TRAIN } }
layer { name: '<b>|{&lt;"\\N' type: "Convolution" bottom: "x" top: "a:b\\" param { lr_mult: 3 }
        convolution_param { num_output: 5 kernel_size: 3 } }
"""


def test_a_drawing_shows_one_phase_and_names_stay_text():
    net = parse_net(DRAWN, "net")
    svg = ElementTree.fromstring(draw_net(net, "LR", "svg", caffe.TRAIN, display_lrm=True))
    texts = {text.text for text in svg.findall(".//{*}text")}
    assert {"train", "Batch 7", r'<b>|{&lt;"\N', "a:b\\", "kernel size: 3", "5", "lr mult: 3"} <= texts
    assert "test" not in texts
    assert get_layer_label(net.layer[0], "TB") == '"train (Data)"'


def test_a_drawing_takes_its_format_from_the_name():
    net = parse_net(DRAWN, "net")
    draw_net_to_file(net, "net.png")
    height, width, _ = cv2.imread("net.png").shape
    assert width > 2 * height
    with pytest.raises(caffe.UserError, match="choose one of png"):
        draw_net_to_file(net, "net.picture")
    assert os.listdir() == ["net.png"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_graph_is_given_to_pydot():
    pytest.importorskip("pydot")
    graph = get_pydot_graph(parse_net(DRAWN, "net"), "TB", phase=caffe.TEST)
    assert (len(graph.get_nodes()), len(graph.get_edges()), graph.get_rankdir()) == (4, 3, "TB")
