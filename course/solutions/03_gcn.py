"""`fn.mean` gives 0 to a node without messages, so there is no division by 0 to guard against."""

from torch import nn

import minidgl.function as fn


class Sage(nn.Module):
    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.own = nn.Linear(in_feats, out_feats)
        self.heard = nn.Linear(in_feats, out_feats, bias=False)

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = h
            g.update_all(fn.copy_u("h", "m"), fn.mean("m", "mean"))
            return self.own(h) + self.heard(g.ndata["mean"])
