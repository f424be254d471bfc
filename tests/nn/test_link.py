"""`EdgePredictor`, against DGL's."""

import pytest
import torch

from minidgl import nn
from tests.nn.cases import WIDTH, assert_one_seed_gives_one_model
from tests.reference import assert_same


@pytest.mark.parametrize("op", ["dot", "cos", "ele", "cat"])
@pytest.mark.parametrize("sizes", [(), (WIDTH, 3, True)])
def test_edge_predictor_is_dgls(op, sizes, dgl):
    assert_one_seed_gives_one_model(lambda nn: nn.EdgePredictor(op, *sizes), dgl)
    ours, theirs = nn.EdgePredictor(op, *sizes), dgl.nn.EdgePredictor(op, *sizes)
    ours.load_state_dict(theirs.state_dict())
    ends = [torch.randn(6, WIDTH, requires_grad=True) for _ in range(2)]
    assert_same(ours(*ends), theirs(*ends), ends)
