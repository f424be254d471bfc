"""Selection by rank, against a loop over the nodes."""

from math import inf, isnan, nan

import pytest
import torch

import minidgl
from minidgl.core.formula import Plan
from minidgl.core.topology import Topology
from minidgl.ops.ranks import edge_at, pick, ranked


@pytest.fixture(params=["reference", "numba"], autouse=True)
def route(request):
    with minidgl.config.using(backend=request.param):
        yield


def skewed(degrees=(0, 1, 2, 3, 5, 8, 9, 0, 17, 33, 4, 0), sources=7):
    dst = torch.repeat_interleave(torch.tensor(degrees))
    dst = dst[torch.randperm(len(dst))]
    return Topology(torch.randint(sources, dst.shape), dst, sources, len(degrees))


def by_loops(topology, messages, first, count, descending=False, mode="sort"):
    first = torch.as_tensor(first).expand(topology.num_dst).tolist()
    flat = messages.reshape(len(messages), -1)
    out = torch.zeros(topology.num_dst, count, flat.shape[1], dtype=torch.int64)
    for node, start in enumerate(first):
        for feature, column in enumerate(flat[topology.dst == node].T.tolist()):
            keys = [(1, 0) if isnan(x) else (0, x) for x in column]
            order = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
            for rank in range(max(start, 0), min(start + count, len(keys))):
                key = (1, 0) if mode == "median" and (1, 0) in keys else keys[order[rank]]
                out[node, rank - start, feature] = (
                    order[rank] if mode == "sort" else keys.index(key)
                )
    return out.view(topology.num_dst, count, *messages.shape[1:])


def awkward(*shape):
    """Many ties, both zeros, both infinities, and NaN of both signs."""
    pool = torch.cat([torch.tensor([0.0, -0.0, inf, -inf, nan, -nan]), torch.randn(20)])
    return pool[torch.randint(len(pool), shape)]


@pytest.mark.parametrize("mode", ["sort", "kthvalue", "median"])
@pytest.mark.parametrize(("place", "row"), [("u", (3,)), ("e", ())])
def test_ranks_are_those_of_a_stable_sort(mode, place, row):
    t = skewed()
    keys, degrees = awkward(t.count(place), *row), t.degrees("v")
    messages = keys[t.src] if place == "u" else keys
    for first, count in (
        (0, 1),
        (0, 4),
        (2, 6),
        (0, 40),
        (degrees // 2, 1),
        (degrees - 3, 3),
        (0, 0),
    ):
        for descending in {False, mode != "median"}:
            expected = by_loops(t, messages, first, count, descending, mode)
            assert torch.equal(ranked(t, keys, place, first, count, descending, mode), expected)


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        (torch.float64, (2,)),
        (torch.bfloat16, (2,)),
        (torch.int64, (2,)),
        (torch.bool, (2,)),
        (torch.float32, (3, 45)),
    ],
)
def test_dtypes_and_wide_rows(dtype, row):
    t = skewed()
    keys = (3 * torch.randn(t.num_edges, *row)).round().to(dtype)
    keys = keys + 2**60 if dtype is torch.int64 else keys
    for first in 0, t.degrees("v") - 2:
        assert torch.equal(ranked(t, keys, "e", first, 2, True), by_loops(t, keys, first, 2, True))


def test_a_median_has_torchs_values():
    t = skewed()
    x, middle = awkward(t.num_edges, 3), (t.degrees("v") - 1) // 2
    found = pick(t, x, "e", ranked(t, x, "e", middle, 1, mode="median", ids="e"))
    for node in t.dst.unique():
        expected = x[t.dst == node].median(0).values
        torch.testing.assert_close(found[node, 0], expected, equal_nan=True, rtol=0, atol=0)


def test_keys_may_be_a_formula():
    t = skewed()
    x, w = torch.randn(7, 3), torch.randn(t.num_edges, 1)
    plan = Plan(("mul", 0, 1), "ue", "e", "sum", (3,), (3,), torch.float32)
    assert torch.equal(ranked(t, (plan, [x, w]), "e", 0, 3), by_loops(t, x[t.src] * w, 0, 3))
    dot, scores = plan._replace(out_shape=(1,)), (x[t.src] * w).sum(1, keepdim=True)
    assert torch.equal(ranked(t, (dot, [x, w]), "e", 0, 3), by_loops(t, scores, 0, 3))


@pytest.mark.parametrize("row", [(), (1, 1), (2, 1), (2, 3)])
def test_pick_reads_the_mailbox_at_the_positions(row):
    t = skewed()
    x, keys = torch.randn(7, 2, 3), torch.randn(t.num_edges, *row)
    positions = ranked(t, keys, "e", 0, 2)
    eids, sources = (ranked(t, keys, "e", 0, 2, ids=ids) for ids in "eu")
    assert torch.equal(eids, edge_at(t, positions))
    assert torch.equal(sources, edge_at(t, positions, "u"))
    for found in pick(t, x, "u", eids), pick(t, x, "u", sources, "u"), pick(t, x[t.src], "e", eids):
        for node in t.dst.unique():
            index = positions[node].view(2, *(row or (1, 1))).expand(2, 2, 3)
            assert torch.equal(found[node], x[t.src[t.dst == node]].gather(0, index))


@pytest.mark.parametrize("place", "ue")
def test_gradients(place):
    t = skewed((0, 1, 4, 2), 4)
    x = torch.randn(t.count(place), 2, dtype=torch.float64, requires_grad=True)

    def top(x):
        return pick(t, x, place, ranked(t, x, place, 0, 2, True, ids="e")) ** 2

    assert torch.autograd.gradcheck(top, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(top, x)
    torch.testing.assert_close(torch.func.vmap(top)(torch.stack([x, -x]))[1], top(-x))


def test_a_graph_without_edges():
    t, x = skewed((0, 0)), torch.randn(7, 3, requires_grad=True)
    out = pick(t, x, "u", edge_at(t, ranked(t, x, "u", 0, 2)))
    assert torch.equal(out, torch.zeros(2, 2, 3))
    assert not torch.autograd.grad(out.sum(), x)[0].any()


def test_threads_share_a_large_graph():
    t, threads = skewed((0, 3000, *range(60), 0), 5000), torch.get_num_threads()
    x, middle = torch.randn(5000, 3), t.degrees("v") // 2
    torch.set_num_threads(2)
    try:
        wide = ranked(t, x.repeat(1, 45), "u", middle, 1)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(wide, by_loops(t, x[t.src], middle, 1).repeat(1, 1, 45))
