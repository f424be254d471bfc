"""Data sets whose loaders get the same made-up files as DGL's. Neither can download."""

import gzip
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from minidgl import DGLError, data
from minidgl.data.utils import _get_dgl_url

BENCHMARKS = "CoraFull CoauthorCS CoauthorPhysics AmazonCoBuyComputer AmazonCoBuyPhoto"


@pytest.fixture
def theirs(dgl, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("DGL's loader tried to download.")

    for module in dgl.data.dgl_dataset, dgl.data.knowledge_graph:
        monkeypatch.setattr(module, "download", refuse)
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path))
    return dgl.data


@pytest.fixture
def folder(tmp_path):
    def folder(name, file):
        """Where DGL unpacks the data set."""
        path = Path(data.DGLDataset(name, _get_dgl_url(f"dataset/{file}"), tmp_path).raw_path)
        path.mkdir()
        return path

    return folder


def real(name):
    if not Path(os.environ.get("MINIDGL_DATA", ""), name).is_dir():
        pytest.skip(f"needs {name}/ in the folder that MINIDGL_DATA names")
    return Path(os.environ["MINIDGL_DATA"], name)


def plain(item, sort):
    g, *rest = item if isinstance(item, tuple) else [item]
    edata = {k: x for k, x in g.edata.items() if k != "__orig__"}  # left by DGL's renumbering
    src, dst = g.edges()
    if sort:  # DGL sorts the edges by destination, and leaves ties in any order
        src = (dst * g.num_nodes() + src).sort().values
    return [g.num_nodes(), src, dst, dict(g.ndata), edata, *rest]


def assert_same(a, b, sort=False):
    assert len(a) == len(b)
    for i in range(len(a)):
        torch.testing.assert_close(plain(a[i], sort), plain(b[i], sort), rtol=0, atol=0)


def matrix(rows=30, columns=30):
    dense = np.random.default_rng(0).random((rows, columns))
    dense[-1, 0] = 1  # DGL loses a last node that has no edge
    return sparse.csr_matrix(dense * (dense > 0.9))


def write_reddit(path, name="reddit", label=3):
    sparse.save_npz(path / f"{name}_graph.npz", (matrix() + matrix().T).tocoo())
    arrays = {"feature": matrix(30, 4).toarray(), "node_types": np.arange(30) % 3 + 1}
    np.savez(path / "reddit_data.npz", label=np.arange(30, dtype="i4") % label, **arrays)


@pytest.mark.parametrize("name", ["reddit", "reddit_self_loop"])
def test_reddit(theirs, folder, tmp_path, name):
    write_reddit(path := folder(name, f"{name}.zip"), name)
    expected = theirs.RedditDataset("loop" in name, str(tmp_path))
    for _ in "made", "cached":
        assert_same(data.RedditDataset("loop" in name, tmp_path), expected, sort=True)
    write_reddit(path, name, label=5)
    assert data.RedditDataset("loop" in name, tmp_path)[0].ndata["label"].max() == 4


def test_an_archive_is_downloaded_once_and_damage_is_named(server, tmp_path):
    write_reddit(tmp_path)
    with zipfile.ZipFile(tmp_path / "r.zip", "w") as archive:
        for path in tmp_path.glob("*.npz"):
            archive.write(path, path.name)
    with pytest.raises(DGLError, match=r"Found no data set 'reddit'(?s:.*)404"):
        data.RedditDataset(raw_dir=tmp_path / "d")
    server.files["dataset/reddit.zip"] = (tmp_path / "r.zip").read_bytes()
    for _ in range(2):
        dataset = data.RedditDataset(raw_dir=tmp_path / "d")
        assert dataset[0].num_nodes() == 30 and len(server.requests) == 2
    Path(dataset.raw_path, "reddit_data.npz").write_bytes(b"PK")
    with pytest.raises(DGLError, match="is not the published file"):
        data.RedditDataset(raw_dir=tmp_path / "d")


@pytest.mark.parametrize("name", BENCHMARKS.split())
def test_gnn_benchmarks(theirs, folder, tmp_path, name):
    ours = getattr(data, f"{name}Dataset")
    arrays = {"labels": np.arange(30) % 4, "idx_to_node": np.array({0: "a"})}
    for key, x in ("adj", matrix()), ("attr", matrix(30, 5)):
        arrays |= {f"{key}_{p}": getattr(x, p) for p in ("data", "indices", "indptr", "shape")}
    if "Photo" in name:
        arrays["attr_matrix"] = arrays.pop("attr_data")[:1] * np.eye(30, 2)
    np.savez(folder(ours.name, f"{ours.name}.zip") / ours.name, **arrays)
    expected = getattr(theirs, f"{name}Dataset")(str(tmp_path))
    assert_same(ours(tmp_path), expected, sort=True)
    assert ours.num_classes == expected.num_classes


@pytest.mark.parametrize("mode, first", [("train", 1), ("valid", 21), ("test", 23)])
@pytest.mark.parametrize("kind", ["PPIDataset", "LegacyPPIDataset"])
def test_ppi(theirs, folder, tmp_path, mode, first, kind):
    path, rng = folder("ppi", "ppi.zip"), np.random.default_rng(0)
    ends = rng.integers(5, size=(200, 2)) + 5 * rng.integers(20, size=(200, 1))
    links = [{"source": u, "target": v} for u, v in ends.tolist()]
    graph = {"directed": mode == "test", "multigraph": False, "graph": {}, "links": links}
    graph |= {"nodes": [{"id": i} for i in range(100)], "edges": links}  # networkx's newer name
    (path / f"{mode}_graph.json").write_text(json.dumps(graph))
    arrays = {"feats": rng.random((100, 3)), "labels": rng.integers(2, size=(100, 4))}
    for name, x in (arrays | {"graph_id": first + np.arange(100) // 5}).items():
        np.save(path / f"{mode}_{name}.npy", x)
    assert_same(getattr(data.ppi, kind)(mode, tmp_path), getattr(theirs, kind)(mode, str(tmp_path)))


@pytest.mark.parametrize("reverse", [True, False])
def test_fb15k237_keeps_dgls_numbers(theirs, folder, tmp_path, reverse):
    path, rng = folder("FB15k-237", "FB15k-237.tgz"), np.random.default_rng(0)
    for name, count in ("entities", 12), ("relations", 5):
        lines = [f"{i}\t/{name[0]}/{count - 1 - i}\n" for i in rng.permutation(count)]
        (path / f"{name}.dict").write_text("".join(lines))
    for name in "train", "valid", "test":
        np.savetxt(
            path / f"{name}.txt", rng.integers([11, 5, 11], size=(20, 3)), "/e/%d\t/r/%d\t/e/%d"
        )
    ours, expected = (lib.FB15k237Dataset(reverse, str(tmp_path)) for lib in (data, theirs))
    assert_same(ours, expected)
    assert (ours.num_nodes, ours.num_rels) == (12, 5) and (ours.valid == expected._valid).all()


@pytest.mark.slow
def test_the_real_fb15k237(tmp_path):
    real("fb15k-237")
    dataset = data.knowledge_graph.FB15k237Dataset(raw_dir=tmp_path)
    g, (head, relation, tail) = dataset[0], dataset.train[0]
    assert (g.num_nodes(), g.edata["train_mask"].sum(), g.edata["etype"].max()) == (
        14541,
        544230,
        473,
    )
    names = dataset.entities[head], dataset.relations[relation], dataset.entities[tail]
    assert names == ("/m/027rn", "/location/country/form_of_government", "/m/06cx9")


def test_aifb_as_in_the_paper():
    real("aifb")
    dataset = data.AIFBFullDataset()
    g = dataset[0]
    assert (g.num_nodes(), g.num_edges(), len(g.edata["etype"].unique())) == (8285, 58086, 90)
    train, test, label = (g.ndata[name] for name in ("train_mask", "test_mask", "label"))
    assert (train.sum(), test.sum()) == (140, 36) and torch.equal(train ^ test, label >= 0)
    assert label.unique().tolist() == [-1, 0, 1, 2, 3]
    assert not [name for name in dataset.relations if "affiliation" in name or "employs" in name]


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [True, False])
def test_aifb_as_in_dgl(theirs, folder, tmp_path, reverse):
    pytest.importorskip("rdflib")
    path = folder("aifb-hetero", "rdf/aifb-hetero.zip")
    for file in real("aifb").iterdir():
        unpack = gzip.decompress if file.suffix == ".gz" else bytes
        (path / file.name.removesuffix(".gz")).write_bytes(unpack(file.read_bytes()))
    a, b = (lib.AIFBDataset(10**6, reverse, str(tmp_path))[0] for lib in (data, theirs))
    assert (a.ntypes, a.canonical_etypes) == (b.ntypes, b.canonical_etypes)
    for etype in a.canonical_etypes:
        torch.testing.assert_close(a.edges(etype=etype), b.edges(etype=etype))
    for ntype in a.ntypes:
        torch.testing.assert_close(dict(a.nodes[ntype].data), dict(b.nodes[ntype].data))


@pytest.mark.parametrize("arguments", [(21, 10, 20), (3, 6, 9), (40, 6, 35, 7)])
def test_minigc(theirs, arguments):
    assert_same(data.MiniGCDataset(*arguments), theirs.MiniGCDataset(*arguments, save_graph=False))


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize(
    "parts", ["", "node_labels", "node_labels node_attributes", "graph_attributes"]
)
def test_legacy_tu(theirs, tmp_path, parts, limit):
    files = {"A": "2, 1\n1, 2\n5, 3\n3, 4\n", "graph_indicator": "1\n1\n2\n2\n2\n"}
    optional = {"node_labels": "3\n1\n1\n4\n3\n", "node_attributes": "0.5\n1\n2\n3\n4\n"}
    optional |= {"graph_attributes": "0.5\n2\n"}
    files |= {} if "graph" in parts else {"graph_labels": "1\n-1\n"}
    path = Path(data.DGLDataset("T", data.TUDataset._url.format("T"), tmp_path).raw_path, "T")
    path.mkdir(parents=True)
    for part, text in (files | {part: optional[part] for part in parts.split()}).items():
        (path / f"T_{part}.txt").write_text(text)
    ours, expected = (
        lib.LegacyTUDataset("T", False, 3, limit, str(tmp_path)) for lib in (data, theirs)
    )
    assert_same(ours, expected)
    assert (ours.statistics(), ours.data_mode) == (expected.statistics(), expected.data_mode)


def test_bad_arguments():
    for call, message in [
        (lambda: data.PPIDataset("val"), "'valid'"),
        (lambda: data.CitationGraphDataset("kora"), "'cora'"),
        (lambda: data.MiniGCDataset(8, 9, 9), "min_num_v is 9"),
        (lambda: data.MiniGCDataset(8, 4, 5), "raise min_num_v"),
        (lambda: data.knowledge_graph.load_data("wn18"), "FB15k-237"),
    ]:
        with pytest.raises(DGLError, match=message):
            call()
