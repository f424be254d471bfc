"""Node classification on Cora as one writes it for DGL 1.x. Validation chooses the epoch."""

import argparse

import dgl
import dgl.nn as dglnn
import torch
import torch.nn as nn
import torch.nn.functional as F
from dgl import AddSelfLoop
from dgl.data import CoraGraphDataset


class TwoLayers(nn.Module):
    def __init__(self, first, second, input_dropout, hidden_dropout):
        super().__init__()
        self.first, self.second = first, second
        self.input_dropout = nn.Dropout(input_dropout)
        self.hidden_dropout = nn.Dropout(hidden_dropout)

    def forward(self, g, x):
        h = self.first(g, self.input_dropout(x)).flatten(1)
        return self.second(g, self.hidden_dropout(h)).flatten(1)


class APPNP(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Dropout(0.5), nn.Linear(n_in, 64), nn.ReLU(), nn.Dropout(0.5), nn.Linear(64, n_out)
        )
        self.propagate = dglnn.APPNPConv(k=10, alpha=0.1, edge_drop=0.5)

    def forward(self, g, x):
        return self.propagate(g, self.mlp(x))


def build(name, n_in, n_out):
    """The model, its learning rate, its weight decay and its epochs."""
    if name == "gcn":
        layers = dglnn.GraphConv(n_in, 16, activation=F.relu), dglnn.GraphConv(16, n_out)
        return TwoLayers(*layers, 0, 0.5), 1e-2, 5e-4, 200
    if name == "sgc":
        return dglnn.SGConv(n_in, n_out, k=2, cached=True, bias=False), 0.2, 1e-5, 100
    if name == "gat":
        first = dglnn.GATConv(n_in, 8, 8, feat_drop=0.6, attn_drop=0.6, activation=F.elu)
        second = dglnn.GATConv(64, n_out, 1, feat_drop=0.6, attn_drop=0.6)
        return TwoLayers(first, second, 0, 0), 5e-3, 5e-4, 200
    if name == "sage":
        first = dglnn.SAGEConv(n_in, 16, "gcn", activation=F.relu)
        return TwoLayers(first, dglnn.SAGEConv(16, n_out, "gcn"), 0.5, 0.5), 1e-2, 5e-4, 200
    return APPNP(n_in, n_out), 1e-2, 5e-4, 200


def predict(name, g, num_classes, epochs):
    """Yield every node's scores, before training and after each epoch."""
    x, labels, train = g.ndata["feat"], g.ndata["label"], g.ndata["train_mask"]
    if name == "lp":
        yield dglnn.LabelPropagation(k=50, alpha=0.99)(g, labels, train)
        return
    model, lr, decay, usual_epochs = build(name, x.shape[1], num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=decay)
    evaluate = torch.no_grad()(lambda: model.eval()(g, x))
    yield evaluate()
    for _ in range(usual_epochs if epochs is None else epochs):
        loss = F.cross_entropy(model.train()(g, x)[train], labels[train])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield evaluate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=["gcn", "sgc", "gat", "sage", "appnp", "lp"])
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    data = CoraGraphDataset(transform=AddSelfLoop(), verbose=False)
    g = data[0].int().to("cpu")
    labels, val, test = g.ndata["label"], g.ndata["val_mask"], g.ndata["test_mask"]
    for name in args.models:
        torch.manual_seed(args.seed)
        dgl.seed(args.seed)
        best = -1
        for scores in predict(name, g, data.num_classes, args.epochs):
            correct = (scores.argmax(1) == labels).float()
            if correct[val].mean() >= best:
                best, accuracy = correct[val].mean(), 100 * correct[test].mean()
        print(f"{name}: accuracy {accuracy:.1f}, last norm {scores.norm():.6g}")
