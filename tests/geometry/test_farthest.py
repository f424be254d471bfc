"""Farthest point sampling, against DGL's."""

import pytest
import torch

from minidgl import DGLError
from minidgl.geometry import farthest_point_sampler


@pytest.mark.parametrize("shape", [(1, 5, 1), (3, 40, 3), (5, 900, 7)])
def test_samples_are_dgls(shape, dgl, backend):
    from dgl.geometry import farthest_point_sampler as theirs

    count = min(shape[1], 30)
    for pos in torch.randn(shape), torch.randint(3, shape).float():  # the second is full of ties
        torch.testing.assert_close(farthest_point_sampler(pos, count, 2), theirs(pos, count, 2))


def test_each_set_starts_anywhere_and_repeats_with_the_seed():
    pos, found = torch.rand(1, 4, 2).expand(100, 4, 2), []
    for _ in range(2):
        torch.manual_seed(0)
        found.append(farthest_point_sampler(pos, 4))
    assert torch.equal(*found) and set(found[0][:, 0].tolist()) == {0, 1, 2, 3}
    assert (found[0].sort(1).values == torch.arange(4)).all()
    assert farthest_point_sampler(pos, 0).shape == (100, 0)


def test_mistakes_are_named():
    pos = torch.rand(2, 4, 3)
    for message, arguments in {
        r"\(sets, points, D\).*\(4, 3\)": (pos[0], 2),
        "only 4 points": (pos, 5),
        "start_idx holds the id 4": (pos, 2, 4),
        "nan or inf": (pos / 0, 2),
    }.items():
        with pytest.raises(DGLError, match=message):
            farthest_point_sampler(*arguments)
