"""Remote shards, from a server that each test starts on this machine."""

import base64
import logging
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import urllib3.util.retry

from caffepy.data.sources.paths import expand
from caffepy.data.store import download
from caffepy.errors import UserError
from caffepy.urls import without_secrets
from tests.support import cli
from tests.support.data import encoded, random_images, read_all, write_dataset

IMAGES = random_images(6, (200, 200, 3))


class Handler(BaseHTTPRequestHandler):
    """Serves the working folder, after acting out the failures in `server.troubles`."""

    def do_GET(self):
        self.server.requests.append(self)
        trouble = self.server.troubles.pop(0) if self.server.troubles else None
        if trouble == "hang up":
            return
        content = (
            trouble if isinstance(trouble, bytes) else Path(self.path[1:].partition("?")[0]).read_bytes()
        )
        tag = f'"{hash(content)}"'
        asked = re.fullmatch(r"bytes=(\d+)-\d*", self.headers["Range"] or "")
        resumes = asked and self.headers.get("If-Range", tag) == tag
        content = content[int(asked[1]) :] if resumes else content
        self.send_response(trouble if isinstance(trouble, int) else 206 if resumes else 200)
        self.send_header("ETag", tag)
        if trouble == 429:
            self.send_header("Retry-After", "12")
        if trouble != "cut unannounced":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET" and not isinstance(trouble, int):
            self.wfile.write(content[: 1 << 16] if trouble in ("cut", "cut unannounced") else content)
        if trouble == "cut" and Path("next").exists():
            os.replace("next", self.path[1:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("s", map(encoded, IMAGES), range(6), "webdataset", shard_size=3)
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NETRC", "netrc")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.troubles = [], []
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.source = f"{server.address}/s/s-{{000000..000001}}.tar?scope=read,list&token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def assert_reads(source, images=IMAGES):
    np.testing.assert_array_equal(read_all(source)["image"], images)


def test_shards_are_downloaded_once_in_spite_of_failures(server, caplog):
    caplog.set_level(logging.INFO)
    server.troubles = [503, "hang up", "cut", "cut unannounced"]
    assert_reads(server.source)
    assert_reads(server.source)
    assert len(server.requests) == 2 + 4
    assert all(request.path.endswith("?scope=read,list&token=secret") for request in server.requests)
    assert "secret" not in caplog.text


def test_a_broken_download_goes_on_from_where_it_was(server):
    server.troubles = ["cut"] * 20
    assert_reads(f"{server.address}/s/s-000000.tar", IMAGES[:3])
    assert [request.headers["Range"] for request in server.requests[1:]] == [
        f"bytes={piece << 16}-" for piece in range(1, 6)
    ]


def test_a_shard_that_changes_between_connections_is_not_spliced(server):
    os.rename("s/s-000001.tar", "next")
    server.troubles = ["cut"]
    assert_reads(f"{server.address}/s/s-000000.tar", IMAGES[3:])


def test_the_server_says_how_long_to_wait(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(urllib3.util.retry.time, "sleep", pauses.append)
    server.troubles = [429]
    assert_reads(server.source)
    assert pauses == [12]


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (404, "404 Not Found; check the URL"),
        (500, "in 5 attempts"),
        ("hang up", "in 5 attempts"),
        (401, "netrc, a token in CAFFEPY_TOKENS"),
        (b"<!DOCTYPE html>Down for maintenance", "error page"),
        (b"", "error page"),
        (b"\x1f\x8b\x08\0\0", "damaged"),
    ],
)
def test_a_lasting_failure_is_named_and_leaves_no_copy(server, capsys, trouble, message):
    server.troubles = [trouble] * 10
    with pytest.raises(UserError, match=rf"s-000000\.tar: .*{message}") as refusal:
        read_all(server.source)
    assert "secret" not in capsys.readouterr().err + str(refusal.value)
    server.troubles = []
    assert_reads(server.source)


@pytest.mark.parametrize("backend", ["mxrecord", "recordio", "hdf5"])
def test_other_formats_of_one_file(server, backend):
    contents = IMAGES if backend == "hdf5" else map(encoded, IMAGES)
    assert_reads(f"{server.address}/{write_dataset('one', contents, range(6), backend)}")


@pytest.mark.parametrize(
    ("tokens", "netrc", "login", "sent"),
    [
        ("other=no 127.0.0.1=se=cret", "", "", "Bearer se=cret"),
        ("other=no", "", "", None),
        ("", "machine 127.0.0.1 login me password secret", "", b"me:secret"),
        ("", "", "me:se,cret@", b"me:se,cret"),
    ],
)
def test_credentials(server, monkeypatch, tokens, netrc, login, sent):
    monkeypatch.setenv("CAFFEPY_TOKENS", tokens)
    Path("netrc").write_text(netrc)
    assert_reads(server.source.replace("//", f"//{login}"))
    expected = f"Basic {base64.b64encode(sent).decode()}" if isinstance(sent, bytes) else sent
    assert {request.headers["Authorization"] for request in server.requests} == {expected}


def test_no_secret_reaches_the_log_or_a_file(server, tmp_path_factory):
    source = server.source.replace("//", "//me:secret@")
    net = tmp_path_factory.mktemp("given") / "net.prototxt"
    net.write_text(f"""
        layer {{ name: "in" type: "Data" top: "data" top: "label"
                data_param {{ source: "{source}" batch_size: 2 new_height: 2 new_width: 2 cache {{}} }} }}
        layer {{ name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param {{ num_output: 6 }} }}
        layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" }}""")
    Path("solver").write_text(f"""net: "{net}" base_lr: 0 lr_policy: "fixed" max_iter: 1 display: 1
        solver_mode: CPU snapshot_prefix: "run" metrics_file: "metrics.jsonl" """)
    results = [
        cli.run("train", "--solver", "solver"),
        cli.run("dry-run", "--solver", "solver", "--json"),
        cli.run("draw", net, "net.svg"),
    ]
    assert all("secret" not in result.stdout + result.stderr for result in results)
    assert b"s-{000000..000001}.tar" in Path("run_iter_1.caffemodel").read_bytes()
    written = [*Path().rglob("*"), *Path(os.environ["CAFFEPY_STORE"]).parent.rglob("*")]
    assert [path for path in written if path.is_file() and b"secret" in path.read_bytes()] == []


def test_a_bad_record_is_named_without_the_signature(server):
    shard = Path("s/s-000001.tar")
    shard.write_bytes(shard.read_bytes().replace(b"\x89PNG", b"junk"))
    log = cli.run("compute_image_mean", server.source, "mean.binaryproto", status=1).stderr
    assert "s-000001.tar, key" in log
    assert "secret" not in log


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see https://me:p@ss/w@host/a.tar: it", "see https://host/a.tar: it"),
        ("http://host:80/a@b/my shard.tar?sig=x,y.", "http://host:80/a@b/my shard.tar."),
        ("is it me@host? no", "is it me@host? no"),
    ],
)
def test_what_is_shown_of_a_url(text, shown):
    assert without_secrets(text) == shown


def test_lists_of_urls():
    urls = ["http://me:a,b@host/a.tar?x=1,2", "https://[::1]:8/b.tar", "s3://bucket/c.tar"]
    for separator in (",", ", ", "::", "\n"):
        assert expand(separator.join(urls)) == urls
    assert expand("http://host/{a,b}.tar?x=1,2") == ["http://host/a.tar?x=1,2", "http://host/b.tar?x=1,2"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pipe:touch ran secret", "pipe: is never run"),
        ("ssh://me:secret@host/a.tar", "use a path or http, https, s3"),
        ("s3://me:secret@bucket/a.tar", "credentials in the environment"),
    ],
)
def test_sources_that_are_not_read(source, message):
    with pytest.raises(UserError, match=message) as refusal:
        read_all(source)
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
def test_an_object_store(server, monkeypatch):
    pytest.importorskip("s3fs").S3FileSystem.clear_instance_cache()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": server.address,
        "ACCESS_KEY_ID": "made-up",
        "SECRET_ACCESS_KEY": "made-up too",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": "absent",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    os.rename("s", "bucket")
    assert_reads("s3://bucket/s-{000000..000001}.tar")
    assert all("Credential=made-up/" in request.headers["Authorization"] for request in server.requests)
    Path("bucket/private.tar").touch()
    server.troubles = [403] * 10
    with pytest.raises(UserError, match=r"private\.tar: .*credentials"):
        read_all("s3://bucket/private.tar")
