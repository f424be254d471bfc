"""A small data set in the Planetoid format, and a server on this machine that offers it."""

import collections
import hashlib
import http.server
import io
import pickle
import struct
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from scipy.sparse import csr_matrix

from minidgl.data import citation_graph, fetching, knowledge_graph, rdf
from minidgl.data.fetching import checksums


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its `str`."""

    def save_bytes(self, data):
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}


def old_pickle(value):
    file = io.BytesIO()
    Python2Pickler(file, protocol=2).dump(value)
    return file.getvalue().replace(b"numpy._core", b"numpy.core").replace(b"._csr\n", b".csr\n")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Seven nodes with Citeseer's quirks: repeats, a self-loop, a gap in unsorted test ids."""
    neighbours = {0: [1, 1, 4], 1: [0, 2], 2: [1, 2], 3: [], 4: [0], 5: [6], 6: [5]}
    parts = {
        "allx": csr_matrix(np.float32([[1, 0, 0], [1, 1, 0], [0, 1, 3], [0, 0, 2]])),
        "ally": np.int32([[1, 0], [0, 1], [0, 1], [1, 0]]),
        "tx": csr_matrix(np.float32([[3, 1, 0], [0, 5, 0]])),
        "ty": np.int32([[0, 1], [1, 0]]),
        "y": np.int32([[1, 0], [0, 1]]),
        "graph": collections.defaultdict(list, neighbours),
    }
    files = {f"ind.toy.{part}": old_pickle(value) for part, value in parts.items()}
    files["ind.toy.test.index"] = b"6\n4\n"
    for name, content in files.items():
        monkeypatch.setitem(checksums(), name, hashlib.sha256(content).hexdigest())
    counts = citation_graph.Counts(nodes=7, edges=9, features=3, classes=2, train=2, val=1, test=2)
    monkeypatch.setitem(citation_graph.COUNTS, "toy", counts)
    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")

    def install(root=tmp_path / "cache"):
        (root / "planetoid").mkdir(parents=True)
        for name, content in files.items():
            (root / "planetoid" / name).write_bytes(content)
        return root / "planetoid"

    def trust(folder):
        """Take the files that are there for the published ones."""
        for path in folder.iterdir():
            checksum = hashlib.sha256(path.read_bytes()).hexdigest()
            monkeypatch.setitem(checksums(), path.name, checksum)

    return SimpleNamespace(
        load=partial(citation_graph.CitationGraphDataset, "toy"),
        files=files,
        cache=tmp_path / "cache" / "planetoid",
        install=install,
        trust=trust,
        pickle=old_pickle,
    )


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for the real host in every test here. It breaks off the files named in `cut`.

    Its next answers are the statuses in `errors`.
    """
    state = SimpleNamespace(files={}, cut=set(), requests=[], errors=[])
    monkeypatch.setattr(fetching, "PAUSE", 0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            state.requests.append(name)
            if state.errors:
                return self.send_error(state.errors.pop())
            if name not in state.files:
                return self.send_error(404)
            content = state.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if name in state.cut else content)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.005,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        for module in citation_graph, knowledge_graph, rdf:
            monkeypatch.setattr(module, "URL", state.url)
        monkeypatch.setenv("DGL_REPO", state.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        httpd.shutdown()
