"""R-GCN (Schlichtkrull et al., 2018) on AIFB, with the paper's settings.

It finds people's research groups from a graph of 45 relations, in which nodes have no features.

    python examples/rgcn.py --runs 10
"""

import argparse
import statistics
import sys

import torch
import torch.nn.functional as F
from torch import nn

import minidgl
from minidgl import ops
from minidgl.data import AIFBFullDataset
from minidgl.nn import RelGraphConv


class OneHotConv(nn.Module):
    """`RelGraphConv` on one-hot inputs, where hⱼ Wᵣ is just row j of Wᵣ.

    Of all those rows, it keeps the ones that an edge reads.
    """

    row_of_edge: torch.Tensor

    def __init__(self, g, etypes, out_feat):
        super().__init__()
        n = g.num_nodes()
        used, row_of_edge = (etypes * n + g.edges()[0]).unique(return_inverse=True)
        self.register_buffer("row_of_edge", row_of_edge)
        bound = (6 / (n + out_feat)) ** 0.5  # Glorot's, for a whole Wᵣ
        self.rows = nn.Parameter(torch.empty(len(used), out_feat).uniform_(-bound, bound))
        self.loop_weight = nn.Parameter(torch.empty(n, out_feat).uniform_(-bound, bound))

    def forward(self, g, norm):
        messages = self.rows.index_select(0, self.row_of_edge) * norm
        return self.loop_weight + ops.copy_e_sum(g, messages)


class RGCN(nn.Module):
    def __init__(self, g, etypes, num_rels, hidden, num_classes):
        super().__init__()
        self.conv1 = OneHotConv(g, etypes, hidden)
        self.conv2 = RelGraphConv(hidden, num_classes, num_rels, bias=False)

    def forward(self, g, etypes, norm):
        return self.conv2(g, self.conv1(g, norm).relu(), etypes, norm)


def norm_by_relation(g, etypes):
    """For each edge, 1 over the number of edges of its relation into its destination."""
    pairs = etypes * g.num_nodes() + g.edges()[1]
    _, pair, counts = pairs.unique(return_inverse=True, return_counts=True)
    return 1 / counts[pair, None]


def train(g, num_rels, num_classes):
    """One run. Return the test accuracy after the last epoch, in percent."""
    etypes, labels = g.edata["etype"], g.ndata["label"]
    known, hidden, norm = g.ndata["train_mask"], g.ndata["test_mask"], norm_by_relation(g, etypes)
    model = RGCN(g, etypes, num_rels, 16, num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(50):
        loss = F.cross_entropy(model(g, etypes, norm)[known], labels[known])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = model(g, etypes, norm).argmax(1) == labels
    return 100 * right[hidden].float().mean().item()


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--runs", type=int, default=1, help="how many seeds, from 0 up")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error(f"--runs is {args.runs}; give 1 or more")
    try:
        data = AIFBFullDataset()
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")

    scores = []
    for seed in range(args.runs):
        torch.manual_seed(seed)
        scores.append(train(data[0], 2 * data.num_rels, data.num_classes))  # with the inverses
        print(f"seed {seed}: {scores[-1]:.1f}%", flush=True)
    spread = f" ± {statistics.stdev(scores):.1f} over {args.runs} runs" if args.runs > 1 else ""
    print(f"Test accuracy on AIFB: {statistics.mean(scores):.1f}%{spread} (published 95.8%)")


if __name__ == "__main__":
    main()
