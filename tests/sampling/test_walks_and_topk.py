"""node2vec's walks, packed traces and the heaviest edges, against DGL and their definitions."""

from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

import minidgl
from minidgl import EID, DGLError
from minidgl.sampling import node2vec_random_walk, pack_traces, select_topk
from tests.reference import awkward_graph, skewed_graph


@pytest.mark.parametrize("k", [0, 2, 70, -1])
def test_the_heaviest_edges_are_dgls(k, dgl, backend):
    edges, weights = skewed_graph(30, 400).edges(), torch.randperm(400)
    for nodes, options, weight in [
        (None, {}, weights.float()),
        ([7, 0, 3], {"edge_dir": "out", "ascending": True, "copy_ndata": False}, weights.double()),
        ([0, 1], {}, weights + 2**60),  # as large as times in nanoseconds
    ]:
        found = []
        for lib in minidgl, dgl:
            g = lib.graph(edges, num_nodes=30)
            g.edata["w"], g.ndata["x"] = weight, torch.arange(30)
            top = lib.sampling.select_topk(g, k, "w", nodes, **options)
            found.append((top.num_nodes(), top.edges(), dict(top.ndata), dict(top.edata)))
            assert list(g.ndata) == ["x"]
        torch.testing.assert_close(*found)


def test_ties_go_to_the_lower_id(backend):
    g = minidgl.graph(([1] * 90, [0] * 90))
    g.edata["w"] = torch.arange(90) > 0
    for k in 3, 80:
        top = select_topk(g, k, "w", copy_edata=False)
        assert list(top.edata) == [EID] and top.edata[EID].tolist() == [*range(1, k + 1)]


SRC, DST = [0, 0, 1, 1, 1, 1, 1, 2, 2, 3, 0], [1, 2, 0, 2, 3, 4, 3, 0, 1, 1, 3]
WEIGHTS = [3.0, 1, 1, 2, 1, 0.5, 0, 1, 1, 1, 1]


def chances(p, q, weights):
    """Of each pair of edges that a walk from node 0 can take."""
    found = {}
    firsts = [e for e in range(11) if SRC[e] == 0]
    for first in firsts:
        biased = {
            e: weights[e] / (p if DST[e] == 0 else 1 if (DST[e], 0) in zip(SRC, DST) else q)
            for e in range(11)
            if SRC[e] == DST[first] and weights[e]
        }
        share = weights[first] / sum(weights[e] for e in firsts) / sum(biased.values())
        found |= {(first, e): share * weight for e, weight in biased.items()}
    return found


def assert_walks_by_definition(lib, p, q, prob):
    g = lib.graph((SRC, DST))
    g.edata["w"] = torch.tensor(WEIGHTS)
    nodes, eids = lib.sampling.node2vec_random_walk(g, [0] * 3000, p, q, 2, prob, return_eids=True)
    assert torch.equal(nodes[:, 1:], torch.tensor(DST)[eids])
    seen, expected = (
        Counter(map(tuple, eids.tolist())),
        chances(p, q, WEIGHTS if prob else [1] * 11),
    )
    assert seen.keys() <= expected.keys()
    counts = [seen[pair] for pair in expected], [3000 * chance for chance in expected.values()]
    assert chisquare(*counts).pvalue > 1e-4


@pytest.mark.parametrize("prob", [None, "w"])
@pytest.mark.parametrize(("p", "q"), [(0.5, 3), (30, 0.02)])
def test_walks_follow_their_definition(p, q, prob, backend):
    assert_walks_by_definition(minidgl, p, q, prob)


def test_that_definition_is_dgls(dgl):
    dgl.seed(0)
    assert_walks_by_definition(dgl, 0.5, 3, None)


def test_walks_repeat_on_any_back_end_and_end_at_a_sink():
    g, found = awkward_graph(0, 12).int(), []
    for backend in "torch", "numba":
        torch.manual_seed(0)
        with minidgl.config.using(backend=backend):
            found.append(node2vec_random_walk(g, torch.arange(1200) % 12, 1e-9, 2, 3))
    assert torch.equal(*found) and found[0].dtype == torch.int32
    assert found[0][11].tolist() == [11, -1, -1, -1]


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_packed_traces_are_dgls(idtype, dgl, backend):
    g = awkward_graph(0, 12).astype(idtype)
    traces, types = minidgl.sampling.random_walk(g, g.nodes(), length=4, restart_prob=0.2)
    types = types + torch.arange(5, dtype=idtype)
    torch.testing.assert_close(pack_traces(traces, types), dgl.sampling.pack_traces(traces, types))


def test_mistakes_are_named():
    g = minidgl.graph(([0, 0], [1, 1]))
    g.edata.update(nan=torch.tensor([1, torch.nan]), wide=torch.ones(2, 2))
    for message, call in {
        "nan on edge 1": lambda: select_topk(g, 1, "nan"),
        "one real number for each": lambda: select_topk(g, 1, "wide"),
        "nodes holds the id 2": lambda: select_topk(g, 1, "nan", [2]),
        "must be positive": lambda: node2vec_random_walk(g, [0], 0, 1, 2),
        "edge 1 the weight nan": lambda: node2vec_random_walk(g, [0], 1, 1, 2, "nan"),
        r"\(walks, length\)": lambda: pack_traces(torch.ones(2, 3), torch.ones(2)),
    }.items():
        with pytest.raises(DGLError, match=message):
            call()
