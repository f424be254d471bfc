"""Link prediction with a graph auto-encoder (Kipf and Welling, 2016).

A GCN embeds the nodes, and the score of a pair is the dot product of its embeddings. The
pairs to score are the edges of a second graph, so scoring them is `apply_edges`.

    python examples/link_prediction.py --dataset cora --runs 10
"""

import argparse
import statistics
import sys

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import minidgl
import minidgl.function as fn
from minidgl.nn import GraphConv
from minidgl.sampling import global_uniform_negative_sampling
from minidgl.teaching.demo import DATASETS, load


class Encoder(nn.Module):
    def __init__(self, in_feats):
        super().__init__()
        self.conv1 = GraphConv(in_feats, 32, bias=False, activation=torch.relu)
        self.conv2 = GraphConv(32, 16, bias=False)

    def forward(self, g, x):
        return self.conv2(g, self.conv1(g, x))


def score(pairs, z):
    g = minidgl.graph(pairs, num_nodes=len(z))
    g.ndata["z"] = z
    g.apply_edges(fn.u_dot_v("z", "z", "score"))
    return g.edata["score"].squeeze(1)


def split(g):
    """The links to train on, and the 15% to test on, as (u, v); and the graph of the first."""
    u, v = g.edges()
    links = torch.stack([u, v])[:, u < v]  # each once, or its reverse would give the answer away
    links = links[:, torch.randperm(links.shape[1])]
    cut = round(0.85 * links.shape[1])
    known, hidden = tuple(links[:, :cut]), tuple(links[:, cut:])
    seen = minidgl.graph(known, num_nodes=g.num_nodes())
    return known, hidden, minidgl.add_self_loop(minidgl.add_reverse_edges(seen))


def auc(positive, negative):
    """The chance that a link outscores a pair without one, in percent. A tie counts as half."""
    return 50 + 50 * (positive[:, None] - negative).sign().mean().item()


def train(g):
    """One run on `g`. Return the area under the ROC curve for the hidden links."""
    known, hidden, seen = split(g)
    x = (g.ndata["feat"] > 0).float().to_sparse()  # the paper's features are not normalised
    model = Encoder(x.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in trange(200, unit="epoch", leave=False, disable=None):
        z = model(seen, x)
        others = global_uniform_negative_sampling(seen, len(known[0]))
        loss = -F.logsigmoid(score(known, z)).mean() - F.logsigmoid(-score(others, z)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        z = model(seen, x)
    return auc(score(hidden, z), score(global_uniform_negative_sampling(g, len(hidden[0])), z))


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", choices=DATASETS, default="cora", help="what to train on")
    parser.add_argument("--runs", type=int, default=1, help="how many seeds, from 0 up")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error(f"--runs is {args.runs}; give 1 or more")
    try:
        g, _ = load(args.dataset)
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")

    scores = []
    for seed in range(args.runs):
        torch.manual_seed(seed)
        scores.append(train(g))
        print(f"seed {seed}: {scores[-1]:.1f}%", flush=True)
    spread = f" ± {statistics.stdev(scores):.1f} over {args.runs} runs" if args.runs > 1 else ""
    print(f"Test AUC on {args.dataset}: {statistics.mean(scores):.1f}%{spread}")


if __name__ == "__main__":
    main()
