"""ShaDow, GraphSAINT and Cluster-GCN."""

import pickle

import pytest
import torch

import minidgl
from minidgl import EID, NID, DGLError
from minidgl.dataloading import ClusterGCNSampler, DataLoader, SAINTSampler, ShaDowKHopSampler
from tests.conftest import needed
from tests.reference import awkward_graph, skewed_graph


def assert_induced(part, g, hidden=()):
    src, dst = g.edges()
    inside = torch.isin(src, part.ndata[NID]) & torch.isin(dst, part.ndata[NID])
    assert sorted(part.edata[EID].tolist()) == [e for e in inside.nonzero() if e not in hidden]
    assert torch.equal(part.ndata[NID][part.edges()[0]], src[part.edata[EID]])


@pytest.mark.parametrize("hidden", [None, torch.arange(0, 60, 3)])
def test_shadow_reaches_dgls_nodes(hidden, dgl):
    g, seeds = awkward_graph(0, 30, num_edges=60), torch.tensor([5, 2])
    inputs, outputs, part = ShaDowKHopSampler([-1, -1]).sample(g, seeds, hidden)
    theirs = dgl.dataloading.ShaDowKHopSampler([-1, -1]).sample(dgl.graph(g.edges()), seeds, hidden)
    assert sorted(inputs.tolist()) == sorted(theirs[0].tolist())
    assert sorted(part.edata[EID].tolist()) == sorted(theirs[2].edata[EID].tolist())
    assert torch.equal(inputs, part.ndata[NID]) and torch.equal(inputs[:2], outputs)
    assert_induced(part, g, () if hidden is None else hidden)


def test_shadow_takes_several_relations_as_dgl_does(dgl):
    edges = {r: tuple(torch.randint(9, (2, 14))) for r in [("a", "r", "b"), ("b", "s", "a")]}
    seeds, hidden, found = {"a": torch.tensor([3, 1])}, {("b", "s", "a"): torch.arange(5)}, []
    for lib in minidgl, dgl:
        g, sampler = lib.heterograph(edges), lib.dataloading.ShaDowKHopSampler([-1, -1, -1])
        inputs, _, part = sampler.sample(g, seeds, hidden)
        found.append([inputs, {r: part.edges[r].data[EID] for r in edges}])
    torch.testing.assert_close(
        *[[{k: x.sort().values for k, x in d.items()} for d in f] for f in found]
    )


def test_shadow_predicts_edges_that_it_does_not_see():
    g = skewed_graph(30, 200)
    sampler = minidgl.dataloading.as_edge_prediction_sampler(ShaDowKHopSampler([3]), exclude="self")
    for _, pairs, part in DataLoader(g, torch.arange(20), sampler, batch_size=10):
        assert_induced(part, g, pairs.edata[EID])


@pytest.mark.parametrize(("mode", "budget"), [("node", 4), ("edge", 3), ("walk", (2, 2))])
def test_saint_includes_nodes_as_often_as_dgl_does(mode, budget, dgl):
    edges, shares = skewed_graph(10, 30).edges(), []
    dgl.seed(0)
    for lib in minidgl, dgl:
        g, sampler = lib.graph(edges, num_nodes=10), lib.dataloading.SAINTSampler(mode, budget)
        parts = [sampler.sample(g, None) for _ in range(400)]
        shares.append(torch.cat([part.ndata[NID] for part in parts]).bincount(minlength=10) / 400)
        assert_induced(parts[0], g)
    torch.testing.assert_close(*shares, rtol=0, atol=0.13)  # 3.7 standard deviations at the worst


def test_saint_forgets_the_last_graph_and_repeats_in_workers():
    sampler, g = SAINTSampler("node", 9, prefetch_ndata=["x"]), skewed_graph(50, 200)
    small = minidgl.graph(([0], [1]))
    small.ndata["x"], g.ndata["x"] = torch.ones(2), torch.arange(50)
    sampler.sample(small, None)
    found = []
    for workers in 0, 1:
        torch.manual_seed(0)
        loader = DataLoader(g, torch.arange(3), sampler, num_workers=workers)
        found.append([part.ndata["x"].tolist() for part in loader])
    assert found[0] == found[1] and len({*map(tuple, found[0])}) == 3


def test_an_epoch_of_clusters_covers_each_node_once(tmp_path):
    needed("pymetis")
    g = skewed_graph(60, 200)
    sampler = ClusterGCNSampler(g, 6, tmp_path / "parts")
    parts = list(DataLoader(g, torch.arange(6), sampler, batch_size=2, shuffle=True))
    assert sorted(torch.cat([part.ndata[NID] for part in parts]).tolist()) == [*range(60)]
    assert_induced(parts[0], g)


def test_the_cache_of_clusters_is_never_stale_and_spares_other_files(tmp_path):
    needed("pymetis")
    path, first, second = tmp_path / "parts", skewed_graph(60, 200), skewed_graph(60, 200, seed=1)
    stamps = []
    for g in first, first, second:
        fresh = ClusterGCNSampler(g, 4, None).partition_node_ids
        assert torch.equal(ClusterGCNSampler(g, 4, path).partition_node_ids, fresh)
        stamps.append(path.stat().st_ino)
    assert stamps[0] == stamps[1] != stamps[2] and list(tmp_path.iterdir()) == [path]
    path.write_bytes(foreign := pickle.dumps([1, 2]))
    assert torch.equal(ClusterGCNSampler(second, 4, path).partition_node_ids, fresh)
    assert path.read_bytes() == foreign


def test_mistakes_are_named():
    for message, call in {
        "mode='nodes'": lambda: SAINTSampler("nodes", 5),
        r"\(walks, length\)": lambda: SAINTSampler("walk", 5),
        "nothing for mode='edge'": lambda: SAINTSampler("edge", 1).sample(minidgl.Graph(), None),
        "fanouts must be a list": lambda: ShaDowKHopSampler(5),
    }.items():
        with pytest.raises(DGLError, match=message):
            call()
