"""Each relation sends a field of its own, multiplied on the nodes as lesson 7 advises."""

from torch import nn

import minidgl.function as fn


class RGCN(nn.Module):
    def __init__(self, in_feats, out_feats, etypes):
        super().__init__()
        self.own = nn.Linear(in_feats, out_feats)
        self.heard = nn.ModuleDict({r: nn.Linear(in_feats, out_feats, bias=False) for r in etypes})

    def forward(self, g, h):
        with g.local_scope():
            g.ndata.update({r: self.heard[r](h) for r in g.etypes})
            functions = {r: (fn.copy_u(r, "m"), fn.mean("m", "heard")) for r in g.etypes}
            g.multi_update_all(functions, "sum")
            return self.own(h) + g.ndata["heard"]
