"""However the edges arrive, the parts add up to the graph."""

from unittest import mock

import pytest
import torch
import torch.distributed as dist

import minidgl
from minidgl import EID, NID, DGLError, distributed, nn, ops
from minidgl.distributed import building
from tests.conftest import needed
from tests.distributed.one_process import NODES, compare, noise, small_graph


def from_edges(cuts):
    g, rank = small_graph(), dist.get_rank()
    mine, w = slice(*cuts[rank : rank + 2]), noise(100, 2)
    src, dst = g.edges()
    part = distributed.graph((src[mine].tolist(), dst[mine].int()), NODES, {"w": w[mine]})
    assert torch.equal(part.edata["w"], w[part.edata[EID]])
    assert torch.equal(
        torch.stack(part.global_edges()), torch.stack((src, dst))[:, part.edata[EID]]
    )
    compare(g, part, ops.u_mul_e_max)
    return part.ndata[NID].tolist()


@pytest.mark.parametrize("cuts", [(0, 100), (0, 7, 100), (0, 0, 99, 100)])
def test_ranks_bring_any_share_of_the_edges(ranks, cuts):
    found = ranks(len(cuts) - 1, from_edges, cuts)
    assert [node for nodes in found for node in nodes] == list(range(NODES))


def sizes(edges, count):
    part = distributed.graph(edges if dist.get_rank() == 0 else ([], []), count)
    assert part.gather(part.out_degrees()) is None or dist.get_rank() == 0
    return part.num_nodes(), part.num_edges()


def test_tiny_graphs(ranks):
    assert ranks(3, sizes, ([], []), None) == [(0, 0)] * 3
    assert sorted(ranks(3, sizes, ([0], [0]), None)) == [(0, 0), (0, 0), (1, 1)]
    assert ranks(3, sizes, ([], []), 6) == [(2, 0)] * 3


def test_ranges_balance_nodes_and_edges_together(ranks):
    dst = (torch.rand(200_000) ** 3 * 50_000).long()
    for nodes, edges in ranks(3, sizes, (dst.flip(0), dst), 50_000):
        assert nodes / 50_000 + edges / 200_000 == pytest.approx(2 / 3, abs=0.01)


def huge_ids():
    rank = dist.get_rank()
    mine, other = (torch.tensor([2**40 + r]) for r in (rank, 1 - rank))
    part = distributed.Part(building.Split.of(mine, other, mine, mine, torch.tensor([1 - rank])))
    return ops.copy_u_sum(part, part.ndata[NID]).item(), part.global_edges()[0].item()


def test_global_ids_need_not_fit_32_bits(ranks):
    assert ranks(2, huge_ids) == [(2**40 + 1,) * 2, (2**40,) * 2]


def shuffled_grid(side=20):
    ids = torch.randperm(side * side).view(side, side)
    src = torch.cat([ids[1:].flatten(), ids[:, 1:].flatten()])
    dst = torch.cat([ids[:-1].flatten(), ids[:, :-1].flatten()])
    return minidgl.add_reverse_edges(minidgl.graph((src, dst)))


def halo(owner, installed=True):
    g = shuffled_grid()
    with mock.patch.object(building, "find_spec", lambda _: installed or None):
        part = distributed.partition(g, owner)
    compare(g, part, ops.u_mul_e_sum)
    assert 120 < part.num_nodes() < 147
    return len(set(part.global_edges()[0].tolist()) - set(part.ndata[NID].tolist()))


def test_metis_is_the_default_where_it_is_installed(ranks):
    needed("pymetis")
    assert max(ranks(3, halo, None)) < 50
    assert ranks(3, halo, None, False) == ranks(3, halo, "ranges")
    assert min(ranks(3, halo, "ranges")) > 150


def from_file(path):
    g = minidgl.load_graphs(path, mmap=True)[0][0]
    part = distributed.partition(g, "ranges")
    assert part.idtype is torch.int32 and part.gdata["y"].tolist() == [7]
    assert torch.equal(part.edata["w"], g.edata["w"][part.edata[EID]])
    layer = nn.GraphConv(4, 2, allow_zero_in_degree=True).double()
    expected = layer(g, g.ndata["x"])[part.ndata[NID]]
    torch.testing.assert_close(layer(part, part.ndata["x"]), expected)


def test_a_mapped_file_and_its_fields(ranks, tmp_path):
    g = small_graph().int()
    g.ndata["x"], g.edata["w"], g.gdata["y"] = noise(NODES, 4), noise(100), torch.tensor([7])
    minidgl.save_graphs(tmp_path / "g.bin", [g])
    ranks(2, from_file, tmp_path / "g.bin")


def bad_input():
    g, rank = small_graph(), dist.get_rank()
    two_types = minidgl.heterograph({("a", "r", "b"): ([0], [0])})
    calls = {
        "edges must be a tuple": lambda: distributed.graph([(0, 1)] if rank else ([0], [1])),
        "holds the id -1": lambda: distributed.graph(([0], [-rank])),
        "need at least 6": lambda: distributed.graph(([0], [5 * rank]), 3),
        r"num_nodes=3.*\n.*num_nodes=4": lambda: distributed.graph(([0], [1]), 3 + rank),
        r"edata\['w'\]": lambda: distributed.graph(([0], [1]), 2, {"w": torch.ones(1 + rank)}),
        "checksum": lambda: distributed.partition(g.reverse() if rank else g),
        "owners with checksum": lambda: distributed.partition(g, [rank] * NODES),
        "24 ranks below 2": lambda: distributed.partition(g, [2] * NODES),
        r"\(1, 0\)": lambda: distributed.partition(g, [0]),
        "not an option": lambda: distributed.partition(g, "random"),
        "one set of nodes": lambda: distributed.partition(two_types),
        "Expected a minidgl graph": lambda: distributed.partition("g.bin"),
    }
    for message, call in calls.items():
        with pytest.raises(DGLError, match=message):
            call()


def test_bad_input_on_one_rank_is_reported_on_all(ranks):
    ranks(2, bad_input)
