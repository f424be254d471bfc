"""Pickles that real DGL wrote, with programs/write_pickles.py, open under the alias."""

import io
import lzma
import pickle
import random
import sys
from pathlib import Path

import dgl
import dgl.function as fn
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.compat import pickles
from tests.compat.programs import write_pickles
from tests.compat.programs.write_pickles import describe


def written_by(version):
    file = Path(__file__).parents[1] / "pickles" / f"dgl-{version}.xz"
    return pickle.loads(lzma.decompress(file.read_bytes()))


FILES = {version: written_by(version) for version in ("0.6.1", "1.1.3", "2.3.0")}
CASES = [(version, name) for version in FILES for name in FILES[version]["graphs"]]
NEWEST = {name: data for name, (data, _) in FILES["2.3.0"]["graphs"].items()}


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_graph_opens_whole(version, name):
    data, expected = FILES[version]["graphs"][name]
    g = pickle.loads(data)
    assert describe(g) == expected
    assert describe(pickle.loads(pickle.dumps(g))) == expected
    assert isinstance(g, dgl.DGLGraph) and type(g).__module__.split(".")[1] != "compat"
    for etype in g.canonical_etypes:
        relation = g[etype]
        relation.srcdata["one"] = torch.ones(relation.num_src_nodes())
        relation.update_all(fn.copy_u("one", "m"), fn.sum("m", "degree"))
        assert relation.dstdata["degree"].tolist() == relation.in_degrees().tolist()


@pytest.mark.parametrize("version", ["1.1.3", "2.3.0"])
@pytest.mark.parametrize("how", ["pickle", "torch", "torch without zip"])
def test_graphs_open_inside_other_objects(version, how, monkeypatch):
    for name in "Molecules", "Tree", "ones":  # they were pickled from a script
        monkeypatch.setattr(sys.modules["__main__"], name, vars(write_pickles)[name], raising=False)
    file = FILES[version]
    if how == "pickle":
        found = pickle.loads(file["pickle"])
    else:
        found = torch.load(io.BytesIO(file["torch"][how != "torch"]), weights_only=False)
    g, again = found["twice"]
    assert g is again is g.itself and g.smiles == "CCO"
    assert describe(g) == file["graphs"]["coo"][1]
    g.add_nodes(1)
    assert g.ndata["x"][-1].tolist() == [1, 1] and not g.ndata["mask"][-1]  # the initialisers
    assert describe(found["subset"][0]) == file["graphs"]["types"][1]
    assert found["subset"].dataset.name == "molecules"
    assert [(g.num_nodes(), g.num_edges()) for g in found["karate"]] == [(34, 156)]
    assert [(6 <= g.num_nodes() < 9, int(y)) for g, y in found["minigc"]][:2] == [(1, 0), (1, 1)]
    for tree, name in zip(found["trees"], ["coo", "types"], strict=True):
        assert describe(tree) == file["graphs"][name][1] and tree.root() == tree.ntypes[0]


def test_a_batch_comes_apart():
    members = dgl.unbatch(pickle.loads(NEWEST["batch"]))
    assert [(g.num_nodes(), g.num_edges()) for g in members] == [(5, 4), (2, 1), (5, 4)]


@pytest.mark.parametrize("data", written_by("0.4.3"), ids=range(5))
def test_an_older_layout_is_named(data):
    with pytest.raises(DGLError, match="older layout"):
        pickle.loads(data)


def load_with(name, change, monkeypatch):
    """Open a pickle after `change(version, header, tensors)` has replaced its edges."""
    read = pickles.Edges.__setstate__
    with monkeypatch.context() as patch:
        patch.setattr(pickles.Edges, "__setstate__", lambda x, state: read(x, change(*state)))
        return pickle.loads(NEWEST[name])


def ids(*values):
    return torch.tensor(values)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("coo", lambda v, h, t: (v, h, [ids(3, 0, 1, 5), t[1]])),
        ("coo", lambda v, h, t: (v, h, [t[0], ids(1, 2, -1, 1)])),
        ("coo", lambda v, h, t: (v, h, [t[0], ids(1, 2, 2**32 + 1, 1)])),
        ("coo", lambda v, h, t: (v, h, [t[0], t[1][:3]])),
        ("coo", lambda v, h, t: (v, h, [t[0][:3], t[1][:3]])),
        ("coo", lambda v, h, t: (v, h, [t[0].float(), t[1]])),
        ("coo", lambda v, h, t: (v, h, t[:1])),
        ("coo", lambda v, h, t: (v, h, t * 2)),
        ("coo", lambda v, h, t: (v, h[:-1], t)),
        ("coo", lambda v, h, t: (v, h[:100], t)),
        ("coo", lambda v, h, t: (v, h + b"\0", t)),
        ("coo", lambda v, h, t: (9, h, t)),
        ("csr", lambda v, h, t: (v, h, [ids(0, 3, 2, 3, 4, 4), *t[1:]])),
        ("csr", lambda v, h, t: (v, h, [*t[:2], ids(0, 0, 1, 2)])),
        ("types", lambda v, h, t: (v, h, t[::-1])),
    ],
)
def test_damage_is_named(name, change, monkeypatch):
    with pytest.raises(DGLError, match="damaged"):
        load_with(name, change, monkeypatch)


def test_a_changed_byte_of_the_header_is_refused_or_harmless(monkeypatch):
    rng, refused = random.Random(0), 0

    def change(version, header, tensors):
        header[rng.randrange(len(header))] ^= 1 << rng.randrange(8)
        return version, header, tensors

    for _ in range(200):
        try:
            g = load_with("types_batch", change, monkeypatch)
        except DGLError as error:
            refused += "damaged" in str(error)
        else:
            assert describe(g) == FILES["2.3.0"]["graphs"]["types_batch"][1]
    assert refused > 100


def test_our_own_pickles_still_open():
    g = minidgl.graph(([0], [1]))
    g._graph = "the user's own"
    assert pickle.loads(pickle.dumps(g))._graph == "the user's own"
