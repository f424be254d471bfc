import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix

from minidgl import DGLError, data

REAL = {"cora": data.CoraGraphDataset, "citeseer": data.CiteseerGraphDataset}


def real_file(name):
    path = Path(os.environ.get("MINIDGL_DATA", ""), "planetoid", name)
    if not path.is_file():
        pytest.skip(f"needs planetoid/{name} in MINIDGL_DATA")
    return path


def pairs(g):
    return list(zip(*(ids.tolist() for ids in g.edges())))


def test_rows_land_on_their_nodes(toy):
    toy.install()
    g = toy.load()[0]
    feat = [[4, 0, 0], [2, 2, 0], [0, 1, 3], [0, 0, 4], [0, 4, 0], [0, 0, 0], [3, 1, 0]]
    torch.testing.assert_close(g.ndata["feat"], torch.tensor(feat) / 4)
    torch.testing.assert_close(g.ndata["label"], torch.tensor([0, 1, 1, 0, 0, 0, 1]))
    for split, nodes in {"train": [0, 1], "val": [2], "test": [4, 6]}.items():
        assert g.ndata[f"{split}_mask"].dtype == torch.bool
        assert g.nodes()[g.ndata[f"{split}_mask"]].tolist() == nodes


def test_repeats_are_dropped_and_self_loops_kept_once(toy):
    toy.install()
    one_way = [(0, 1), (0, 4), (1, 2), (2, 2), (5, 6)]
    assert sorted(pairs(toy.load(reverse_edge=False)[0])) == one_way
    assert sorted(pairs(toy.load()[0])) == sorted({*one_way, *((v, u) for u, v in one_way)})


def test_reorder_only_renumbers(toy):
    toy.install()
    plain, g = toy.load()[0], toy.load(reorder=True)[0]
    old = torch.cdist(g.ndata["feat"], plain.ndata["feat"]).argmin(1).tolist()  # rows are unique
    assert old != sorted(old) == list(range(7))
    assert sorted((old[u], old[v]) for u, v in pairs(g)) == sorted(pairs(plain))
    assert g.edges()[1].tolist() == sorted(g.edges()[1].tolist())
    torch.testing.assert_close(dict(g.ndata), {k: v[old] for k, v in plain.ndata.items()})


def test_verbose(toy, capsys):
    toy.install()
    toy.load(verbose=False)
    assert capsys.readouterr().out == ""
    toy.load()
    assert "7 nodes, 9 edges" in capsys.readouterr().out


@pytest.mark.parametrize("text", [b"6\r\n4\r\n", b"6\r4", b"\xef\xbb\xbf6\n4\n", b"\n 6 \n\n4\t\n"])
def test_index_file_survives_editors(toy, text):
    (toy.install() / "ind.toy.test.index").write_bytes(text)
    assert toy.load()[0].ndata["label"][[6, 4]].tolist() == [1, 0]


@pytest.mark.parametrize("text", [b"4\n6\n", b"6\n", b"", b"id\n6\n4\n", "6\n4\n".encode("utf-16")])
def test_changed_index_file_is_refused_and_left_alone(toy, text):
    path = toy.install() / "ind.toy.test.index"
    path.write_bytes(text)
    with pytest.raises(DGLError, match=r"ind\.toy\.test\.index is not the published file"):
        toy.load()
    assert path.read_bytes() == text


def test_changed_pickle_is_refused(toy):
    (toy.install() / "ind.toy.ty").write_bytes(toy.pickle(np.int32([[1, 0], [0, 1]])))
    with pytest.raises(DGLError, match=r"ind\.toy\.ty .* checksum"):
        toy.load()


def test_a_pickle_cannot_call_what_is_not_listed(toy, tmp_path):
    marker, folder = tmp_path / "marker", toy.install()
    (folder / "ind.toy.y").write_bytes(f"cos\nmkdir\n(V{marker}\ntR.".encode())
    toy.trust(folder)
    with pytest.raises(DGLError, match=r"os\.mkdir, which is not allowed"):
        toy.load()
    assert not marker.exists()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("cora", (2708, 10556, 1433, 7, 140, 0)), ("citeseer", (3327, 9228, 3703, 6, 120, 15))],
)
def test_real_sizes(name, sizes):
    real_file(f"ind.{name}.allx")
    dataset = REAL[name]()
    g = dataset[0]
    empty = int((g.ndata["feat"].sum(1) == 0).sum())
    train = int(g.ndata["train_mask"].sum())
    found = g.num_nodes(), g.num_edges(), g.ndata["feat"].shape[1], dataset.num_classes
    assert (*found, train, empty) == sizes


@pytest.fixture
def pubmed_graph():
    return real_file("ind.pubmed.graph")


def test_pubmed_edges_load_beside_stand_ins_for_its_other_files(pubmed_graph, toy):
    folder = toy.install()
    parts = {"allx": csr_matrix((18717, 500)), "tx": csr_matrix((1000, 500))}
    parts |= {"ally": np.zeros((18717, 3)), "ty": np.zeros((1000, 3)), "y": np.zeros((60, 3))}
    for part, value in parts.items():
        (folder / f"ind.pubmed.{part}").write_bytes(toy.pickle(value))
    np.savetxt(folder / "ind.pubmed.test.index", np.arange(18717, 19717), fmt="%d")
    toy.trust(folder)
    shutil.copy(pubmed_graph, folder)
    g = data.PubmedGraphDataset()[0]
    assert (g.num_nodes(), g.num_edges()) == (19717, 88651)


@pytest.mark.filterwarnings("ignore:Please import `csr_matrix`")
@pytest.mark.parametrize("options", [{}, {"reverse_edge": False}, {"reorder": True}], ids=str)
@pytest.mark.parametrize("name", REAL)
def test_real_graphs_are_dgls(name, options, dgl):
    folder = real_file(f"ind.{name}.x").parent

    class Theirs(dgl.data.citation_graph.CitationGraphDataset):
        raw_path = str(folder)

        def _load(self):  # parse our files, with no download and no cache
            self._name = name
            self.process()

    theirs = Theirs(name, raw_dir=str(folder), verbose=False, **options)[0]
    ours = REAL[name](**options)[0]
    torch.testing.assert_close(dict(ours.ndata), dict(theirs.ndata))
    order = sorted if "reorder" in options else list  # DGL's sort by destination is not stable
    assert order(pairs(ours)) == order(pairs(theirs))
