"""A solution of homework 3."""

from torch import nn

import minidgl
import minidgl.function as fn


class GATv2(nn.Module):
    """Score an edge u -> v by a(leaky_relu(send(x[u]) + hear(x[v]), 0.2)). Return the sum of
    send(x[u]), weighted by the softmax of the scores in v's mailbox; 0 if that is empty."""

    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.send, self.hear = nn.Linear(in_feats, out_feats), nn.Linear(in_feats, out_feats)
        self.a = nn.Linear(out_feats, 1, bias=False)

    def forward(self, g, x):
        with g.local_scope():
            g.ndata["sent"], g.ndata["heard"] = self.send(x), self.hear(x)
            g.apply_edges(fn.u_add_v("sent", "heard", "sum"))
            score = self.a(nn.functional.leaky_relu(g.edata["sum"], 0.2))
            g.edata["alpha"] = minidgl.ops.edge_softmax(g, score)
            g.update_all(fn.u_mul_e("sent", "alpha", "m"), fn.sum("m", "h"))
            return g.ndata["h"]


class Readout(nn.Module):
    """One row for each graph of a batch: the sum of its nodes' `x`, weighted by the softmax of
    gate(x) within that graph. `g.batch_num_nodes()` has the size of each graph, and
    `minidgl.softmax_nodes` and `minidgl.sum_nodes` work on one graph at a time."""

    def __init__(self, in_feats):
        super().__init__()
        self.gate = nn.Linear(in_feats, 1, bias=False)

    def forward(self, g, x):
        with g.local_scope():
            g.ndata["score"] = self.gate(x)
            g.ndata["h"] = minidgl.softmax_nodes(g, "score") * x
            return minidgl.sum_nodes(g, "h")
