"""`Sequential`, `JumpingKnowledge` and `LabelPropagation`, against DGL's."""

import pytest
import torch

import minidgl
from minidgl import nn
from tests.nn.cases import WIDTH, G, assert_one_seed_gives_one_model, build
from tests.reference import assert_same


def test_sequential_gives_each_layer_its_block():
    sampler = minidgl.dataloading.MultiLayerFullNeighborSampler(2)
    inputs, _, blocks = sampler.sample_blocks(G, [1, 2])
    model, x = nn.Sequential(nn.SAGEConv(WIDTH, 3, "mean"), nn.GINConv()), torch.randn(7, WIDTH)
    torch.testing.assert_close(model(blocks, x[inputs]), model(G, x)[1:3])


@pytest.mark.parametrize("mode", ["cat", "max", "lstm"])
def test_jumping_knowledge_is_dgls(mode, dgl):
    def make(nn):
        return nn.JumpingKnowledge(mode, WIDTH, 3)

    assert_one_seed_gives_one_model(make, dgl)
    ours, theirs = make(nn), make(dgl.nn)
    ours.load_state_dict(theirs.state_dict())
    layers = [torch.randn(6, WIDTH).relu().requires_grad_() for _ in range(3)]  # with ties
    assert_same(ours(layers), theirs(layers), layers)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm_type": "row", "clamp": False},
        {"normalize": True},
        {"reset": True, "clamp": False},
    ],
)
def test_label_propagation_is_dgls(options, dgl):
    ours, theirs = (lib.nn.LabelPropagation(3, 0.8, **options) for lib in (minidgl, dgl))
    g, their_g = build(minidgl, "ordinary"), build(dgl, "ordinary")
    classes, scores = torch.arange(7) % 3, torch.rand(7, 4, requires_grad=True)
    for mask in None, classes > 0, torch.tensor([4, 0, 1]):
        for labels in classes, classes[:, None], scores > 0.5:
            torch.testing.assert_close(ours(g, labels, mask), theirs(their_g, labels, mask))
        assert_same(ours(g, scores, mask), theirs(their_g, scores, mask), [scores])
