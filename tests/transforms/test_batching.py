"""Batches and their readouts, against the same sums taken graph by graph."""

import io
import math
import pickle

import pytest
import torch
from torch import tensor

import minidgl
from minidgl import DGLError
from tests.reference import REDUCE, assert_same, awkward_graph


def members(sizes=((3, 5), (60, 70), (4, 0), (5, 9))):
    graphs = [awkward_graph(i, n, num_edges=m) for i, (n, m) in enumerate(sizes)]
    for g in graphs:
        g.ndata["x"], g.edata["x"] = torch.randn(g.num_nodes(), 2), torch.randn(g.num_edges(), 2)
    return graphs


def contents(g):
    fields = [{name: x.tolist() for name, x in data.items()} for data in (g.ndata, g.edata)]
    fields[1].pop(minidgl.EID, None)
    return g.num_nodes(), [ids.tolist() for ids in g.edges()], fields


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g,
        lambda g: g.int().clone(),
        lambda g: pickle.loads(pickle.dumps(g.add_self_loop())),
        lambda g: minidgl.add_reverse_edges(g, copy_edata=True),
        lambda g: minidgl.reverse(g, copy_edata=True),
        lambda g: minidgl.khop_graph(g, 1),
        minidgl.add_self_loop,
        minidgl.remove_self_loop,
        minidgl.to_bidirected,
        minidgl.to_simple,
        minidgl.to_double,
        minidgl.AddReverse(),
        minidgl.AddSelfLoop(),
    ],
)
def test_editing_a_batch_is_editing_each_graph(edit):
    graphs = members()
    edited, expected = edit(minidgl.batch(graphs)), [edit(g) for g in graphs]
    assert edited.batch_num_nodes().tolist() == [3, 60, 4, 5]
    assert edited.batch_num_edges().tolist() == [g.num_edges() for g in expected]
    assert list(map(contents, minidgl.unbatch(edited))) == list(map(contents, expected))


def test_added_edges_keep_a_batch_unless_they_join_its_graphs():
    bg = minidgl.batch(members())
    assert minidgl.add_edges(bg, 0, 2).batch_num_edges().tolist() == [6, 70, 0, 9]
    assert minidgl.remove_nodes(bg, [0, 1, 2, 3]).batch_num_nodes().tolist() == [0, 59, 4, 5]
    assert minidgl.add_edges(bg, 0, 3).batch_size == minidgl.add_nodes(bg, 1).batch_size == 1
    assert bg.batch_size == 4


def test_batches_nest_and_take_empty_graphs_and_many_graphs():
    graphs = members()
    bg = minidgl.batch([minidgl.batch(graphs[:2]), minidgl.DGLGraph(), graphs[3]])
    assert bg.batch_num_nodes().tolist() == [3, 60, 0, 5]
    assert minidgl.max_nodes(bg, "x")[2].tolist() == [0, 0]
    many = minidgl.batch(g.subgraph([1, 0]) for g in graphs * 2)
    assert many.ndata["x"].equal(torch.cat([g.ndata["x"][[1, 0]] for g in graphs * 2]))
    for g in graphs:
        g.ndata["x"] = torch.randn(g.num_nodes(), 200)
    assert (
        minidgl.batch(graphs * 20).ndata["x"].equal(torch.cat([g.ndata["x"] for g in graphs] * 20))
    )


@pytest.mark.parametrize("edges_first", [False, True])
def test_sizes_can_be_set_in_either_order(edges_first):
    bg = minidgl.batch(members()).add_self_loop()
    g = minidgl.graph(bg.edges(), num_nodes=72)
    setters = [(g.set_batch_num_nodes, [3, 60, 4, 5]), (g.set_batch_num_edges, [8, 130, 4, 14])]
    for setter, sizes in setters[:: -1 if edges_first else 1]:
        setter(tensor(sizes))
    g.ndata["x"], g.edata["x"] = bg.ndata["x"], bg.edata["x"]
    assert list(map(contents, minidgl.unbatch(g))) == list(map(contents, minidgl.unbatch(bg)))


def test_edge_sizes_that_contradict_the_ends_are_consecutive_runs():
    g = minidgl.graph(([0, 0, 0], [1, 1, 1]))
    g.set_batch_num_edges([1, 2])
    g.edata["x"] = tensor([1, 2, 4])
    assert minidgl.sum_edges(pickle.loads(pickle.dumps(g)), "x").tolist() == [1, 6]
    assert minidgl.sum_edges(minidgl.batch([g, g]), "x").tolist() == [1, 6, 1, 6]


def with_field(name, value):
    g = minidgl.graph(([0], [1]))
    g.ndata[name] = value
    return g


ONE = with_field("x", torch.ones(2))
FAILURES = {
    "is empty": lambda: minidgl.batch([]),
    "list of graphs": lambda: minidgl.batch(ONE),
    "Expected a minidgl graph": lambda: minidgl.batch([(ONE, 1)]),
    "graph 1 has .*int32": lambda: minidgl.batch([ONE, ONE.int()]),
    "graph 2 has no such field": lambda: minidgl.batch([ONE, ONE, with_field("y", torch.ones(2))]),
    r"graph 1 has no such field": lambda: minidgl.batch([ONE, minidgl.graph(([0], [1]))]),
    "graph 1 has .*int64": lambda: minidgl.batch([ONE, with_field("x", tensor([1, 1]))]),
    r"graph 1 has .*shape=\(3,\)": lambda: minidgl.batch([ONE, with_field("x", torch.ones(2, 3))]),
    "no field 'z'": lambda: minidgl.batch([ONE], ["z"]),
    "Blocks": lambda: minidgl.batch([minidgl.create_block(([0], [0]))]),
    "add up to the graph's 2 nodes": lambda: ONE.set_batch_num_nodes([1, 2]),
    "an edge leaves its graph": lambda: minidgl.unbatch(ONE, [1, 1]),
    "edges among 2": lambda: minidgl.unbatch(ONE, None, [1, 0]),
    "op='median'": lambda: minidgl.readout_nodes(ONE, "x", op="median"),
    "each of the 2 graphs": lambda: minidgl.broadcast_nodes(
        minidgl.batch([ONE] * 2), torch.ones(3)
    ),
    "rows, columns": lambda: minidgl.topk_nodes(ONE, "x", 1),
}


@pytest.mark.parametrize("message", FAILURES)
def test_bad_input(message):
    with pytest.raises(DGLError, match=message):
        FAILURES[message]()
    assert ONE.batch_size == 1


@pytest.mark.parametrize("kind", ["nodes", "edges"])
def test_readouts_match_each_graph_alone(kind):
    bg = minidgl.batch(members()).add_self_loop()
    graph_of = torch.repeat_interleave(tensor([3, 60, 4, 5]))
    data, owner = (bg.ndata, graph_of) if kind == "nodes" else (bg.edata, graph_of[bg.edges()[0]])
    x = data["x"] = torch.randn(len(owner), 2, dtype=torch.float64, requires_grad=True)
    w = data["w"] = torch.rand(len(owner), dtype=torch.float64, requires_grad=True)
    parts = [x[owner == i] for i in range(4)]

    def call(name, *args, **options):
        return getattr(minidgl, f"{name}_{kind}")(bg, *args, **options)

    for op, reduce in REDUCE.items():
        expected = torch.stack([reduce((x * w[:, None])[owner == i]) for i in range(4)])
        assert_same(call("readout", "x", "w", op=op), expected, [x, w])
    totals = torch.stack([part.exp().sum(0) for part in parts])
    assert_same(call("softmax", "x"), x.exp() / totals[owner], [x])
    assert_same(call("broadcast", totals), totals[owner], [x])
    top, at = call("topk", "x", 3)
    assert_same(top, torch.stack([part.topk(3, 0).values for part in parts]), [x])
    assert at.equal(torch.stack([part.topk(3, 0).indices for part in parts]))
    least = torch.stack([part[part[:, 1].argsort()[:3]] for part in parts])
    assert_same(call("topk", "x", 3, descending=False, sortby=1)[0], least, [x])


def test_topk_pads_with_zeros_and_keeps_infinities():
    g = minidgl.graph(([], []), num_nodes=3)
    g.set_batch_num_nodes([2, 0, 1])
    g.ndata["x"], g.edata["x"] = tensor([[-math.inf], [-1], [math.inf]]), torch.ones(0, 1)
    top = minidgl.topk_nodes(g, "x", 3)[0]
    assert top[..., 0].tolist() == [[-1, -math.inf, 0], [0, 0, 0], [math.inf, 0, 0]]
    assert minidgl.topk_edges(g, "x", 2, sortby=0)[0].tolist() == [[[0], [0]]] * 3


@pytest.mark.parametrize("save", [pickle.dump, torch.save])
def test_an_unbatched_graph_is_saved_without_the_rest_of_its_batch(save):
    g = minidgl.rand_graph(10, 20)
    g.ndata["x"], g.edata["x"] = torch.randn(10, 100), torch.randn(20, 100)
    part = minidgl.unbatch(minidgl.batch([g] * 50))[7]
    files = io.BytesIO(), io.BytesIO()
    save(g, files[0])
    save(part, files[1])
    assert files[1].tell() < 1.1 * files[0].tell()
    assert torch.equal(pickle.loads(pickle.dumps(part)).edata["x"], g.edata["x"])


def test_batches_and_their_parts_know_of_nodes_without_in_edges():
    graphs = [minidgl.rand_graph(n % 4, (n % 4) ** 2 * 2 // 3) for n in range(40)]
    full = [g for g in graphs if g.in_degrees().all()]
    batches = [minidgl.batch(graphs), minidgl.batch(full)]
    assert [g.has_zero_in_degree for g in batches] == [True, False]
    for g in minidgl.unbatch(batches[0]):
        assert g.has_zero_in_degree == (not g.in_degrees().all())


def test_a_data_set_without_iter_is_batched():
    class Graphs:
        def __getitem__(self, i):
            return [ONE, ONE][i]

    assert minidgl.batch(Graphs()).batch_size == 2


@pytest.mark.parametrize("descending", [True, False])
@pytest.mark.parametrize("sortby", [None, 1])
def test_topk_ranks_each_graph_alone_and_pads_with_zeros(descending, sortby):
    sizes, k = [4, 0, 1, 9, 4, 3], 3
    bg = minidgl.batch([minidgl.graph([], num_nodes=n) for n in sizes])
    x = torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0))
    x[0], x[4], x[-1] = torch.inf, -torch.inf, -torch.inf
    bg.ndata["x"] = x
    top, positions = minidgl.topk_nodes(bg, "x", k, descending=descending, sortby=sortby)
    for rows, found, at in zip(x.split(sizes), top, positions, strict=True):
        n = min(len(rows), k)
        order = (rows if sortby is None else rows[:, sortby]).argsort(0, descending)[:n]
        expected = rows.gather(0, order) if sortby is None else rows[order]
        assert torch.equal(found[:n], expected) and torch.equal(at[:n], order)
        assert not found[n:].any() and (at[n:] >= len(rows)).all()


@pytest.mark.parametrize("take_apart", [minidgl.unbatch, lambda g: minidgl.slice_batch(g, -1)])
def test_edges_and_nodes_divided_among_unlike_numbers_of_graphs(take_apart):
    bg = minidgl.batch([ONE, ONE, ONE])
    bg.set_batch_num_edges([bg.num_edges(), 0])
    with pytest.raises(DGLError, match=r"3 graphs, but the edges \w+ 2"):
        take_apart(bg)


@pytest.mark.parametrize("k", [8, 12, 40, 200])  # by insertion, and by a whole sort
def test_topk_of_a_large_graph(k):
    g = minidgl.batch([minidgl.graph(([], []), num_nodes=n) for n in (5000, 200)])
    g.ndata["x"] = x = torch.randint(1000, (5200, 3)).float()
    expected = [part.sort(dim=0, descending=True, stable=True) for part in x.split([5000, 200])]
    for found, parts in zip(minidgl.topk_nodes(g, "x", k), zip(*expected)):
        assert found.equal(torch.stack([part[:k] for part in parts]))
