"""Counts against exact probabilities, on fixed seeds. A right sampler fails once in 10,000."""

from collections import Counter
from itertools import combinations, permutations, product
from math import prod

import pytest
import torch
from scipy.stats import chisquare

import minidgl
from minidgl import EID, NID, sampling
from minidgl.dataloading import FastGCNSampler, NeighborSampler, negative_sampler
from tests.reference import awkward_graph, skewed_graph

DRAWS = 6000
WEIGHTS = [1.0, 0.0, 2.0, 3.0, 0.5]


def assert_drawn_from(found, chances):
    counts, chances = Counter(found), {k: p for k, p in chances.items() if p > 0}
    assert set(counts) <= set(chances)
    scale = counts.total() / sum(chances.values())
    test = chisquare([counts[k] for k in chances], [p * scale for p in chances.values()])
    assert test.pvalue > 1e-4


def draw_from_star(fanout, **options):
    """Each row holds the edges that the hub got in one draw."""
    g = minidgl.graph(([1, 2, 3, 4, 5], [0] * 5))
    g.edata["w"] = torch.tensor(WEIGHTS)
    g.edata["mask"] = g.edata["w"] > 0
    [block] = NeighborSampler([fanout], **options).sample_blocks(g, [0] * DRAWS)[2]
    return block.edata[EID].view(DRAWS, -1).tolist()


@pytest.mark.parametrize("fanout", [1, 2, 4])
def test_uniform_subsets_are_equally_likely(fanout):
    found = [tuple(sorted(row)) for row in draw_from_star(fanout)]
    assert_drawn_from(found, dict.fromkeys(combinations(range(5), fanout), 1))


@pytest.mark.parametrize("prob", [None, "w"])
def test_draws_with_replacement_are_independent(prob):
    w = WEIGHTS if prob else [1] * 5
    chances = {pair: w[pair[0]] * w[pair[1]] for pair in product(range(5), repeat=2)}
    assert_drawn_from(map(tuple, draw_from_star(2, prob=prob, replace=True)), chances)


@pytest.mark.parametrize("fanout", [1, 2, 3])
def test_weighted_draws_without_replacement_come_one_by_one(fanout):
    def chance(order):
        left = [sum(WEIGHTS) - sum(WEIGHTS[e] for e in order[:i]) for i in range(fanout)]
        return prod(WEIGHTS[e] / total for e, total in zip(order, left))

    chances = {order: chance(order) for order in permutations(range(5), fanout)}
    assert_drawn_from(map(tuple, draw_from_star(fanout, prob="w")), chances)


def test_a_mask_is_uniform_over_its_edges():
    found = [tuple(sorted(row)) for row in draw_from_star(2, mask="mask")]
    assert_drawn_from(found, dict.fromkeys(combinations([0, 2, 3, 4], 2), 1))


def test_tiny_weights_beside_a_huge_one_keep_their_ratio():
    g = minidgl.graph(([1, 2, 3], [0] * 3))
    g.edata["w"] = torch.tensor([1e-30, 1e30, 3e-30])
    rows = sampling.sample_neighbors(g, [0] * DRAWS, 2, prob="w").edata[EID].view(-1, 2)
    assert_drawn_from(map(tuple, rows.tolist()), {(1, 0): 1, (1, 2): 3})


@pytest.mark.parametrize("prob", [None, "w"])
def test_walks_follow_the_transition_matrix(prob):
    edges = {(0, 1): 1.0, (0, 2): 3.0, (1, 0): 2.0, (1, 1): 1.0, (1, 2): 4.0}  # 2 is a dead end
    g = minidgl.graph(list(edges))
    g.edata["w"], stop = torch.tensor(list(edges.values())), [0.1, 0.3]

    def step(u, v, i):
        out = {b: w if prob else 1 for (a, b), w in edges.items() if a == u}
        if not out:
            return float(v == -1)
        return stop[i] if v == -1 else (1 - stop[i]) * out.get(v, 0) / sum(out.values())

    chances = {(0, a, b): step(0, a, 0) * step(a, b, 1) for a, b in product(range(-1, 3), repeat=2)}
    walks, _ = sampling.random_walk(
        g, [0] * DRAWS, length=2, prob=prob, restart_prob=torch.tensor(stop)
    )
    assert_drawn_from(map(tuple, walks.tolist()), chances)


@pytest.mark.parametrize("num_dst", [None, 4])
@pytest.mark.parametrize("no_loops", [True, False])
def test_global_negatives_are_uniform_over_pairs_without_an_edge(num_dst, no_loops):
    g = awkward_graph(0, num_dst=num_dst)
    free = set(product(range(7), range(num_dst or 7))) - set(zip(*(x.tolist() for x in g.edges())))
    free = {(u, v) for u, v in free if u != v or num_dst or not no_loops}

    def draw(count, replace):
        ends = sampling.global_uniform_negative_sampling(g, count, no_loops, replace)
        return list(zip(*(ids.tolist() for ids in ends)))

    assert_drawn_from(draw(DRAWS, True), dict.fromkeys(free, 1))
    assert_drawn_from([pair for _ in range(200) for pair in draw(5, False)], dict.fromkeys(free, 1))
    assert sorted(draw(1000, False)) == sorted(free)


def test_per_source_negatives_keep_the_source():
    g = awkward_graph(0)
    src, dst = negative_sampler.Uniform(1000)(g, [3, 5])
    assert torch.equal(src, g.edges()[0][[3, 5]].repeat_interleave(1000))
    assert_drawn_from(dst.tolist(), dict.fromkeys(range(7), 1))


def gcn_matrix():
    g = minidgl.graph(([0, 0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 3, 2, 0, 1, 4, 4, 4]))
    a = torch.zeros(6, 6, dtype=torch.float64).index_put_(g.edges()[::-1], torch.ones(1).double())
    return g, a / torch.outer(a.sum(1).clamp(min=1), a.sum(0).clamp(min=1)).sqrt()


def as_matrix(block):
    u, v = block.edges()
    ends = block.dstdata[NID][v], block.srcdata[NID][u]
    return torch.zeros(6, 6).index_put_(ends, block.edata["weight"], accumulate=True).double()


@pytest.mark.parametrize("neighbors_only", [False, True])
def test_fastgcn_draws_by_squared_column_norm(neighbors_only):
    (g, s), seeds, t = gcn_matrix(), [1, 2], 100_000
    q = s.square().sum(0) * (s[seeds].any(0) if neighbors_only else 1)
    q /= q.sum()
    [block] = FastGCNSampler([t], neighbors_only).sample_blocks(g, seeds)[2]
    draws = (as_matrix(block).sum(0) / s[seeds].sum(0) * t * q).nan_to_num()
    torch.testing.assert_close(draws, draws.round(), atol=0.02, rtol=0)
    found = Counter({u: round(n) for u, n in enumerate(draws.tolist()) if n})
    chances = {u: float(q[u]) for u in (0, 1, 3)}
    if not neighbors_only:
        found["others"], chances["others"] = t - found.total(), 1 - sum(chances.values())
    assert found.total() == t
    assert_drawn_from(found, chances)


@pytest.mark.parametrize("neighbors_only", [False, True])
def test_two_layers_of_fastgcn_estimate_s_squared_without_bias(neighbors_only):
    (g, s), seeds, runs = gcn_matrix(), [1, 2, 4], 1000
    sampler = FastGCNSampler([6, 4], neighbors_only)
    samples = (map(as_matrix, sampler.sample_blocks(g, seeds)[2]) for _ in range(runs))
    estimates = torch.stack([(second @ first)[seeds] for first, second in samples])
    error, noise = estimates.mean(0) - (s @ s)[seeds], estimates.std(0) / runs**0.5
    assert (error.abs() <= 4.5 * noise).all()
    assert noise.max() < 0.03  # so that a bias of any size that matters would show


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("prob", [None, "w"])
def test_compiled_and_interpreted_loops_give_one_sample(prob, replace):
    g = skewed_graph(60, 600)
    g.edata["w"] = (torch.rand(600) - 0.3).relu()
    found = []
    for backend in "torch", "numba":
        torch.manual_seed(1)
        with minidgl.config.using(backend=backend):
            sampler = NeighborSampler([-1, 3, 4], prob=prob, replace=replace)
            blocks = sampler.sample_blocks(g, range(20))[2]
        found.append([(b.srcdata[NID], b.edata[EID], b.edges()) for b in blocks])
    torch.testing.assert_close(*found)
