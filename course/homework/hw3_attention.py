"""Homework 3, after lessons 6 to 8: attention, without the layers of `minidgl.nn`."""

from torch import nn

import minidgl  # noqa: F401
import minidgl.function as fn  # noqa: F401


class GATv2(nn.Module):
    """Score an edge u -> v by a(leaky_relu(send(x[u]) + hear(x[v]), 0.2)). Return the sum of
    send(x[u]), weighted by the softmax of the scores in v's mailbox; 0 if that is empty."""

    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.send, self.hear = nn.Linear(in_feats, out_feats), nn.Linear(in_feats, out_feats)
        self.a = nn.Linear(out_feats, 1, bias=False)

    def forward(self, g, x):
        raise NotImplementedError


class Readout(nn.Module):
    """One row for each graph of a batch: the sum of its nodes' `x`, weighted by the softmax of
    gate(x) within that graph. `g.batch_num_nodes()` has the size of each graph, and
    `minidgl.softmax_nodes` and `minidgl.sum_nodes` work on one graph at a time."""

    def __init__(self, in_feats):
        super().__init__()
        self.gate = nn.Linear(in_feats, 1, bias=False)

    def forward(self, g, x):
        raise NotImplementedError
