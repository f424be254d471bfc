"""Blocks, loaders, edge prediction and walks on graphs with several relations."""

import pytest
import torch
import torch.distributed as dist

import minidgl
import minidgl.function as fn
from minidgl import EID, NID, DGLError, sampling
from minidgl.dataloading import (
    DataLoader,
    NeighborSampler,
    as_edge_prediction_sampler,
    negative_sampler,
)
from tests.hetero.twins import assert_same

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "rev_buys", "user")
TAGS = ("tag", "marks", "item")


@pytest.fixture
def g():
    buys = minidgl.rand_bipartite(*BUYS, 30, 12, 120).edges()
    tags = minidgl.rand_bipartite(*TAGS, 4, 12, 10).edges()
    edges = {BUYS: buys, BOUGHT: buys[::-1], TAGS: tags}
    g = minidgl.heterograph(edges, {"user": 30, "item": 12, "tag": 4})
    g.ndata["x"] = {t: torch.randn(g.num_nodes(t), 2) for t in g.ntypes}
    return g


def layer(g, x):
    with g.local_scope():
        g.srcdata["h"] = x
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "o"))
        return {t: g.dstdata["o"].get(t, 0) + x[t][: g.num_dst_nodes(t)] for t in x}


def pairs(block, etype):
    u, v = block.edges(etype=etype)
    u, v = block.srcnodes[etype[0]].data[NID][u], block.dstnodes[etype[2]].data[NID][v]
    return set(zip(u.tolist(), v.tolist()))


def test_full_blocks_compute_what_the_whole_graph_does(g):
    whole = layer(g, layer(g, g.ndata["x"]))
    seeds = {"item": torch.arange(12), "user": torch.arange(5, 25)}
    seen = {"item": [], "user": []}
    sampler = NeighborSampler([-1, -1], prefetch_node_feats={"user": ["x"]}, prefetch_labels=["x"])
    for inputs, outputs, blocks in DataLoader(g, seeds, sampler, batch_size=7, shuffle=True):
        assert_same(blocks[0].srcdata["x"], {t: g.ndata["x"][t][ids] for t, ids in inputs.items()})
        found = layer(blocks[1], layer(blocks[0], blocks[0].srcdata["x"]))
        for ntype, ids in outputs.items():
            torch.testing.assert_close(found[ntype], whole[ntype][ids])
            seen[ntype] += ids.tolist()
    assert {t: sorted(x) for t, x in seen.items()} == {t: x.tolist() for t, x in seeds.items()}


def test_fanouts_count_by_relation_and_empty_ones_stay(g):
    fanouts = {"buys": 3, "rev_buys": 5, TAGS: 0}
    _, outputs, [block] = NeighborSampler([fanouts]).sample(g, {"item": [4, 1]})
    assert block.canonical_etypes == g.canonical_etypes and list(outputs) == ["item"]
    assert block.srctypes == block.dsttypes == g.ntypes
    assert block.in_degrees(etype="buys").tolist() == [3, 3]
    assert block.num_edges(TAGS) == block.num_edges(BOUGHT) == block.num_src_nodes("tag") == 0
    u, v = g.find_edges(block.edges["buys"].data[EID], "buys")
    assert pairs(block, BUYS) == set(zip(u.tolist(), v.tolist()))


def test_weights_hold_for_the_relations_that_have_them(g):
    g.edges["buys"].data["p"] = torch.arange(120) < 10
    with pytest.warns(UserWarning, match="is the reverse of"):
        sample = g.sample_neighbors({"item": g.nodes("item")}, 20, prob="p")
    assert sorted(sample.edges["buys"].data[EID].tolist()) == list(range(10))
    assert sample.num_edges("marks") == 10


def test_a_bipartite_graph_can_be_sampled():
    g = minidgl.heterograph({BUYS: ([0, 1, 2], [0, 0, 1])})
    inputs, _, [block] = NeighborSampler([5]).sample(g, {"item": [0]})
    assert {t: x.tolist() for t, x in inputs.items()} == {"item": [0], "user": [0, 1]}
    assert block.edata[EID].tolist() == [0, 1] and block.in_degrees().tolist() == [2]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("negatives", [negative_sampler.Uniform, negative_sampler.GlobalUniform])
def test_reverse_types_hides_edges_and_their_reverses(g, shuffled, negatives):
    if shuffled:  # the reverses then have other ids
        g = minidgl.to_simple(g)
    sampler = as_edge_prediction_sampler(
        NeighborSampler([-1, -1]),
        "reverse_types",
        reverse_etypes={"buys": "rev_buys"},
        negative_sampler=negatives(2),
    )
    seeds = {"buys": torch.arange(20), BOUGHT: torch.arange(100, 120)}
    for _, true, false, blocks in DataLoader(g, seeds, sampler, batch_size=10, shuffle=True):
        hidden = pairs(true, BUYS) | {pair[::-1] for pair in pairs(true, BOUGHT)}
        items = set(true.nodes["item"].data[NID].tolist())
        assert (
            pairs(blocks[1], BUYS)
            == {(u, v) for u, v in zip(*(x.tolist() for x in g.edges(etype=BUYS))) if v in items}
            - hidden
        )
        for block in blocks:
            assert not hidden & (pairs(block, BUYS) | {p[::-1] for p in pairs(block, BOUGHT)})
        assert_same([true.ndata[NID], false.ndata[NID]], [blocks[1].dstdata[NID]] * 2)
        for etype in g.canonical_etypes:
            assert false.num_edges(etype) == 2 * true.num_edges(etype)
            ends = g.find_edges(true.edges[etype].data[EID], etype)
            assert pairs(true, etype) == set(zip(*(x.tolist() for x in ends)))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches(g, start):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"no {start} here")
    found = []
    for options in {}, {"num_workers": 2, "multiprocessing_context": start}:
        torch.manual_seed(1)
        sampler = as_edge_prediction_sampler(NeighborSampler([2, 2]), "self")
        found.append(
            list(
                DataLoader(
                    g,
                    {"buys": range(20), TAGS: [1]},
                    sampler,
                    batch_size=8,
                    shuffle=True,
                    **options,
                )
            )
        )
    assert_same(*found)


def test_ranks_divide_seeds_of_all_types(g, monkeypatch):
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    monkeypatch.setattr("minidgl.dataloading.loader.compare_indices", lambda ids: None)
    seen = []
    for rank in range(2):
        monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
        seeds = {"user": range(7), "item": range(3)}
        loader = DataLoader(g, seeds, NeighborSampler([1]), use_ddp=True, shuffle=True)
        seen += [(t, int(ids)) for _, outputs, _ in loader for t, ids in outputs.items()]
    assert sorted(seen) == sorted((t, i) for t in seeds for i in seeds[t])


def test_walks_follow_the_metapath(g):
    path = ["marks", "rev_buys", "buys"]
    traces, eids, types = sampling.random_walk(g, [0, 1, 2, 3] * 9, metapath=path, return_eids=True)
    assert [g.ntypes[i] for i in types] == ["tag", "item", "user", "item"]
    live = traces[:, -1] >= 0
    assert live.any()
    for i, etype in enumerate(path):
        assert_same(g.find_edges(eids[live, i], etype), traces[live, i : i + 2].unbind(1))


def test_pinsage_keeps_the_most_visited_as_dgl_does(dgl):
    edges = {BUYS: ([0, 1, 2, 3], [1, 2, 3, 2]), BOUGHT: ([0, 1, 2, 3], [0, 1, 2, 3])}
    found = []
    for lib in minidgl, dgl:  # every node has one way on, so the walks are certain
        g, seeds = lib.heterograph(edges), torch.tensor([0, 3])
        found.append(lib.sampling.PinSAGESampler(g, "item", "user", 4, 0.0, 3, 2)(seeds))
        path = ["buys", "rev_buys"]
        found.append(lib.sampling.RandomWalkNeighborSampler(g, 4, 1.0, 3, 2, path)(seeds))
    assert_same(found[:2], found[2:])


def test_create_block_takes_several_relations(dgl):
    edges = {BUYS: ([0, 2], [1, 0]), TAGS: ([1], [1]), BOUGHT: ([0], [0])}
    counts = {"user": 4, "item": 2, "tag": 2}, {"item": 2, "user": 1}
    assert_same(
        *[[lib.create_block(edges), lib.create_block(edges, *counts)] for lib in (minidgl, dgl)]
    )


def predicted(g, **options):
    return as_edge_prediction_sampler(NeighborSampler([1]), **options).sample(g, {"buys": [0]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.sample_neighbors({"item": [0]}, {"buys": 1}), r"no number for \[\('item'"),
        (lambda g: g.sample_neighbors([0], 1), r"dict by node type, of \['item', 'tag', 'user'\]"),
        (lambda g: g.sample_neighbors({"item": [0]}, 1, prob="p"), "'p' is not a field"),
        (lambda g: DataLoader(g, [0], NeighborSampler([1])), "dict by node type"),
        (lambda g: DataLoader(g, {"item": [12]}, NeighborSampler([1])), "nodes of type 'item'"),
        (lambda g: sampling.random_walk(g, [0], length=2), "without a metapath"),
        (lambda g: sampling.random_walk(g, [0], metapath=["buys", "buys"]), "does not start"),
        (lambda g: sampling.PinSAGESampler(g, "item", "tag", 1, 0, 1, 1), "relations are"),
        (lambda g: predicted(g, exclude="reverse_types"), "needs reverse_etypes"),
        (
            lambda g: predicted(g, exclude="reverse_types", reverse_etypes={"buys": "marks"}),
            "not its reverse",
        ),
        (lambda g: predicted(g, negative_sampler=lambda g, e: {"buys": ([0], [20])}), "only 12"),
        (lambda g: minidgl.to_block(g, {"item": range(12), "user": [0]}), "lacks it under 'user'"),
    ],
)
def test_bad_input_is_named(g, call, message):
    with pytest.raises(DGLError, match=message):
        call(g)
