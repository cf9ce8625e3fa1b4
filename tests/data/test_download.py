import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from caffepy.data.store import download
from caffepy.errors import UserError
from tests.support import cli
from tests.support.data import encoded, random_images, read_all, write_dataset

IMAGES = random_images(6)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves two shards, after acting out the failures in `server.troubles`."""
    folder = write_dataset(tmp_path / "s", map(encoded, IMAGES), range(6), "webdataset", shard_size=3)
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            trouble = server.troubles.pop(0) if server.troubles else None
            if isinstance(trouble, int):
                return self.send_error(trouble)
            content = Path(folder + self.path.partition("?")[0]).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:1000] if trouble == "cut" else content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.troubles = 0, []
        server.source = f"http://127.0.0.1:{server.server_port}/s-{{000000..000001}}.tar?token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_shards_are_downloaded_once_in_spite_of_failures(server):
    server.troubles = [503, "cut", 429]
    for _ in range(2):
        np.testing.assert_array_equal(read_all(server.source)["image"], IMAGES)
    assert server.requests == 2 + 3


@pytest.mark.parametrize(
    ("status", "message"), [(404, "404 Not Found; check the URL"), (500, "in 5 attempts")]
)
def test_a_lasting_failure_is_named_and_leaves_no_copy(server, capsys, status, message):
    server.troubles = [status] * 10
    with pytest.raises(UserError, match=rf"s-000000\.tar: .*{message}"):
        read_all(server.source)
    assert "secret" not in capsys.readouterr().err
    server.troubles = []
    np.testing.assert_array_equal(read_all(server.source)["image"], IMAGES)


def test_a_bad_record_is_named_without_the_signature(server, tmp_path):
    shard = tmp_path / "s" / "s-000001.tar"
    shard.write_bytes(shard.read_bytes().replace(b"\x89PNG", b"junk"))
    log = cli.run("compute_image_mean", server.source, tmp_path / "mean.binaryproto", status=1).stderr
    assert "s-000001.tar, key" in log
    assert "secret" not in log
