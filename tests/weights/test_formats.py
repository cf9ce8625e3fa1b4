import os
import random
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.schema import parse_net, pb
from caffepy.weights import (
    Payload,
    encoding,
    hdf5,
    read_blob,
    read_state,
    read_weights,
    write_blob,
    write_caffemodel,
)
from caffepy.weights.payload import fill_gaps
from caffepy.weights.wire import header, varint

NET = parse_net(
    """name: "n"
    layer { name: "conv/1" type: "Convolution" convolution_param { num_output: 4 } }
    layer { name: "relu" type: "ReLU" }
    layer { name: "fc" type: "InnerProduct" }""",
    "net.prototxt",
)
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def some_blobs(dtype=np.float32):
    shapes = {"fc": [(101, 7), (101,), (), (0, 3)], "conv/1": [(4, 3, 2, 2)]}
    draw = np.random.default_rng(0).normal
    return {name: [np.asarray(draw(size=shape), dtype) for shape in layer] for name, layer in shapes.items()}


def assert_holds(path, blobs):
    stored = read_weights(path)
    assert stored.keys() == blobs.keys()
    for name, layer in blobs.items():
        for blob, expected in zip(stored[name], layer, strict=True):
            np.testing.assert_array_equal(blob.read(), expected, strict=True)


def field(number, content):
    return header(number, len(content)) + content


def number_field(number, value):
    return varint(number << 3) + varint(value)


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FILE_BYTES", 2000)


@pytest.mark.parametrize("as_hdf5", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_come_back_whole_or_by_rows(tmp_path, dtype, as_hdf5):
    blobs = some_blobs(dtype)
    write_caffemodel(tmp_path / "w", NET, blobs, as_hdf5)
    assert_holds(tmp_path / "w", blobs)
    np.testing.assert_array_equal(
        read_weights(tmp_path / "w")["fc"][0].read(range(30, 41)), blobs["fc"][0][30:41]
    )
    assert os.listdir(tmp_path) == ["w"]


@pytest.mark.parametrize("dtype, data, diff", [("f4", "data", "diff"), ("f8", "double_data", "double_diff")])
def test_protobuf_reads_what_we_write(tmp_path, dtype, data, diff):
    values = VALUES.astype(dtype)
    write_caffemodel(tmp_path / "w", NET, {"fc": [replace(Payload.of(values), diff=Payload.of(-values))]})
    net = pb.NetParameter.FromString((tmp_path / "w").read_bytes())
    assert [layer.name for layer in net.layer] == ["conv/1", "relu", "fc"]
    assert net.layer[0].convolution_param.num_output == 4
    assert not net.layer[0].HasField("origin")
    assert list(net.layer[2].blobs) == [
        pb.BlobProto(shape={"dim": [2, 3]}, **{data: range(6), diff: -values.ravel()})
    ]


@pytest.mark.parametrize("layout", [encoding, hdf5])
def test_ranks_write_their_own_rows(tmp_path, small_limit, layout):
    blobs = {"fc": some_blobs()["fc"][:2]}
    payloads = [Payload.of(blob) for blob in blobs["fc"]]
    gaps = layout.lay_out_caffemodel(tmp_path / "w", NET, {"fc": payloads})
    for rows in (range(70, 101), range(33), range(33, 70)):
        fill_gaps(tmp_path, gaps, [replace(payload, rows=rows) for payload in payloads])
    assert_holds(tmp_path / "w", blobs)


@pytest.mark.parametrize("layout", [encoding, hdf5])
def test_a_solver_state_comes_back(tmp_path, small_limit, layout):
    state, history = pb.SolverState(iter=7, learned_net="ü/w", current_step=2), some_blobs()["fc"]
    payloads = [Payload.of(blob) for blob in history]
    fill_gaps(tmp_path, layout.lay_out_state(tmp_path / "s", state, payloads), payloads)
    stored = read_state(tmp_path / "s")
    assert stored.header == state
    for blob, expected in zip(stored.history, history, strict=True):
        np.testing.assert_array_equal(blob.read(), expected, strict=True)


def test_only_the_largest_blobs_go_to_companions(tmp_path, small_limit):
    blobs = some_blobs()
    write_caffemodel(tmp_path / "w", NET, blobs)
    assert sorted(os.listdir(tmp_path)) == ["w", "w.0.npy"]
    assert (tmp_path / "w").stat().st_size <= 2000
    np.testing.assert_array_equal(np.load(tmp_path / "w.0.npy"), blobs["fc"][0])
    (tmp_path / "w").rename(tmp_path / "best")
    assert_holds(tmp_path / "best", blobs)

    os.truncate(tmp_path / "w.0.npy", 1000)
    with pytest.raises(UserError, match=r"w\.0\.npy: does not hold the whole blob"):
        read_weights(tmp_path / "best")["fc"][0].read(range(1))
    (tmp_path / "w.0.npy").unlink()
    stored = read_weights(tmp_path / "best")
    np.testing.assert_array_equal(stored["conv/1"][0].read(), blobs["conv/1"][0])
    with pytest.raises(UserError, match="companion file is missing"):
        stored["fc"][0].read()


@pytest.mark.parametrize(
    "companion, message",
    [
        ({"data_file": "../x.npy"}, "not a plain file name"),
        ({"data_file": "x", "format_version": 9}, "upgrade"),
    ],
)
def test_companions_that_we_must_not_read(tmp_path, companion, message):
    (tmp_path / "b").write_bytes(pb.BlobProto(shape={"dim": [1]}, companion=companion).SerializeToString())
    with pytest.raises(UserError, match=message):
        read_blob(tmp_path / "b")


def test_writing_makes_no_second_copy(tmp_path):
    big = np.ones((8192, 1024), np.float32)[:, ::-1]
    tracemalloc.start()
    write_caffemodel(tmp_path / "w", NET, {"fc": [big]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 3


SHAPE = pb.BlobProto(shape={"dim": [2, 3]}).SerializeToString()
PLAIN = SHAPE + field(5, VALUES.tobytes())
LEGACY = pb.BlobProto(num=1, channels=1, height=2, width=3, data=range(6)).SerializeToString()


def modern(blob, number=7, rest=b""):
    return field(100, field(1, b"fc") + rest + field(number, blob))


FOREIGN = {
    "V1": field(2, field(4, b"fc") + number_field(5, 14) + field(6, LEGACY)),
    "V0": field(2, field(1, field(1, b"fc") + field(50, LEGACY))),
    "dist_blobs": modern(PLAIN, number=2001),
    "clashing numbers": modern(
        PLAIN, rest=field(147, b"\xff\xff") + number_field(145, 1) + field(10000, b"\xff")
    ),
    "raw double": modern(SHAPE + number_field(10, 0) + field(12, VALUES.astype("f8").tobytes())),
    "raw float": modern(SHAPE + number_field(10, 1) + field(12, VALUES.tobytes())),
    "raw half": modern(SHAPE + number_field(10, 2) + field(12, VALUES.astype("f2").tobytes())),
    "double wins": modern(SHAPE + field(5, bytes(24)) + field(8, VALUES.astype("f8").tobytes())),
    "unpacked": modern(SHAPE + b"".join(b"\x2d" + value.tobytes() for value in VALUES.ravel())),
    "two runs": modern(SHAPE + field(5, VALUES[0].tobytes()) + field(5, VALUES[1].tobytes())),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_old_and_foreign_files(tmp_path, kind):
    (tmp_path / "w").write_bytes(FOREIGN[kind])
    (blob,) = read_weights(tmp_path / "w")["fc"]
    assert blob.fits((2, 3)) and not blob.fits((3, 2)) and not blob.fits((6,))
    assert blob.fits((1, 2, 3)) == (kind in ("V0", "V1"))
    np.testing.assert_array_equal(blob.read(range(1, 2), (2, 3)), VALUES[1:])


def test_a_mean_file_has_the_old_shape_fields(tmp_path):
    mean = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    write_blob(tmp_path / "mean", mean)
    blob = pb.BlobProto.FromString((tmp_path / "mean").read_bytes())
    assert (blob.num, blob.channels, blob.height, blob.width) == mean.shape
    np.testing.assert_array_equal(read_blob(tmp_path / "mean"), mean, strict=True)


@pytest.mark.parametrize(
    "content, reason",
    [
        (b"", "empty"),
        (modern(PLAIN)[:-3], "cut short"),
        (modern(SHAPE + field(5, bytes(8))), r"layer 'fc'.*\(2, 3\) holds 2 values"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x08\x08\x12\x07caffepy\x3a\x02\x0a\x00", "an ONNX model"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b'name: "net"\nlayer {\n}\n', "prototxt"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5 says"),
        (b"\x08\x01" * 300_000, "limit of 200,000 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_files_are_explained(tmp_path, content, reason):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(UserError, match=f"w: not a readable caffemodel: .*{reason}"):
        read_weights(tmp_path / "w")


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 1, 1, 4, 10_000])] = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(1), b"\xff" * 9 + b"\x01", data[:20]]
        )
    return data


def test_mutated_files_give_values_or_a_clear_error(tmp_path):
    state = pb.SolverState(iter=3, learned_net="w", history=[pb.BlobProto.FromString(PLAIN)] * 2)
    companion = pb.BlobProto(shape={"dim": [2, 3]}, companion={"data_file": "c.npy"}).SerializeToString()
    np.save(tmp_path / "c.npy", VALUES)

    def weights(path):
        return [blob.read() for layer in read_weights(path).values() for blob in layer]

    cases = [(data, weights) for data in [*FOREIGN.values(), modern(companion)]]
    cases += [
        (LEGACY, read_blob),
        (state.SerializeToString(), lambda path: [blob.read() for blob in read_state(path).history]),
    ]
    rng, outcomes = random.Random(0), set()
    for number in range(3000):
        data, read = rng.choice(cases)
        path = tmp_path / str(number)
        path.write_bytes(mutated(data, rng))
        try:
            read(path)
            outcomes.add("read")
        except UserError as error:
            assert str(error).startswith(str(tmp_path))
            outcomes.add("refused")
        path.unlink()
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("script_opens_first", [True, False])
def test_a_script_may_have_the_same_hdf5_file_open(tmp_path, script_opens_first):
    path = tmp_path / "weights.h5"
    with h5py.File(path, "w") as file:
        file["data/fc/0"] = np.float32([[3, 4]])
    early = None if script_opens_first else read_weights(path)
    with h5py.File(path) as file:
        assert (
            (early or read_weights(path))["fc"][0].read().tolist()
            == file["data/fc/0"][:].tolist()
            == [[3, 4]]
        )
