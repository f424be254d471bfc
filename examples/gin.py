"""Graph classification with GIN-0 (Xu et al., 2019), by 10-fold cross-validation.

Each layer is h' = MLP(h + Σ neighbours' h). A graph's scores add up a linear readout of the sum
over its nodes, at every depth. The settings and the number of epochs are fixed beforehand:
the held-out folds choose nothing.

    python examples/gin.py --dataset PROTEINS
"""

import argparse
import statistics
import sys

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import minidgl
from minidgl.data import GINDataset
from minidgl.dataloading import GraphDataLoader
from minidgl.nn import GINConv, SumPooling

FOLDS = 10
DATASETS = ("MUTAG", "PROTEINS")


def dense(in_feats, out_feats):
    return nn.Sequential(nn.Linear(in_feats, out_feats), nn.BatchNorm1d(out_feats), nn.ReLU())


class GIN(nn.Module):
    def __init__(self, in_feats, hidden, num_classes, num_layers=4):
        super().__init__()
        widths = [in_feats] + [hidden] * num_layers
        mlps = [nn.Sequential(dense(width, hidden), dense(hidden, hidden)) for width in widths[:-1]]
        self.convs = nn.ModuleList(GINConv(mlp) for mlp in mlps)
        self.heads = nn.ModuleList(nn.Linear(width, num_classes) for width in widths)
        self.pool, self.dropout = SumPooling(), nn.Dropout(0.5)

    def forward(self, g):
        depths = [g.ndata["attr"]]
        for conv in self.convs:
            depths.append(conv(g, depths[-1]))
        return sum(self.dropout(head(self.pool(g, h))) for head, h in zip(self.heads, depths))


def train(data, training, held_out, epochs):
    """Train on the graphs numbered in `training`. Return the accuracy on the others, in percent."""
    model = GIN(data.dim_nfeats, 32, data.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    loader = GraphDataLoader([data[i] for i in training], batch_size=32, shuffle=True)
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        for g, labels in loader:  # g is one graph, made of the batch's 32
            loss = F.cross_entropy(model(g), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
    graphs, labels = zip(*(data[i] for i in held_out))
    with torch.no_grad():
        correct = model.eval()(minidgl.batch(graphs)).argmax(1) == torch.stack(labels)
    return 100 * correct.float().mean().item()


def split(labels):
    """Folds with the same mix of classes: shuffle, sort by class, and deal like cards."""
    order = torch.randperm(len(labels))
    order = order[labels[order].argsort(stable=True)].tolist()
    return [order[fold::FOLDS] for fold in range(FOLDS)]


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", choices=DATASETS, default="MUTAG", help="what to train on")
    parser.add_argument("--epochs", type=int, default=30, help="for each fold")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error(f"--epochs is {args.epochs}; give 1 or more")
    try:
        data = GINDataset(args.dataset, self_loop=False)
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(0)
    scores = []
    for fold, held_out in enumerate(split(data.labels)):
        training = sorted(set(range(len(data))) - set(held_out))
        scores.append(train(data, training, held_out, args.epochs))
        print(f"fold {fold}: {scores[-1]:.1f}%", flush=True)
    mean, spread = statistics.mean(scores), statistics.stdev(scores)
    print(f"Accuracy on {args.dataset}: {mean:.1f}% ± {spread:.1f} over {FOLDS} folds")


if __name__ == "__main__":
    main()
