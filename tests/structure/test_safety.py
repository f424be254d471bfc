"""What compiled loops read is alive and checked, and their results do not depend on threads."""

import os
import subprocess
import sys
from collections import Counter
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import minidgl
from minidgl import EID, NID, DGLError, sampling
from minidgl.dataloading import NeighborSampler, transport
from minidgl.runtime import memory
from minidgl.structure import neighbor_sampling, sampling_loops
from tests.sampling.test_distributions import assert_drawn_from


def answers(g):
    minidgl.seed(0)
    nodes = g.nodes()
    u, v = g.edges()
    blocks = NeighborSampler([3, 9]).sample_blocks(g, nodes)[2]
    blocks += NeighborSampler([4], prob="p").sample_blocks(g, nodes)[2]
    return [
        g.in_edges(nodes, "all"),
        g.subgraph(nodes[::2]).edges(),
        g.edge_ids(u, v),
        g.has_edges_between(v, u),
        g.successors(3),
        sampling.random_walk(g, nodes, length=3, prob="p"),
        sampling.global_uniform_negative_sampling(g, 5),
        [(b.edges(), b.srcdata[NID], b.edata[EID]) for b in blocks],
    ]


def weighted(nodes, edges):
    u, v = torch.randint(nodes, (edges,)), (nodes * torch.rand(edges) ** 4).long()
    g = minidgl.graph((u, v), num_nodes=nodes)
    g.edata["p"] = (torch.rand(edges) - 0.2).relu()
    return g


def test_answers_outlive_a_move_to_shared_memory(backend):
    g = weighted(200, 1000)
    before, topology = answers(g), g.topology
    moved = [topology.src, topology.dst, *topology.compressed("u"), *topology.compressed("v")]
    litter = [torch.zeros_like(x.share_memory_()) for x in moved * 5]  # takes the freed memory
    torch.testing.assert_close(answers(g), before)
    assert litter


def test_sending_a_graph_moves_nothing_that_another_thread_may_be_reading():
    g = minidgl.rand_graph(50, 200)
    index = [g.topology.src, g.topology.dst, *g.topology.compressed("v")]
    addresses = [x.data_ptr() for x in index]
    sent = transport.pack(g, {})
    for x in g, sent:
        other = ForkingPickler.loads(ForkingPickler.dumps(x))
    assert [x.data_ptr() for x in index] == addresses
    torch.testing.assert_close(transport.unpack(other, {}).edges(), g.edges())


def test_any_number_of_threads_gives_the_same_bits():
    g, threads, found = weighted(9000, 90_000), torch.get_num_threads(), []
    try:
        for count in 1, 2, 5:
            torch.set_num_threads(count)
            with minidgl.config.using(backend="numba"):
                found.append(answers(g))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found[1:], [found[0]] * 2)


def test_fields_that_shrank_in_place_are_refused(backend):
    g = weighted(20, 100)
    g.ndata["x"] = torch.ones(20, 2)
    g.edata["p"].data, g.ndata["x"].data = torch.ones(3), torch.ones(3, 2)
    for call in (
        lambda: g.sample_neighbors([0], 2, prob="p"),
        lambda: sampling.random_walk(g, [0], length=2, prob="p"),
        lambda: minidgl.topk_nodes(g, "x", 2),
        lambda: minidgl.sum_nodes(g, "x"),
        lambda: minidgl.batch([g, g]),
    ):
        with pytest.raises(DGLError, match=r"shape \([36],"):
            call()


@pytest.mark.parametrize("count", [20, 3000])
def test_compiled_and_numpy_forms_agree(count):
    g, nodes, found = weighted(count, 10 * count), torch.randperm(count)[: count // 2], []
    for backend in "torch", "numba":
        with minidgl.config.using(backend=backend):
            parts = [
                g.in_subgraph(nodes, relabel_nodes=True),
                g.subgraph(nodes),
                g.line_graph(False),
            ]
            parts += [minidgl.to_block(g.in_subgraph([0, 1]), [1, 0]), minidgl.compact_graphs(g)]
            found.append([(part.edges(), dict(part.srcdata), dict(part.edata)) for part in parts])
    torch.testing.assert_close(*found)


def test_few_ids_of_a_large_graph_are_renumbered_as_they_appear(backend):
    g = minidgl.graph(([90_000, 7, 90_000, 50], [50, 50, 3, 3]))
    block = minidgl.to_block(g, [50, 3])
    assert block.srcdata[NID].tolist() == [50, 3, 90_000, 7]
    assert block.edges()[0].tolist() == [2, 3, 2, 0]


def test_ids_may_change_after_the_call(backend):
    g, ids = weighted(20, 100), np.array([3, 1])
    g.ndata["x"] = torch.arange(20)
    parts = g.subgraph(ids), g.edge_subgraph(ids), NeighborSampler([2]).sample_blocks(g, ids)[2][0]
    ids[:] = 10**9
    parts[0].ndata[NID].fill_(10**9)
    assert parts[0].ndata["x"].tolist() == parts[2].dstdata["x"].tolist() == [3, 1]
    assert torch.equal(parts[1].edata["p"], g.edata["p"][[3, 1]])


FIRST_CALLS = """
from concurrent.futures import ThreadPoolExecutor
import torch, minidgl
g = minidgl.rand_graph(3000, 110_000)
def work(_):
    sample = g.sample_neighbors(g.nodes(), 10)
    assert torch.equal(sample.in_degrees(), g.in_degrees().clamp(max=10))
    assert g.subgraph(g.nodes()).num_edges() == minidgl.to_block(g).num_edges() == 110_000
    assert torch.equal(g.edge_ids(*g.edges()), g.edges("eid"))
list(ThreadPoolExecutor(4).map(work, range(4)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("disabled", ["0", "1"])
def test_first_calls_from_several_threads_with_and_without_numba(disabled):
    environment = os.environ | {"NUMBA_DISABLE_JIT": disabled}
    subprocess.run([sys.executable, "-c", FIRST_CALLS], env=environment, check=True, timeout=300)


def test_topk_ranks_integers_exactly():
    g = minidgl.batch([minidgl.rand_graph(3, 0), minidgl.rand_graph(1, 0)])
    g.ndata["x"] = torch.tensor([[2**60], [2**60 + 1], [2**60 - 1], [-(2**63)]])
    values, positions = minidgl.topk_nodes(g, "x", 2)
    assert values[..., 0].tolist() == [[2**60 + 1, 2**60], [-(2**63), 0]]
    assert positions[0, :, 0].tolist() == [1, 0] and positions[1, 0, 0] == 0


def star(leaves, weights=None):
    g = minidgl.graph((torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.int64)))
    g.edata["p"] = torch.ones(leaves) if weights is None else weights
    return g


def test_a_hubs_draws_follow_its_weights(backend):
    weights = torch.zeros(2 * neighbor_sampling.HUB)
    weights[[5, 300, 1000]] = torch.tensor([1.0, 2.0, 5.0])
    g = star(len(weights), weights)
    drawn = g.sample_neighbors([0] * 1500, 1, prob="p", replace=True).edata[EID]
    assert_drawn_from(drawn.tolist(), {5: 1, 300: 2, 1000: 5})
    drawn = g.sample_neighbors([0] * 1500, 2, prob="p").edata[EID].view(-1, 2)
    w = {5: 1, 300: 2, 1000: 5}
    chances = {(a, b): w[a] * w[b] / (8 - w[a]) for a in w for b in w if a != b}
    assert_drawn_from(map(tuple, drawn.tolist()), chances)
    assert Counter(g.sample_neighbors([0, 0], 9, prob="p").edata[EID].tolist()) == dict.fromkeys(
        w, 2
    )


def test_a_hub_of_more_than_the_marks_gives_distinct_edges(backend):
    drawn = star(5000).sample_neighbors([0] * 300, 64).edata[EID].view(300, 64)
    assert (drawn.sort().values.diff() > 0).all()
    assert_drawn_from((drawn // 500).flatten().tolist(), dict.fromkeys(range(10), 1))


def test_a_hubs_weights_are_read_once_a_call(monkeypatch):
    class Counted(np.ndarray):
        reads = 0

        def __getitem__(self, key):
            Counted.reads += 1
            return super().__getitem__(key)

    loop = sampling_loops.weighted
    monkeypatch.setattr(
        sampling_loops, "weighted", lambda *a: loop(*a[:4], a[4].view(Counted), *a[5:])
    )
    g = star(2000)
    back = minidgl.reverse(g, copy_edata=True)
    with minidgl.config.using(backend="torch"):
        g.sample_neighbors([0, 0], 5, prob="p")
        sampling.random_walk(back, [0] * 10, length=1, prob="p")
    assert 2 * 2000 <= Counted.reads < 2 * 2200


@pytest.mark.parametrize("how", ["in place", "data", "numpy", "replaced", "inference"])
def test_a_hub_sees_its_weights_change(how, backend):
    with torch.inference_mode(how == "inference"):
        g = star(2000)
        g.sample_neighbors([0], 3, prob="p")
        old, new = g.edata["p"], (torch.arange(2000) % 250 == 1) | (torch.arange(2000) % 251 == 0)
        if how == "replaced":
            g.edata["p"] = new
        elif how == "numpy":
            old.numpy()[:] = new.numpy()
        else:
            (old.data if how == "data" else old).copy_(new)
        drawn = g.sample_neighbors([0], 100, prob="p").edata[EID]
    assert sorted(drawn.tolist()) == new.nonzero()[:, 0].tolist()


TOO_LARGE = {
    "khop_graph": lambda g: minidgl.khop_graph(g, 2),
    "line_graph": minidgl.line_graph,
    "metapath": lambda g: minidgl.metapath_reachable_graph(g, ["_E", "_E"]),
    "in_edges": lambda g: g.in_edges([0] * 20_000),
    "in_subgraph": lambda g: g.in_subgraph([0] * 20_000),
    "sample_neighbors": lambda g: g.sample_neighbors([0] * 20_000, -1),
    "random_walk": lambda g: sampling.random_walk(g, g.nodes(), length=20_000),
    "rand_graph": lambda g: minidgl.rand_graph(10**6, 4 * 10**8),
    "knn_graph": lambda g: minidgl.knn_graph(torch.zeros(20_000, 1), 20_000),
    "add_nodes": lambda g: minidgl.add_nodes(g, 4 * 10**8),
    "batch": lambda g: minidgl.batch([g] * 10_000),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_result_that_cannot_fit_is_refused(name, monkeypatch):
    monkeypatch.setattr(memory, "room", lambda device: 1e9)
    with pytest.raises(DGLError, match=r"would make [\d.]+e\+08 (nodes or )?edges, and so needs"):
        TOO_LARGE[name](minidgl.add_reverse_edges(star(20_000)))


def test_paths_that_lead_nowhere_cost_nothing():
    n = 50_000  # two steps through the hub make 2.5e9 paths, of which none goes further
    ins, outs, chain = (
        torch.arange(1, n + 1),
        torch.arange(n + 1, 2 * n + 1),
        2 * n + torch.arange(1, 5),
    )
    g = minidgl.graph(
        (torch.cat([ins, 0 * outs, chain[:-1]]), torch.cat([0 * ins, outs, chain[1:]]))
    )
    assert [x.tolist() for x in minidgl.khop_graph(g, 3).edges()] == [[chain[0]], [chain[3]]]


def test_a_high_power_of_a_cycle_is_quick():
    ring = minidgl.graph(([0, 1, 2], [1, 2, 0]))
    assert minidgl.khop_graph(ring, 10**9).edges()[1].tolist() == [1, 2, 0]


def test_choice():
    rows = torch.arange(8).view(4, 2)
    assert sorted(minidgl.random.choice(rows, 4, replace=False).tolist()) == rows.tolist()
    drawn = minidgl.random.choice(3, (50, 40), prob=torch.tensor([2, 0, 6]))
    assert_drawn_from(drawn.flatten().tolist(), {0: 2, 2: 6})
    with pytest.raises(DGLError, match="Cannot choose 4"):
        minidgl.random.choice(3, 4, replace=False)


class Built(torch.nn.Module):
    def forward(self, src, dst, x, w, sizes):
        g = minidgl.graph((src, dst), num_nodes=x.shape[0])
        g.set_batch_num_nodes(sizes)
        g.ndata["x"], g.edata["w"] = x, w
        g = minidgl.add_reverse_edges(g, copy_edata=True).remove_self_loop()
        del g.edata[EID]
        g = g.add_self_loop()
        g.update_all(minidgl.function.u_mul_e("x", "w", "m"), minidgl.function.sum("m", "o"))
        two = minidgl.heterograph(
            {("a", "r", "a"): (src, dst), ("a", "s", "a"): (dst, src)}, {"a": x.shape[0]}
        )
        two.ndata["x"] = g.ndata["o"]
        two.update_all(minidgl.function.copy_u("x", "m"), minidgl.function.sum("m", "o"))
        return minidgl.mean_nodes(g, "o"), minidgl.sum_edges(g, "w"), two.ndata["o"]


def test_graphs_are_built_and_edited_under_export():
    def inputs(*sizes):
        g = minidgl.batch([minidgl.rand_graph(n, n * n // 2) for n in sizes])
        return (
            *g.edges(),
            torch.randn(sum(sizes), 2),
            torch.randn(g.num_edges(), 1),
            torch.tensor(sizes),
        )

    free = [{0: torch.export.Dim.DYNAMIC}] * 5
    exported = torch.export.export(Built(), inputs(3, 4), dynamic_shapes=free).module()
    other = inputs(5, 0, 6, 2)
    torch.testing.assert_close(exported(*other), Built()(*other))


def fan(edges, weights):
    g = minidgl.graph((torch.zeros(edges).long(), torch.arange(1, edges + 1)))
    g.edata["w"] = weights
    return g


WEIGHTED = [
    lambda g, n: minidgl.sampling.random_walk(g, [0] * n, length=1, prob="w")[0][:, 1],
    lambda g, n: minidgl.sampling.node2vec_random_walk(g, [0] * n, 2, 3, 1, "w")[:, 1],
    lambda g, n: g.sample_neighbors([0], n, "out", "w", replace=True).edges()[1],
]


@pytest.mark.parametrize("draw", WEIGHTED)
@pytest.mark.parametrize("how", ["fused step", "data", "numpy"])
def test_a_hub_sees_changes_that_torch_does_not_count(draw, how, backend):
    w = torch.ones(1000, requires_grad=how == "fused step")
    draw(g := fan(1000, w), 3)
    if how == "fused step":
        w.grad = torch.zeros(1000).index_fill(0, torch.tensor(399), -1e12)
        torch.optim.SGD([w], lr=1, fused=True).step()
    else:
        (w.data if how == "data" else w.numpy())[399] = 1e12
    assert draw(g, 3).tolist() == [400] * 3


@pytest.mark.parametrize("draw", WEIGHTED)
@pytest.mark.parametrize("edges", [100, 1000])
def test_weights_whose_sum_would_overflow_are_refused(draw, edges, backend):
    with pytest.raises(minidgl.DGLError, match="at most 1e"):
        draw(fan(edges, torch.full((edges,), 1e307, dtype=torch.float64)), 5)
    assert len(draw(fan(edges, torch.full((edges,), 1e298, dtype=torch.float64)), 40).unique()) > 20


def test_node2vec_follows_a_hubs_weights(backend):
    w = torch.zeros(2000).index_put((torch.tensor([0, 700, 1999]),), torch.tensor([1.0, 2.0, 5.0]))
    found, counts = WEIGHTED[1](fan(2000, w), 4000).unique(return_counts=True)
    assert found.tolist() == [1, 701, 2000]
    torch.testing.assert_close(counts / 4000, torch.tensor([1, 2, 5]) / 8, atol=0.04, rtol=0)


def test_walks_and_radius_graphs_that_cannot_fit_are_refused_before_they_start():
    with pytest.raises(minidgl.DGLError, match="node2vec_random_walk would make"):
        minidgl.sampling.node2vec_random_walk(fan(3, torch.ones(3)), [0] * 10**5, 1, 1, 10**6)
    with pytest.raises(minidgl.DGLError, match=r"^radius_graph would make"):
        minidgl.radius_graph(torch.rand(100_000, 3), 2.0)
