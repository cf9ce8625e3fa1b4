"""Serves a folder on this machine, and notes what is asked of it."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    """A path is /<reader>/<file>, so that readers can be told apart."""

    def do_GET(self):
        reader, name = self.path.partition("?")[0][1:].split("/", 1)
        start = re.fullmatch(r"bytes=0-(\d+)", self.headers["Range"] or "")
        (self.server.starts if start else self.server.wholes).append((reader, name))
        path = self.server.folder / name
        status = self.server.answer(name) or (200 if path.exists() else 404)
        content = path.read_bytes() if status == 200 else b""
        if start and status == 200:
            status, content = 206, content[: int(start[1]) + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def answer(self, name):
        """A test may put a function here that waits, or that gives a status."""

    def fetched(self, reader="any"):
        """The numbers of the shards that were asked for whole."""
        names = (name for by, name in self.wholes if by == reader and not name.endswith(".json"))
        return [int(re.findall(r"\d{6}", name)[0]) for name in names]


@contextmanager
def serving(folder):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.starts, server.wholes = Path(folder).resolve(), [], []
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.index = f"{server.address}/any/index.json"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
