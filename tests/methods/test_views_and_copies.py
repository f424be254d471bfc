"""Fields, scopes, copies and pickles."""

import copy
import pickle
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from torch import tensor

import minidgl
from minidgl import DGLError


@pytest.fixture
def g():
    g = minidgl.graph(([0, 1], [1, 2]))
    g.ndata["h"], g.edata["w"] = tensor([1.0, 2, 3]), tensor([5, 6])
    return g


def contents(g):
    fields = [{k: x.tolist() for k, x in data.items()} for data in (g.srcdata, g.dstdata, g.edata)]
    edges = [ids.tolist() for ids in g.edges()]
    return edges, g.num_nodes(), fields, g.idtype, g.canonical_etypes, g.is_block, g.batch_size


def test_fields_behave_as_a_dict(g):
    g.ndata.update({"a": torch.zeros(3)}, b=torch.ones(3))
    assert g.ndata.pop("a").tolist() == [0, 0, 0] and g.ndata.get("a") is None
    assert list(g.ndata) == list(g.srcdata) == list(g.dstdata) == ["h", "b"]
    with pytest.raises(KeyError, match="'h', 'b'"):
        del g.ndata["a"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.ones(4), "needs 3 rows"),
        (tensor(1), "needs 3 rows"),
        ([1, 2, 3], "must be a tensor"),
        (torch.ones(3, device="meta"), "is on meta"),
    ],
)
def test_a_bad_field_stops_the_whole_update(g, value, message):
    with pytest.raises(DGLError, match=message):
        g.ndata.update(good=torch.ones(3), bad=value)
    assert list(g.ndata) == ["h"]


def test_rows_are_written_to_a_new_tensor(g):
    held = g.ndata["h"]
    g.nodes[[2, 0]].data["h"] = tensor([7.0, 8])
    g.edges[1, 2].data["new"] = tensor([9])
    assert (g.ndata["h"].tolist(), held.tolist()) == ([8, 2, 7], [1, 2, 3])
    assert g.edata["new"].tolist() == [0, 9] and g.nodes[1:].data["h"].tolist() == [2, 7]


def test_bipartite_fields_go_by_type():
    g = minidgl.heterograph({("user", "buys", "item"): ([0], [1])})
    g.ndata["h"] = {"user": torch.ones(1), "item": torch.zeros(2)}
    assert g.nodes["item"].data["h"] is g.dstdata["h"] is g.ndata["h"]["item"]
    with pytest.raises(DGLError, match="srcdata or dstdata"):
        g.ndata["h"] = torch.ones(3)


@pytest.mark.parametrize("fails", [False, True])
def test_leaving_a_scope_restores_fields_and_structure(g, fails):
    before, data = contents(g), g.ndata
    with pytest.raises(ValueError) if fails else g.local_scope(), g.local_scope():
        g.add_nodes(2)
        g.remove_edges(0)
        with g.local_scope():
            del g.edata["w"]
        assert len(data["h"]) == 5 and g.edata["w"].tolist() == [6]
        if fails:
            raise ValueError
    assert contents(g) == before


def test_threads_have_scopes_of_their_own(g):
    barrier, seen = threading.Barrier(3, timeout=10), {}

    def work(i):
        with g.local_scope():
            g.ndata["h"] = torch.full((3,), i)
            barrier.wait()
            barrier.wait()
            seen[i] = g.ndata["h"].tolist()

    threads = [threading.Thread(target=work, args=[i]) for i in (7, 8)]
    for thread in threads:
        thread.start()
    barrier.wait()
    outside = g.ndata["h"].tolist()
    barrier.wait()
    for thread in threads:
        thread.join()
    assert (seen, outside) == ({7: [7] * 3, 8: [8] * 3}, [1, 2, 3])


@pytest.mark.parametrize("make", [minidgl.Graph.clone, minidgl.Graph.local_var, copy.copy])
def test_clones_share_tensors_and_nothing_else(g, make):
    before, other = contents(g), make(g)
    assert other.ndata["h"] is g.ndata["h"]
    other.add_edges(0, 5, {"x": torch.ones(1)})
    assert contents(g) == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_deep_copies_keep_everything(g, duplicate):
    g.name = "mine"
    block = minidgl.create_block(([2, 0], [1, 1]))
    for graph in g, g.int(), g.subgraph([2, 1]), minidgl.batch([g, g]), block:
        with graph.local_scope():
            graph.dstdata["scoped"] = graph.dstnodes()
            assert contents(duplicate(graph)) == contents(graph)
    other = duplicate(g)
    other.ndata["h"].zero_()
    assert other.name == "mine" and g.ndata["h"].tolist() == [1, 2, 3]


def test_a_pickle_of_version_1_opens():
    g = pickle.loads((Path(__file__).parent / "version-1.pickle").read_bytes())
    fields = [{"h": [1, 2, 3, 1, 2, 3]}] * 2 + [{"w": [5, 6, 5, 6]}]
    edges = [[0, 1, 3, 4], [1, 2, 4, 5]]
    assert contents(g) == (edges, 6, fields, torch.int32, [("_N", "_E", "_N")], False, 2)


def test_a_pickle_from_the_future_says_so(g):
    saved = g.__getstate__()
    saved["graph"]["version"] += 1
    with pytest.raises(DGLError, match="upgrade"):
        g.__setstate__(saved)


def test_a_graph_survives_being_sent_to_another_process():
    g = minidgl.graph((torch.arange(100_000), torch.arange(100_000)))
    g.find_edges(0)
    pickle.loads(ForkingPickler.dumps(g))  # moves the ids to shared memory, and frees the old
    torch.zeros(2, 100_000, dtype=torch.int32)
    assert g.find_edges(99_999)[0].item() == 99_999


def test_id_types_formats_and_repr(g):
    assert g.int().edges()[0].dtype is g.int().in_degrees().dtype is torch.int32
    assert g.long() is g and g.to("cpu") is g
    assert g.formats("csr").formats()["created"] == ["coo"]
    g.create_formats_()
    assert g.formats() == {"created": ["coo", "csr", "csc"], "not created": []}
    assert "num_nodes=3, num_edges=2" in repr(g) and "'h': Scheme(shape=()" in repr(g)
    for call in lambda: g.astype(torch.float32), lambda: g.formats("crs"), lambda: g.to(torch.half):
        with pytest.raises(DGLError):
            call()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fields_first_read_without_gradients_keep_theirs(g, mode):
    x = g.ndata["h"].requires_grad_()
    part = g.subgraph([2, 0])
    with mode():
        part.ndata["h"]
    part.ndata["h"].square().sum().backward()
    assert x.grad.tolist() == [2, 0, 6]


def test_a_long_chain_of_edits_can_be_read():
    g = minidgl.graph((range(601), range(601)))
    g.edata["w"] = torch.arange(601)
    for _ in range(600):
        g.remove_edges(0)
    assert g.edata["w"].tolist() == [600]


def test_torch_load_opens_a_graph_by_default(tmp_path):
    g = minidgl.batch([minidgl.graph(([0], [1])), minidgl.graph(([1], [2]))])
    g.ndata["h"] = torch.arange(5.0)
    torch.save(g, tmp_path / "g.pt")
    loaded = torch.load(tmp_path / "g.pt", weights_only=True)
    assert loaded.batch_num_nodes().tolist() == [2, 3] and torch.equal(
        loaded.ndata["h"], g.ndata["h"]
    )
