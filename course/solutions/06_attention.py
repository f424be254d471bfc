"""The key comes from the sender and the query from the receiver. The reducer is the lesson's."""

from torch import nn


class DotAttention(nn.Module):
    def __init__(self, in_feats, width):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(in_feats, width) for _ in range(3))

    def message(self, edges):
        score = (edges.src["k"] * edges.dst["q"]).sum(dim=-1, keepdim=True)
        return {"v": edges.src["v"], "score": score / self.key.out_features**0.5}

    def reduce(self, nodes):
        return {"h": (nodes.mailbox["score"].softmax(dim=1) * nodes.mailbox["v"]).sum(dim=1)}

    def forward(self, g, h):
        with g.local_scope():
            g.ndata.update({"q": self.query(h), "k": self.key(h), "v": self.value(h)})
            g.update_all(self.message, self.reduce)
            return g.ndata["h"]
