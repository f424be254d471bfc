import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
from minidgl import DGLError
from minidgl.nn import APPNPConv, GraphConv, SGConv
from minidgl.teaching import smoothing


@pytest.fixture
def club():
    return minidgl.data.KarateClubDataset()[0]


def test_the_figures_are_those_of_the_dense_formula(club):
    A = torch.tensor(nx.to_numpy_array(nx.karate_club_graph(), weight=None)).float()
    looped, x = A + torch.eye(34), torch.randn(34, 5)
    S = looped / (looped.sum(0) * looped.sum(1, keepdim=True)).sqrt()
    layer, labels, mask = SGConv(5, 2, k=2, cached=True), club.ndata["label"], club.nodes() < 20
    g, ks = club.add_self_loop(), [0, 1, 5, 40]
    before = layer(g, x)
    alone, modelled = (
        smoothing(club, x, ks=ks),
        smoothing(layer, g, x, labels=labels, mask=mask, ks=ks),
    )
    for i, k in enumerate(ks):
        h = S.matrix_power(k) @ x
        apart = 1 - F.normalize(h) @ F.normalize(h).T
        for found in alone, modelled:
            assert found.linked[i] == pytest.approx(apart[A > 0].mean().item(), abs=1e-5)
            assert found.overall[i] == pytest.approx(apart.mean().item(), abs=1e-5)
        assert modelled.accuracy[i] == (layer.fc(h).argmax(1) == labels)[mask].float().mean()
    assert torch.equal(layer(g, x), before) and layer.training and not alone.accuracy
    assert "accuracy, as trained" in str(modelled) and not layer.fc._forward_pre_hooks


def test_a_students_own_layer_and_one_that_does_not_over_smooth(club):
    class Mine(nn.Module):
        def __init__(self):
            super().__init__()
            self.K = 2

        def forward(self, g, x):
            for _ in range(self.K):
                x = minidgl.ops.copy_u_mean(g, x)
            return x

    g, mine = club.add_self_loop(), Mine()
    assert smoothing(mine, g, torch.eye(34)).overall[-1] < 1e-6 and mine.K == 2
    assert smoothing(APPNPConv(2, 0.2), g, torch.eye(34)).overall[-1] > 0.3


@pytest.mark.parametrize(("nodes", "edges"), [(2, 0), (3000, 9000)])
def test_the_page_stays_small_and_the_dice_stay_put(nodes, edges):
    g, x = minidgl.rand_graph(nodes, edges), torch.ones(nodes).to_sparse()
    dice = torch.get_rng_state()
    page = smoothing(g, x, ks=[0, 3], labels=g.nodes() % 3).html()
    assert len(page) < 100_000 and "NaN" not in page and torch.equal(dice, torch.get_rng_state())


def test_bad_arguments(club):
    x = torch.ones(34, 2)
    for args, options, message in [
        ((x, club), {}, "Use smoothing"),
        ((club, x[:3]), {}, "each of 34"),
        ((club, x), {"labels": x}, "one integer"),
        ((club, x), {"ks": [-1]}, "at least 0"),
        ((club, x / 0), {}, "NaN or infinity"),
        ((GraphConv(2, 2), club, x), {}, "number of hops"),
    ]:
        with pytest.raises(DGLError, match=message):
            smoothing(*args, **options)


@pytest.mark.parametrize("layer", [minidgl.nn.TAGConv, minidgl.nn.ChebConv])
def test_a_layer_with_a_weight_for_each_hop_is_refused(club, layer):
    with pytest.raises(DGLError, match="a weight for each hop"):
        smoothing(layer(5, 2, 2), club.add_self_loop(), torch.randn(34, 5))
