"""A solution of homework 2."""

from torch import nn

import minidgl.function as fn


def smooth(g, x):
    """S x."""
    g = g.add_self_loop()
    with g.local_scope():
        g.ndata["h"] = x * g.out_degrees().unsqueeze(1) ** -0.5
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
        return g.ndata["h"] * g.in_degrees().unsqueeze(1) ** -0.5


class GCN(nn.Module):
    """relu(S x W + b), where `self.linear` holds W and b. Mind where the bias goes."""

    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.linear = nn.Linear(in_feats, out_feats)

    def forward(self, g, x):
        return self.linear(smooth(g, x)).relu()


class SGC(nn.Module):
    """S^k x W + b."""

    def __init__(self, in_feats, out_feats, k):
        super().__init__()
        self.linear, self.k = nn.Linear(in_feats, out_feats), k

    def forward(self, g, x):
        for _ in range(self.k):
            x = smooth(g, x)
        return self.linear(x)
