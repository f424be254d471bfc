"""Long compiled loops return to Python often, for Ctrl-C, and their results do not show where."""

import pytest
import torch

import minidgl
from minidgl.geometry import farthest, farthest_point_sampler
from minidgl.sampling import node2vec
from minidgl.structure import numpy_view

CALLS = {
    "node2vec": lambda g: minidgl.sampling.node2vec_random_walk(g, g.nodes(), 0.5, 2, 9, "p"),
    "depth first": lambda g: torch.cat(minidgl.dfs_edges_generator(g, g.nodes())),
    "distances": minidgl.shortest_dist,
    "farthest": lambda g: farthest_point_sampler(g.edata["p"].view(2, -1, 2), 20),
    "neighbours": lambda g: g.sample_neighbors(g.nodes().repeat(40), 3, prob="p").edges(),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_loop_is_cut_into_pieces(name, monkeypatch):
    g, calls, found = minidgl.rand_graph(40, 240), [], []
    g.edata["p"] = torch.rand(240)

    def counted(function, steps):
        return lambda *args: (calls.append(function), function(*args))[1]

    monkeypatch.setattr(numpy_view, "loop", counted)
    for piece in 2**22, 10:
        for module in numpy_view, node2vec, farthest:
            monkeypatch.setattr(module, "PIECE", piece)
        calls.clear()
        torch.manual_seed(0)
        found.append(CALLS[name](g))
    assert len(calls) > 3
    torch.testing.assert_close(*found)


def test_a_hub_sees_a_write_through_numpy_in_a_field_of_any_size():
    edges = 4_300_000
    g = minidgl.graph((torch.zeros(edges).int(), (torch.arange(edges) >= 1000).int()))
    g.edata["p"] = torch.ones(edges)
    g.sample_neighbors([0], 1, prob="p")
    g.edata["p"].numpy()[501] = 1e12
    assert g.sample_neighbors([0], 1, prob="p").edata[minidgl.EID].tolist() == [501]
