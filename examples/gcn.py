"""GCN (Kipf and Welling, 2017), with the paper's settings.

Two layers of H' = σ(S H W), where S is the normalised adjacency matrix with self-loops.

    python examples/gcn.py --dataset cora --runs 10
"""

import torch
from torch import nn

from minidgl.nn import GraphConv
from minidgl.teaching.demo import dropout, fit, run_example


class GCN(nn.Module):
    def __init__(self, in_feats, hidden, num_classes):
        super().__init__()
        self.conv1 = GraphConv(in_feats, hidden, bias=False, activation=torch.relu)
        self.conv2 = GraphConv(hidden, num_classes, bias=False)

    def forward(self, g, x):
        h = self.conv1(g, dropout(x, 0.5, self.training))
        return self.conv2(g, dropout(h, 0.5, self.training))


def train(g, num_classes, dataset):
    """One run on `g`, which has self-loops and row-normalised features."""
    # A paper uses few of the words. Kept sparse, the rest cost nothing to drop out or multiply.
    x = g.ndata["feat"].to_sparse()
    model = GCN(x.shape[1], 16, num_classes).to(g.device)
    groups = [
        {"params": model.conv1.parameters(), "weight_decay": 5e-4},  # L2 on the first layer only
        {"params": model.conv2.parameters()},
    ]
    return fit(model, torch.optim.Adam(groups, lr=0.01), g, x, epochs=200)


if __name__ == "__main__":
    run_example(train, paper="GCN")
