"""Reordering, merging, slicing and partitioning, against DGL."""

import networkx as nx
import pytest
import scipy.sparse
import torch

import minidgl
from minidgl import EID, NID, DGLError
from minidgl.transforms import partition
from tests.conftest import needed
from tests.hetero.twins import assert_same, twins
from tests.reference import awkward_graph


def made(lib, seed, nodes=9, edges=20):
    g = lib.graph(awkward_graph(seed, nodes, num_edges=edges).edges(), num_nodes=nodes)
    torch.manual_seed(seed)
    g.ndata["x"], g.edata["w"] = torch.rand(nodes, 2), torch.rand(edges)
    return g


def contents(g):
    """All that a graph holds, as nested dicts of tensors."""
    nodes = {t: (g.num_nodes(t), dict(g.nodes[t].data)) for t in g.ntypes}
    return nodes, {r: (g.edges(etype=r), dict(g.edges[r].data)) for r in g.canonical_etypes}


def assert_as_in_dgl(make, dgl):
    torch.testing.assert_close(contents(make(minidgl)), contents(make(dgl)))


@pytest.mark.parametrize("nodes", [None, "rcmk", "custom"])
@pytest.mark.parametrize("edges", ["src", "dst", "custom"])
def test_reordering_is_dgls(nodes, edges, dgl):
    config = {"nodes_perm": torch.randperm(9).tolist(), "edges_perm": torch.randperm(20).tolist()}
    ours, theirs = (
        lib.reorder_graph(made(lib, 1), nodes, edges, True, config) for lib in (minidgl, dgl)
    )
    if edges != "custom":  # DGL leaves a node's edges in any order
        end = theirs.edges()[edges == "dst"]
        assert torch.equal(end, ours.edges()[edges == "dst"])
        order = (end * 20 + theirs.edata[EID]).argsort()
        theirs = dgl.edge_subgraph(theirs, order, relabel_nodes=False, store_ids=False)
    torch.testing.assert_close(contents(ours), contents(theirs))
    bare = minidgl.reorder_graph(made(minidgl, 1), nodes, edges, False, config)
    assert (list(bare.ndata), list(bare.edata)) == (["x"], ["w"])


def test_merging_is_dgls(dgl):
    def make(lib):
        graphs = [made(lib, seed, nodes) for seed, nodes in enumerate([6, 9, 4])]
        graphs[0].ndata["only"], graphs[1].edata["other"] = torch.arange(6), torch.ones(20)
        return lib.merge(graphs)

    assert_as_in_dgl(make, dgl)


@pytest.mark.parametrize("gid", [0, 1, 2])
@pytest.mark.parametrize("store_ids", [False, True])
def test_a_slice_is_dgls(gid, store_ids, dgl):
    def make(lib):
        graphs = [made(lib, 0), made(lib, 1, 3, 0), made(lib, 2, 5, 7)]
        return lib.slice_batch(lib.batch(graphs), gid, store_ids)

    assert_as_in_dgl(make, dgl)


def test_a_slice_finds_edges_that_were_added_to_the_batch():
    graphs = [made(minidgl, seed, 4 + seed) for seed in range(3)]
    batch = minidgl.batch(graphs).add_self_loop()
    for i, g in enumerate(graphs):
        found = minidgl.slice_batch(batch, torch.tensor(i - 3))
        torch.testing.assert_close(contents(found), contents(g.add_self_loop()))


def test_blocks_and_matrices_give_dgls_graphs(dgl):
    def from_block(lib):
        block = lib.create_block(awkward_graph(0, 7, 4).edges(), num_src_nodes=7, num_dst_nodes=4)
        block.srcdata["a"], block.dstdata["b"] = torch.arange(7), torch.arange(4)
        block.edata["w"] = torch.arange(20)
        return lib.block_to_graph(block)

    assert_as_in_dgl(from_block, dgl)
    for layout in "coo", "csr":
        matrix = scipy.sparse.random(5, 8, 0.3, layout, random_state=0)
        assert_as_in_dgl(lambda lib, m=matrix: lib.bipartite_from_scipy(m, *"aeb", "w"), dgl)
    torch.testing.assert_close(*(lib.norm_by_dst(made(lib, 0)) for lib in (minidgl, dgl)))


@pytest.mark.parametrize("schema", range(12))
def test_several_relations_are_treated_as_in_dgl(schema):
    found = []
    for (lib, g), (_, other) in zip(twins(schema, schema), twins(100 + schema, schema)):
        seeds = {ntype: g.nodes(ntype)[:2] for ntype in g.ntypes}
        for relation in g.canonical_etypes:
            g.edges[relation].data["p"] = g.edges[relation].data["w"][:, 0].contiguous()
            other.edges[relation].data["p"] = other.edges[relation].data["w"][:, 0].contiguous()
        counts = {relation: i % 3 for i, relation in enumerate(sorted(g.canonical_etypes))}
        merged = lib.merge([g, other])
        found.append(
            [
                lib.slice_batch(lib.batch([other, g, other]), 1, store_ids=True),
                lib.sampling.select_topk(g, counts, "p", seeds),
                lib.sampling.select_topk(g, 2, "p", edge_dir="out"),
                {r: lib.norm_by_dst(g, r) for r in g.canonical_etypes},
                {r: merged.edges(etype=r) for r in g.canonical_etypes},
                {t: merged.nodes[t].data["h"] for t in g.ntypes if merged.num_nodes(t)},
            ]
        )
        if g.num_nodes():
            found[-1].append(lib.block_to_graph(lib.to_block(g)))
    assert_same(*found)


def caves():
    """Eight dense groups of 25 nodes, with a few edges between them."""
    return minidgl.from_networkx(nx.planted_partition_graph(8, 25, 0.6, 0.005, seed=0))


@pytest.mark.parametrize("mode", ["k-way", "recursive"])
def test_metis_cuts_as_few_edges_as_in_dgl(mode, dgl):
    needed("pymetis")
    src, dst = caves().add_self_loop().edges()
    cuts = []
    for lib in minidgl, dgl:
        parts = lib.metis_partition_assignment(lib.graph((src, dst)), 4, mode=mode)
        cuts.append((parts[src] != parts[dst]).sum())
        assert parts.dtype == torch.int64 and parts.bincount().max() <= 52
    assert cuts[0] <= 1.2 * cuts[1]
    order = minidgl.reorder_graph(caves(), "metis", permute_config={"k": 8}).ndata[NID]
    assert (order // 25).unique_consecutive().numel() == 8


def test_metis_balances_classes_and_edges(backend):
    needed("pymetis")
    g, train = caves(), torch.arange(200) < 40
    parts = minidgl.metis_partition_assignment(g, 4, balance_ntypes=train)
    assert parts[train].bincount().tolist() == [10] * 4 and parts[~train].bincount().max() <= 42
    assert minidgl.metis_partition_assignment(g, 4, objtype="vol").bincount().max() <= 52
    g.add_edges(torch.randint(50, (2000,)), torch.randint(50, (2000,)))
    for classes in None, train:
        parts = minidgl.metis_partition_assignment(g, 4, classes, balance_edges=True)
        assert parts[g.edges()[1]].bincount().max() < 1.15 * g.num_edges() / 4


@pytest.mark.parametrize("hops", [0, 1, 2])
@pytest.mark.parametrize("reshuffle", [False, True])
def test_parts_and_their_halos_are_dgls(hops, reshuffle, dgl):
    parts = torch.arange(12) % 3
    found = partition.split(made(minidgl, 3, 12, 25), parts.numpy(), 3, hops, reshuffle)
    expected = dgl.partition_graph_with_halo(made(dgl, 3, 12, 25), parts, hops, reshuffle)[0]
    for i in range(3):
        torch.testing.assert_close(contents(found[i]), contents(expected[i]))


def test_every_node_is_in_one_part():
    needed("pymetis")
    found = minidgl.metis_partition(caves(), 3, extra_cached_hops=1)
    inner = [g.ndata[NID][g.ndata["inner_node"].bool()] for g in found.values()]
    assert list(found) == [0, 1, 2] and torch.cat(inner).sort().values.tolist() == [*range(200)]


G = made(minidgl, 0)
MISTAKES = {
    "node_permute_algo='rcm'": lambda: minidgl.reorder_graph(G, "rcm"),
    "permute_config={'k'": lambda: minidgl.reorder_graph(G, "metis"),
    "each of the 9 nodes once": lambda: minidgl.reorder_graph(
        G, "custom", permute_config={"nodes_perm": [0] * 9}
    ),
    "at least one graph": lambda: minidgl.merge([]),
    "need the same types": lambda: minidgl.merge([G, awkward_graph(0, 7, 4)]),
    "batch's 1 graphs, but is 1": lambda: minidgl.slice_batch(G, 1),
    "needs a block": lambda: minidgl.block_to_graph(G),
    "SciPy sparse": lambda: minidgl.bipartite_from_scipy(torch.eye(2), *"aeb"),
    "k must be from 1": lambda: minidgl.metis_partition(G, 10),
    "a class for each of 9": lambda: minidgl.metis_partition(G, 2, balance_ntypes=[0, 1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(DGLError, match=message):
        MISTAKES[message]()
