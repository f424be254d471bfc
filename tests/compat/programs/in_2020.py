"""Node classification on Cora as people wrote it for DGL in 2020.

The graph comes by way of networkx, models keep it, and some layers are written out by hand.
"""

import argparse

import dgl.function as fn
import networkx as nx
import torch
import torch.nn as nn
import torch.nn.functional as F
from dgl import DGLGraph
from dgl.data import load_data, register_data_args
from dgl.nn.pytorch.conv import APPNPConv, SAGEConv, SGConv
from dgl.nn.pytorch.softmax import edge_softmax


def gcn_message(edges):
    return {"m": edges.src["h"] * edges.src["norm"]}


def gcn_reduce(nodes):
    return {"h": torch.sum(nodes.mailbox["m"], 1) * nodes.data["norm"]}


class GCNLayer(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_in, n_out)))
        self.bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, g, h):
        g.ndata["h"] = torch.mm(h, self.weight)
        g.update_all(gcn_message, gcn_reduce)
        return g.ndata.pop("h") + self.bias


class GATLayer(nn.Module):
    def __init__(self, n_in, n_out, heads):
        super().__init__()
        self.fc = nn.Linear(n_in, heads * n_out, bias=False)
        self.left = nn.Parameter(torch.empty(1, heads, n_out))
        self.right = nn.Parameter(torch.empty(1, heads, n_out))
        for weight in self.parameters():
            nn.init.xavier_normal_(weight, gain=1.414)

    def forward(self, g, h):
        g = g.local_var()
        z = self.fc(h).view(g.number_of_nodes(), *self.left.shape[1:])
        g.ndata["z"] = z
        g.ndata["left"] = (z * self.left).sum(-1).unsqueeze(-1)
        g.ndata["right"] = (z * self.right).sum(-1).unsqueeze(-1)
        g.apply_edges(lambda e: {"score": F.leaky_relu(e.src["left"] + e.dst["right"], 0.2)})
        g.edata["a"] = F.dropout(edge_softmax(g, g.edata.pop("score")), 0.6, self.training)
        g.update_all(fn.u_mul_e("z", "a", "m"), fn.sum(msg="m", out="z"))
        return g.ndata["z"].flatten(1)


class Net(nn.Module):
    """Runs its steps in turn, and hands the graph to those that are not torch's own."""

    def __init__(self, g, *steps):
        super().__init__()
        self.g, self.steps = g, nn.ModuleList(steps)

    def forward(self, h):
        for step in self.steps:
            plain = isinstance(step, nn.Linear | nn.Dropout | nn.ReLU | nn.ELU)
            h = step(h) if plain else step(self.g, h)
        return h


def build(name, n_in, n_out):
    """The steps, the learning rate, the weight decay and the epochs."""
    half = nn.Dropout(0.5)
    if name == "gcn":
        return [GCNLayer(n_in, 16), nn.ReLU(), half, GCNLayer(16, n_out)], 1e-2, 5e-4, 200
    if name == "sgc":
        return [SGConv(n_in, n_out, k=2, cached=True, bias=False)], 0.2, 1e-5, 100
    if name == "gat":
        drop = nn.Dropout(0.6)
        return [drop, GATLayer(n_in, 8, 8), nn.ELU(), drop, GATLayer(64, n_out, 1)], 5e-3, 5e-4, 200
    if name == "sage":
        first, second = SAGEConv(n_in, 16, "gcn"), SAGEConv(16, n_out, "gcn")
        return [half, first, nn.ReLU(), half, second], 1e-2, 5e-4, 200
    mlp = [half, nn.Linear(n_in, 64), nn.ReLU(), half, nn.Linear(64, n_out)]
    return [*mlp, APPNPConv(10, 0.1, 0.5)], 1e-2, 5e-4, 200


def propagate_labels(g, labels, mask, steps=50, alpha=0.99):
    known = F.one_hot(labels).float() * mask.unsqueeze(1)
    y, norm = known, g.ndata["norm"]
    for _ in range(steps):
        g.ndata["y"] = y * norm
        g.update_all(fn.copy_u(u="y", out="m"), fn.sum(msg="m", out="y"))
        y = ((1 - alpha) * known + alpha * g.ndata.pop("y") * norm).clamp(0, 1)
    return y


def evaluate(model, features):
    model.eval()
    with torch.no_grad():
        return model(features)


def accuracy(scores, labels, mask):
    return 100 * torch.sum(scores[mask].argmax(1) == labels[mask]).item() / mask.sum().item()


def main(args):
    data = load_data(args)
    features, labels = data[0].ndata["feat"], data[0].ndata["label"]
    train, val, test = (data[0].ndata[f"{s}_mask"].bool() for s in ("train", "val", "test"))

    citations = nx.DiGraph(data[0].to_networkx())
    citations.remove_edges_from(nx.selfloop_edges(citations))
    g = DGLGraph(citations)
    g.add_edges(g.nodes(), g.nodes())
    g.ndata["norm"] = torch.pow(g.in_degrees().float(), -0.5).unsqueeze(1)
    print(f"{g.number_of_nodes()} nodes, {g.number_of_edges()} edges")

    for name in args.models:
        torch.manual_seed(args.seed)
        if name == "lp":
            best = scores = propagate_labels(g, labels, train)
        else:
            steps, lr, decay, epochs = build(name, features.shape[1], data.num_classes)
            model = Net(g, *steps)
            optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=decay)
            best = scores = evaluate(model, features)
            for _ in range(epochs if args.epochs is None else args.epochs):
                model.train()
                loss = F.cross_entropy(model(features)[train], labels[train])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                scores = evaluate(model, features)
                if accuracy(scores, labels, val) >= accuracy(best, labels, val):
                    best = scores
        print(f"{name}: accuracy {accuracy(best, labels, test):.1f}, last norm {scores.norm():.6g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    register_data_args(parser)
    parser.add_argument("models", nargs="+", choices=["gcn", "sgc", "gat", "sage", "appnp", "lp"])
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(dataset="cora")
    main(parser.parse_args())
