"""GCN again, with a layer made of custom message, reduce and update functions.

For each node i, over its neighbours j: h'ᵢ = σ(Σⱼ hⱼ W / √(dᵢ dⱼ)), where d is the degree.
Change any of the three functions to make a layer of your own.

    python examples/custom_layer.py --dataset cora --runs 10
"""

import torch
from torch import nn

from minidgl.teaching.demo import dropout, fit, run_example


class CustomConv(nn.Module):
    def __init__(self, in_feats, out_feats, activation):
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_feats, out_feats)))
        self.activation = activation

    def message(self, edges):
        """What j sends to i. Every tensor here has one row an edge."""
        return {"m": edges.src["h"] / (edges.src["degree"] * edges.dst["degree"]).sqrt()}

    def reduce(self, nodes):
        """How i combines what it received. The mailbox is (nodes, messages, features)."""
        return {"total": nodes.mailbox["m"].sum(dim=1)}

    def update(self, nodes):
        """What i makes of the result. Every tensor here has one row a node."""
        return {"h": self.activation(nodes.data["total"])}

    def forward(self, g, x):
        with g.local_scope():  # the fields set in here are gone afterwards
            g.ndata["h"] = x @ self.weight
            g.ndata["degree"] = g.in_degrees().float().unsqueeze(1)
            g.update_all(self.message, self.reduce, self.update)
            return g.ndata["h"]


class GCN(nn.Module):
    def __init__(self, in_feats, hidden, num_classes):
        super().__init__()
        self.conv1 = CustomConv(in_feats, hidden, nn.ReLU())
        self.conv2 = CustomConv(hidden, num_classes, nn.Identity())

    def forward(self, g, x):
        h = self.conv1(g, dropout(x, 0.5, self.training))
        return self.conv2(g, dropout(h, 0.5, self.training))


def train(g, num_classes, dataset):
    """One run on `g`, with the settings of gcn.py."""
    x = g.ndata["feat"].to_sparse()
    model = GCN(x.shape[1], 16, num_classes).to(g.device)
    groups = [
        {"params": model.conv1.parameters(), "weight_decay": 5e-4},
        {"params": model.conv2.parameters()},
    ]
    return fit(model, torch.optim.Adam(groups, lr=0.01), g, x, epochs=200)


if __name__ == "__main__":
    run_example(train, paper="GCN")
