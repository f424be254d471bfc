"""What is held out stays out, or a warning says that it does not."""

import warnings

import networkx as nx
import pytest
import torch

import minidgl
from minidgl.dataloading import NeighborSampler, as_edge_prediction_sampler


@pytest.fixture
def g():
    rates, tags = ([0, 1], [0, 2]), ([0, 1], [1, 1])
    edges = {("user", "rates", "film"): rates, ("film", "rated", "user"): rates[::-1]}
    g = minidgl.heterograph(edges | {("film", "tagged", "user"): tags})
    g.edges["rates"].data["seen"] = torch.tensor([True, False])
    return g


def test_a_reverse_relation_without_the_mask_warns(g):
    sampler = NeighborSampler([9], mask="seen")
    with pytest.warns(UserWarning, match="'rated'.* is the reverse of .*no field 'seen'"):
        sampler.sample(g, {"user": [1]})
    g.edges["rated"].data["seen"] = g.edges["rates"].data["seen"]
    with warnings.catch_warnings(action="error"):  # 'tagged' is no reverse
        [block] = sampler.sample(g, {"user": [1]})[2]
    assert block.num_edges("rated") == 0 and block.num_edges("tagged") == 2


def test_reverse_etypes_without_the_predicted_relation_warns(g):
    def block(pairs):
        sampler = as_edge_prediction_sampler(NeighborSampler([9]), "reverse_types", None, pairs)
        return sampler.sample(g, {"rates": torch.tensor([1])})[-1][0]

    with pytest.warns(UserWarning, match="leaves out 'rates'"):
        block({})
    with warnings.catch_warnings(action="error"):
        assert block({"rated": "rates"}).num_edges("rated") == 0


def test_splits_share_no_negative_pair(tmp_path):
    class Club(list):
        name = "club"

    club = Club([minidgl.from_networkx(nx.karate_club_graph())])
    task = minidgl.data.AsLinkPredDataset(club, [0.5, 0.25, 0.25], save_dir=tmp_path)
    pairs = []
    for (positive, _), (u, v) in task.val_edges, task.test_edges:
        assert len(u) == 3 * len(positive) and not club[0].has_edges_between(u, v).any()
        pairs.append(set(map(frozenset, zip(u.tolist(), v.tolist()))))
    assert not pairs[0] & pairs[1]
