"""Homework 2, after lessons 3 to 5: GCN and SGC, without the layers of `minidgl.nn`.

Both use S. Add a self-loop to every node, whether it has one or not. Then an edge u -> v has the
weight 1 / sqrt(out-degree of u * in-degree of v), where the degrees count those loops.
"""

from torch import nn

import minidgl.function as fn  # noqa: F401


def smooth(g, x):
    """S x."""
    raise NotImplementedError


class GCN(nn.Module):
    """relu(S x W + b), where `self.linear` holds W and b. Mind where the bias goes."""

    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.linear = nn.Linear(in_feats, out_feats)

    def forward(self, g, x):
        raise NotImplementedError


class SGC(nn.Module):
    """S^k x W + b."""

    def __init__(self, in_feats, out_feats, k):
        super().__init__()
        self.linear, self.k = nn.Linear(in_feats, out_feats), k

    def forward(self, g, x):
        raise NotImplementedError
