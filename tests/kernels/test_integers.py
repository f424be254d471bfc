"""Integer messages are exact until a mean divides them. Python's integers are the reference."""

import operator

import pytest
import torch

import minidgl
from minidgl import ops

NOW = 1_700_000_000_000_000_000  # in nanoseconds: six of them overflow int64


@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        ("sub", [NOW + 10, NOW + 20], [NOW, NOW]),
        ("add", [NOW + 1, -NOW], [0, 2]),
        ("mul", [NOW + 1, NOW], [3, -3]),
        ("add", [NOW] * 300, [1] * 300),
        ("sub", [-NOW] * 7, [NOW] * 7),
    ],
)
def test_sums_and_means(every_backend, op, x, w):
    g = minidgl.graph((torch.arange(len(x)), torch.zeros(len(x)).long()))
    total, operands = sum(map(getattr(operator, op), x, w)), (torch.tensor(x), torch.tensor(w))
    means = ops.gspmm(g, op, "mean", *operands)
    assert means.tolist() == torch.tensor([total / len(x)] + [0.0] * (len(x) - 1)).tolist()
    if abs(total) < 2**63:
        assert ops.gspmm(g, op, "sum", *operands)[0].item() == total
