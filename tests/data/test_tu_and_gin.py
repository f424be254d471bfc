"""TUDataset and GINDataset."""

import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from minidgl import DGLError
from minidgl.data import gindt
from minidgl.data.gindt import GINDataset
from minidgl.data.tu import TUDataset

REAL = Path(os.environ.get("MINIDGL_DATA", "absent"))
TU = {
    "A": "2, 1\n1, 2\n4, 5\n3, 5\n5, 3\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "graph_labels": "5\n-1\n",
    "node_labels": "3\n4\n3\n7\n3\n",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n3.5, 4\n4.5, 5\n",
    "edge_labels": "1\n1\n2\n3\n3\n2\n",
    "edge_attributes": "0.1\n0.2\n0.3\n0.4\n0.5\n0.6\n",
}
GIN = "2\n3 7\n2 2 2 1\n0 1 0\n1 1 0\n2 -1\n0 1 1\n0 1 0\n"


@pytest.fixture(autouse=True)
def offline(server, monkeypatch, tmp_path):
    monkeypatch.setattr(TUDataset, "_url", server.url + "/{}.zip")
    monkeypatch.setattr(gindt, "URL", server.url + "/dataset.zip")
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "downloads"))


@pytest.fixture
def dgl(dgl, monkeypatch):
    """DGL's TUDataset takes `int(max(column))`, which today's NumPy refuses."""
    monkeypatch.setattr(dgl.data.tu, "max", np.max, raising=False)
    return dgl


def write_tu(root, **changes):
    (root / "TOY").mkdir(exist_ok=True, parents=True)
    for part, text in (TU | changes).items():
        if text is not None:
            (root / "TOY" / f"TOY_{part}.txt").write_bytes(text.encode())
    return root


def write_gin(root, text=GIN):
    (root / "TOY").mkdir(exist_ok=True, parents=True)
    (root / "TOY" / "TOY.txt").write_bytes(text.encode())
    return root


def theirs(base, folder, inside, raw_dir, *args):
    """DGL's data set, whose download is a copy of `folder`."""

    class Local(base):
        def download(self):
            shutil.copytree(folder, Path(self.raw_path, inside), copy_function=shutil.copyfile)
            Path(self.raw_path, inside).chmod(0o755)

    return Local(folder.name, *args, raw_dir=str(raw_dir))


def assert_same(ours, other):
    assert len(ours) == len(other) and ours.num_classes == other.num_classes
    for (g, y), (h, z) in zip(ours, other):
        assert g.num_nodes() == h.num_nodes()
        found, expected = ((k.edges(), dict(k.ndata), dict(k.edata)) for k in (g, h))
        torch.testing.assert_close((found, y), (expected, z), rtol=0, atol=0)


def real(path):
    if not (REAL / path).exists():
        pytest.skip(f"needs {path} in the folder that MINIDGL_DATA names")
    return REAL / path


@pytest.mark.parametrize("changes", [{}, {"graph_labels": None, "graph_attributes": "1\n2\n"}])
def test_tu_agrees_with_dgl(dgl, tmp_path, changes):
    ours = TUDataset("TOY", write_tu(tmp_path, **changes))
    other = theirs(dgl.data.TUDataset, tmp_path / "TOY", "TOY", tmp_path / "dgl")
    assert_same(ours, other)
    assert ours.max_num_node == other.max_num_node
    assert torch.equal(ours.graph_labels, other.graph_labels)


def test_tu_mutag_agrees_with_dgl(dgl, tmp_path):
    other = theirs(dgl.data.TUDataset, real("tu/MUTAG"), "MUTAG", tmp_path)
    assert_same(TUDataset("MUTAG"), other)
    assert not (tmp_path / "downloads").exists()


def test_tu_keeps_first_and_last_nodes_without_edges(tmp_path):
    write_tu(tmp_path, A="2, 2\n3, 4\n", edge_labels=None, edge_attributes=None)
    found = [(g.num_nodes(), *map(int, g.edges())) for g, _ in TUDataset("TOY", tmp_path)]
    assert found == [(2, 1, 1), (3, 0, 1)]


def test_tu_nodes_of_a_graph_need_not_be_consecutive(tmp_path):
    changes = {"A": "5, 1\n2, 4\n", "graph_indicator": "2\n1\n2\n1\n2\n"}
    write_tu(tmp_path, **changes, edge_labels="8\n9\n", edge_attributes=None)
    (first, _), (second, _) = TUDataset("TOY", tmp_path)
    assert [*map(int, first.edges()), *map(int, second.edges())] == [0, 1, 2, 0]
    assert first.ndata["node_attr"][:, 1].tolist() == [2, 4] and first.edata["edge_labels"] == 1


def test_windows_files(tmp_path):
    def messy(text):
        return "\ufeff" + text.replace("\n", "\r\n\r\n")

    write_tu(tmp_path / "a", **{part: messy(text) for part, text in TU.items()})
    assert_same(TUDataset("TOY", tmp_path / "a"), TUDataset("TOY", write_tu(tmp_path / "b")))
    clean = GINDataset("TOY", True, raw_dir=write_gin(tmp_path / "c"))
    assert_same(GINDataset("TOY", True, raw_dir=write_gin(tmp_path / "d", messy(GIN))), clean)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"A": "1, 2\n1, 3\n"}, "Edge 2 of .*TOY_A.txt.*joins two graphs"),
        ({"A": "1, 6\n"}, "not among 5 nodes"),
        ({"A": "1, 2.5\n"}, "holds 2.5"),
        ({"A": "1, 2\n#DIV/0!, 1\n"}, "could not convert string '#DIV/0!'"),
        ({"A": "1, 2, 3\n"}, "3 numbers a line"),
        ({"A": "1; 2\n"}, "TOY_A.txt as UTF-8 rows of numbers between ','"),
        ({"node_labels": "1\n"}, "1 rows for 5 nodes"),
        ({"graph_labels": None}, "TOY_graph_labels.txt"),
        ({"graph_indicator": "1\n1\n2\n2\n99999999999\n"}, "but 2 graphs have a label"),
    ],
)
def test_tu_errors(tmp_path, changes, message):
    with pytest.raises(DGLError, match=message):
        TUDataset("TOY", write_tu(tmp_path, **changes))


@pytest.mark.parametrize("options", [(False, False), (True, False), (False, True), (True, True)])
def test_gin_agrees_with_dgl(dgl, tmp_path, options):
    ours = GINDataset("TOY", *options, write_gin(tmp_path))
    other = theirs(dgl.data.GINDataset, tmp_path / "TOY", "dataset/TOY", tmp_path / "dgl", *options)
    assert_same(ours, other)
    names = "N n m gclasses nclasses eclasses dim_nfeats glabel_dict nlabel_dict hash"
    for name in names.split():
        assert getattr(ours, name) == getattr(other, name)


@pytest.mark.slow
@pytest.mark.parametrize("name, options", [("MUTAG", (True, False)), ("PROTEINS", (False, True))])
def test_real_gin_agrees_with_dgl(dgl, tmp_path, name, options):
    other = theirs(dgl.data.GINDataset, real(f"gin/{name}"), f"dataset/{name}", tmp_path, *options)
    assert_same(GINDataset(name, *options), other)


def test_gin_reads_attributes(tmp_path):
    write_gin(tmp_path, "2\n0 1\n2 0\n4 1 1 0.5 1\n4 0 -2 3\n")
    dataset = GINDataset("TOY", False, raw_dir=tmp_path)
    assert dataset[0][0].num_nodes() == 0 and dataset.dim_nfeats == 2
    assert dataset[1][0].ndata["attr"].tolist() == [[0.5, 1], [-2, 3]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "number of graphs: the file ends"),
        ("3" + GIN[1:], "3 as its number of graphs, but has 2"),
        (GIN[:-6], "Line 7 .* the file ends"),
        (GIN.replace("2 2 2 1", "2 2 3 1"), "Line 3 .* neighbours below 3.*'2 2 3 1'"),
        (GIN.replace("1 1 0", "1 2 0"), "Line 5 .* that many neighbours"),
        (GIN.replace("1 1 0", "1 -1 0"), "Line 5 .* that many neighbours"),
        (GIN.replace("1 1 0", "1 1 0 0.5"), "Line 5 .* another number of attributes"),
        (GIN.replace("2 -1", "2 -1 0"), "Line 6 .* number of nodes and its class"),
        (GIN.replace("3 7", "-3 7"), "Line 2 .* number of nodes and its class"),
        (GIN.replace("3 7", "3 seven"), "'seven'"),
    ],
)
def test_gin_errors(tmp_path, text, message):
    with pytest.raises(DGLError, match=message):
        GINDataset("TOY", False, raw_dir=write_gin(tmp_path, text))


def test_transform_and_pickle(tmp_path):
    dataset = GINDataset("TOY", False, raw_dir=write_gin(tmp_path))
    assert_same(pickle.loads(pickle.dumps(dataset)), dataset)
    looped = GINDataset("TOY", False, raw_dir=tmp_path, transform=lambda g: g.add_self_loop())
    assert [looped[torch.tensor(0)][0].num_edges() for _ in range(2)] == [7, 7]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def test_downloads_once(server):
    server.files["TOY.zip"] = zipped({f"TOY/TOY_{part}.txt": text for part, text in TU.items()})
    server.files["dataset.zip"] = zipped({f"dataset/{n}/{n}.txt": GIN for n in ("A", "B")})
    for name in "AB":
        assert len(TUDataset("TOY")) == len(GINDataset(name, False)) == 2
    assert server.requests == ["TOY.zip", "dataset.zip"]


def test_a_missing_data_set_says_where_to_put_it(tmp_path):
    with pytest.raises(DGLError, match=r"(?s)NONE_A.txt.*MINIDGL_DATA/tu/NONE.*404"):
        TUDataset("NONE", tmp_path)
