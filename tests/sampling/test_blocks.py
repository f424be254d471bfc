import pickle
import subprocess
import sys

import pytest
import torch

import minidgl
from minidgl import EID, NID, DGLError, sampling
from minidgl.dataloading import FastGCNSampler, MultiLayerFullNeighborSampler, NeighborSampler
from tests.reference import awkward_graph, skewed_graph


def with_fields(g):
    g.srcdata["x"] = torch.arange(g.num_src_nodes() * 4.0).view(-1, 4).sin()
    g.edata["w"] = torch.arange(g.num_edges()) % 3 / 2
    return g


def twins(dgl, seed=0):
    g = awkward_graph(seed)
    return with_fields(g), with_fields(dgl.graph(g.edges(), num_nodes=7))


def contents(g):
    return [g.edges(), dict(g.srcdata), dict(g.dstdata), dict(g.edata)]


def in_parent(block):
    """The block's edges, as (id, source, destination) of the graph that it came from."""
    u, v = block.edges()
    rows = torch.stack([block.edata[EID], block.srcdata[NID][u], block.dstdata[NID][v]], 1)
    return sorted(map(tuple, rows.tolist()))


@pytest.mark.parametrize(
    "args",
    [
        (),
        (torch.tensor([6, 5, 4, 0, 3, 2, 1]),),
        (torch.tensor([6, 5, 4, 3, 2, 1]), False),
        (torch.arange(1, 7), True, torch.tensor([1, 2, 3, 4, 5, 6, 0])),
    ],
)
def test_to_block_is_dgls(dgl, args):
    ours, theirs = twins(dgl)
    block = minidgl.to_block(ours, *args)
    torch.testing.assert_close(contents(block), contents(dgl.to_block(theirs, *args)))
    assert block.is_block


def test_create_block_takes_counts_and_types():
    relation = ("user", "buys", "item")
    block = minidgl.create_block({relation: ([0, 2], [1, 1])}, {"user": 4}, {"item": 3})
    assert (block.num_src_nodes(), block.num_dst_nodes("item"), block.is_block) == (4, 3, True)
    with pytest.raises(DGLError, match="node id 2"):
        minidgl.create_block(([0, 2], [1, 1]), num_src_nodes=2)


@pytest.mark.parametrize("edge_dir", ["in", "out"])
@pytest.mark.parametrize("prob", [None, "w"])
def test_full_neighbourhoods_are_dgls(dgl, edge_dir, prob):
    found, seeds = [], torch.tensor([4, 0, 1])
    for lib, g in zip((minidgl, dgl), twins(dgl)):
        # DGL's blocks for "out" have edges that end outside them, so it gets the reversed graph.
        turn = lib is dgl and edge_dir == "out"
        sampler = lib.dataloading.NeighborSampler([-1, -1], "in" if turn else edge_dir, prob)
        inputs, outputs, blocks = sampler.sample_blocks(g.reverse(True, True) if turn else g, seeds)
        frontier = lib.sampling.sample_neighbors(g, seeds, -1, edge_dir, prob)
        edges = torch.stack([frontier.edata[EID], *frontier.edges(), frontier.edata["w"]], 1)
        found.append(
            [
                sorted(inputs.tolist()),
                outputs.tolist(),
                *map(in_parent, blocks),
                sorted(edges.tolist()),
            ]
        )
    assert found[0] == found[1]


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("prob", [None, "w"])
def test_blocks_chain_and_hold_edges_of_the_graph(idtype, replace, prob):
    g, fanouts = with_fields(skewed_graph(50, 300)).astype(idtype), [2, 0, 5]
    sampler = NeighborSampler(fanouts, prob=prob, replace=replace)
    inputs, outputs, blocks = sampler.sample_blocks(g, [7, 0, 49, 3])
    assert outputs.tolist() == [7, 0, 49, 3] and inputs.dtype == outputs.dtype == idtype
    src, dst = g.edges()
    usable = torch.bincount(dst[g.edata["w"] > 0] if prob else dst, minlength=50)
    for block, fanout in zip(blocks, fanouts):
        assert torch.equal(block.srcdata[NID], inputs) and len(inputs.unique()) == len(inputs)
        assert torch.equal(block.dstdata[NID], inputs[: block.num_dst_nodes()])
        assert all((src[e], dst[e]) == (u, v) for e, u, v in in_parent(block))
        assert torch.equal(block.srcdata["x"], g.ndata["x"][inputs])
        assert torch.equal(block.edata["w"], g.edata["w"][block.edata[EID]])
        inputs, eids = block.dstdata[NID], block.edata[EID]
        expected = (usable[inputs] > 0) * fanout if replace else usable[inputs].clamp(max=fanout)
        assert block.in_degrees().tolist() == expected.tolist()
        assert replace or len(eids.unique()) == len(eids)
        torch.testing.assert_close(contents(pickle.loads(pickle.dumps(block))), contents(block))


def test_sample_neighbors_options_and_bipartite_graphs():
    g = with_fields(awkward_graph(0, num_dst=4))
    frontier = sampling.sample_neighbors(g, {"b": [1, 3]}, -1, exclude_edges=[0], copy_edata=False)
    expected = [e for e, v in enumerate(g.edges()[1].tolist()) if v in (1, 3) and e]
    assert sorted(frontier.edata[EID].tolist()) == expected and list(frontier.edata) == [EID]
    block = minidgl.to_block(frontier, {"b": [3, 1]})
    assert block.srcdata[NID]["a"].sort()[0].tolist() == frontier.edges()[0].unique().tolist()
    assert not sampling.sample_neighbors(g, [1], 1, copy_ndata=False).srcdata
    assert set(g.srcdata) == {"x"} and set(g.edata) == {"w"}


@pytest.mark.parametrize("sampler", [NeighborSampler([2, 2]), FastGCNSampler([2, 2], True)])
@pytest.mark.parametrize("seeds", [[], [1]])
def test_no_seeds_and_no_edges(sampler, seeds):
    inputs, outputs, blocks = sampler.sample_blocks(minidgl.graph(([], []), num_nodes=2), seeds)
    assert inputs.tolist() == outputs.tolist() == seeds
    assert [block.num_edges() for block in blocks] == [0, 0]


def test_walks_name_their_edges():
    g = awkward_graph(1)
    walks, eids, types = sampling.random_walk(g, g.nodes(), metapath=["_E"] * 4, return_eids=True)
    taken = eids >= 0
    assert torch.equal(taken, walks[:, 1:] >= 0) and taken.any() and not taken.all()
    torch.testing.assert_close(
        g.find_edges(eids[taken]), (walks[:, :-1][taken], walks[:, 1:][taken])
    )
    assert types.tolist() == [0] * 5


def test_editing_the_ids_of_a_batch_leaves_its_fields_alone():
    g, seeds = with_fields(awkward_graph(0)), torch.tensor([1, 2])
    inputs, outputs, [block] = NeighborSampler([2]).sample_blocks(g, seeds)
    expected = g.ndata["x"][inputs]
    for ids in seeds, inputs, outputs:
        ids.zero_()
    torch.testing.assert_close([block.srcdata["x"], block.dstdata["x"]], [expected, expected[:2]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_large_fields_are_gathered_exactly(dtype):
    g = awkward_graph(0)
    g.ndata["x"] = torch.randn(7, 2, 2**20).relu().to(dtype)
    inputs, _, [block] = NeighborSampler([-1]).sample_blocks(g, [1, 2])
    assert torch.equal(block.srcdata["x"], g.ndata["x"][inputs])


class Custom(torch.nn.Module):
    def forward(self, g, x):
        with g.local_scope():
            g.srcdata["h"], g.dstdata["h"] = minidgl.utils.expand_as_pair(x, g)
            g.update_all(
                lambda edges: {"m": (edges.src["h"] - edges.dst["h"]).tanh()},
                lambda nodes: {"y": nodes.mailbox["m"].median(1).values + nodes.data["h"]},
            )
            return g.dstdata["y"]


LAYERS = {
    "custom functions": lambda nn: Custom(),
    "GraphConv": lambda nn: nn.GraphConv(4, 4, "right"),
    "GATConv": lambda nn: nn.GATConv(4, 2, 2, residual=True),
    "GATv2Conv": lambda nn: nn.GATv2Conv(4, 2, 2, residual=True),
    "AGNNConv": lambda nn: nn.AGNNConv(),
    "EdgeConv": lambda nn: nn.EdgeConv(4, 4),
    "GINConv": lambda nn: nn.GINConv(torch.nn.Linear(4, 4), "max"),
    **{
        f"SAGEConv {kind}": lambda nn, kind=kind: nn.SAGEConv(4, 4, kind)
        for kind in ("mean", "gcn", "pool", "lstm")
    },
}
WITH_EDGE_FEATURES = {
    "GINEConv": lambda nn: nn.GINEConv(torch.nn.Linear(4, 4)),
    "GMMConv": lambda nn: nn.GMMConv(4, 4, 4, 2, residual=True),
    "NNConv": lambda nn: nn.NNConv(4, 4, torch.nn.Linear(4, 16), residual=True),
}


@pytest.mark.parametrize("name", [*LAYERS, *WITH_EDGE_FEATURES])
def test_layers_on_full_blocks_equal_layers_on_the_graph(name):
    g, seeds = skewed_graph(40, 100).add_self_loop(), torch.tensor([30, 2, 11])
    x = g.ndata["x"] = torch.randn(40, 4, dtype=torch.float64, requires_grad=True)
    e = g.edata["e"] = torch.randn(140, 4, dtype=torch.float64, requires_grad=True)
    layer = (LAYERS | WITH_EDGE_FEATURES)[name](minidgl.nn).double()

    def run(graphs):
        h = graphs[0].srcdata["x"]
        for graph in graphs:
            h = layer(graph, h, *[graph.edata["e"]] * (name in WITH_EDGE_FEATURES)).flatten(1)
        return h

    outs = run(MultiLayerFullNeighborSampler(2).sample_blocks(g, seeds)[2]), run([g, g])[seeds]
    leaves = [x, e, *layer.parameters()]
    grads = [torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True) for y in outs]
    torch.testing.assert_close([outs[0], grads[0]], [outs[1], grads[1]])


def weighted(*values, **options):
    g = minidgl.graph(([1, 2], [0, 0]))
    g.edata["p"] = torch.tensor(values)
    return sampling.sample_neighbors(g, [0], 1, prob="p", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: sampling.sample_neighbors(g, [7], 1), "nodes holds the id 7.*only 7 nodes"),
        (lambda g: sampling.sample_neighbors(g, [-1], 1), "nodes holds the id -1"),
        (lambda g: sampling.sample_neighbors(g, [0.5], 1), "nodes holds 0.5"),
        (lambda g: sampling.sample_neighbors(g, g.nodes() > 2, 1), "nonzero"),
        (lambda g: sampling.sample_neighbors(g, {"user": [1]}, 1), r"types are \['_N'\]"),
        (lambda g: sampling.sample_neighbors(g, [1], -2), "fanout must.*-2"),
        (lambda g: sampling.sample_neighbors(g, [1], 1.5), "fanout must.*1.5"),
        (lambda g: sampling.sample_neighbors(g, [1], [1, 2]), "fanout must"),
        (
            lambda g: sampling.sample_neighbors(g, [1, 1], 2**31 - 1, replace=True),
            "a part at a time",
        ),
        (lambda g: sampling.sample_neighbors(g, [1], 1, "both"), "edge_dir='both'"),
        (lambda g: sampling.sample_neighbors(g, [1], 1, prob="p"), "prob='p' is not a field"),
        (lambda g: sampling.sample_neighbors(g, [1], 1, prob=torch.ones(20)), "must name"),
        (lambda g: sampling.sample_neighbors(g, [1], 1, exclude_edges=[20]), "only 20 edges"),
        (lambda g: sampling.sample_neighbors(None, [1], 1), "Expected a minidgl graph"),
        (lambda g: weighted(1.0, -2.0), "edge 1 the weight -2"),
        (lambda g: weighted(torch.nan, 1.0, replace=True), "edge 0 the weight nan"),
        (lambda g: weighted(1.0, torch.inf), "edge 1 the weight inf"),
        (lambda g: weighted([1.0, 2.0], [1.0, 2.0]), r"shape \(2, 2\)"),
        (lambda g: NeighborSampler(5), "a number for each layer"),
        (lambda g: NeighborSampler([]), "a number for each layer"),
        (lambda g: NeighborSampler([5, -3]), r"fanouts\[1\] must"),
        (lambda g: NeighborSampler([5], prob="p", mask="m"), "not both"),
        (lambda g: NeighborSampler([5]).sample_blocks(g, [2**40]), "seed_nodes holds"),
        (lambda g: NeighborSampler([5]).sample_blocks(awkward_graph(0, 3, 3), [1]), "a dict by"),
        (lambda g: MultiLayerFullNeighborSampler(0), "num_layers must"),
        (lambda g: FastGCNSampler([0]), r"sizes\[0\] must"),
        (lambda g: minidgl.to_block(g, [1]), "dst_nodes lacks"),
        (lambda g: minidgl.to_block(g, [1, 2, 1]), "node 1 more than once"),
        (lambda g: minidgl.to_block(g, src_nodes=[1]), "src_nodes lacks"),
        (lambda g: sampling.random_walk(g, [0]), "length must"),
        (lambda g: sampling.random_walk(g, [9], length=1), "nodes holds the id 9"),
        (lambda g: sampling.random_walk(g, [0], length=2, restart_prob=1.5), "restart_prob"),
        (lambda g: sampling.random_walk(g, [0], length=2, restart_prob=[0.1] * 3), "restart_prob"),
        (lambda g: sampling.global_uniform_negative_sampling(g, -1), "num_samples must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(DGLError, match=message):
        call(awkward_graph(0))


def test_a_small_graph_is_sampled_without_the_compiler():
    program = """
import sys, minidgl
minidgl.dataloading.NeighborSampler([2, 2]).sample_blocks(minidgl.rand_graph(100, 500), range(10))
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_sample_neighbors_is_a_method_too():
    assert minidgl.graph(([0, 1, 2], [3, 3, 3])).sample_neighbors([3], 2).num_edges() == 2
