"""FastGCN (Chen, Ma and Xiao, 2018), with the paper's split and sizes.

A GCN whose second layer sees 400 sampled nodes a batch, whatever the size of the graph.

    python examples/fastgcn.py --dataset cora --runs 10
"""

import argparse
import statistics
import sys

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import tqdm

from minidgl import DGLError
from minidgl.dataloading import DataLoader, FastGCNSampler
from minidgl.nn import GraphConv
from minidgl.teaching import demo

EPOCHS = 50
smooth = GraphConv(1, 1, weight=False, bias=False)  # S X


class FastGCN(nn.Module):
    """S relu(S X W₁) W₂. It is given S X, which has no weights in it and is computed once."""

    def __init__(self, in_feats, hidden, num_classes):
        super().__init__()
        self.fc = nn.Linear(in_feats, hidden, bias=False)
        nn.init.xavier_uniform_(self.fc.weight)
        # The sampler's weights hold S, and a node may have none of its neighbours drawn.
        self.conv = GraphConv(hidden, num_classes, "none", bias=False, allow_zero_in_degree=True)

    def forward(self, block, smoothed):
        return self.conv(block, self.fc(smoothed).relu(), edge_weight=block.edata["weight"])

    def exact(self, g, x):
        return smooth(g, smooth(g, self.fc(x)).relu() @ self.conv.weight)


def training(g, num_classes, epochs=EPOCHS):
    """Yield the model after each epoch. It sees nothing of the validation and test nodes."""
    g = g.subgraph(~(g.ndata["val_mask"] | g.ndata["test_mask"]))
    smoothed, label = smooth(g, g.ndata["feat"]), g.ndata["label"]
    model = FastGCN(smoothed.shape[1], 16, num_classes).to(g.device)
    decayed = {"params": model.fc.parameters(), "weight_decay": 5e-4}
    optimizer = torch.optim.Adam([decayed, {"params": model.conv.parameters()}], lr=0.01)
    loader = DataLoader(g, g.nodes(), FastGCNSampler([400]), batch_size=256, shuffle=True)
    for _ in range(epochs):
        for inputs, outputs, [block] in loader:
            loss = F.cross_entropy(model(block, smoothed.index_select(0, inputs)), label[outputs])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        yield model


def train(g, num_classes):
    """One run on `g`, which has self-loops. Returns the test accuracy, in percent."""
    *_, model = tqdm(
        training(g, num_classes), total=EPOCHS, unit="epoch", leave=False, disable=None
    )
    with torch.no_grad():
        correct = model.exact(g, g.ndata["feat"]).argmax(1) == g.ndata["label"]
    return 100 * correct[g.ndata["test_mask"]].float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", choices=demo.CITATIONS, default="cora", help="a graph")
    parser.add_argument("--runs", type=int, default=1, help="how many seeds, from 0 up")
    parser.add_argument("--device", default="cpu", help="a torch device, such as cuda")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error(f"--runs is {args.runs}; give 1 or more")
    try:
        g, num_classes = demo.load(args.dataset)
    except DGLError as error:
        sys.exit(f"error: {error}")
    scores = []
    for seed in range(args.runs):
        torch.manual_seed(seed)
        scores.append(train(g.to(args.device), num_classes))
        print(f"seed {seed}: {scores[-1]:.1f}%", flush=True)
    spread = f" ± {statistics.stdev(scores):.1f} over {args.runs} runs" if args.runs > 1 else ""
    paper = " (the FastGCN paper: 85.0%)" if args.dataset == "cora" else ""
    print(f"Test accuracy on {args.dataset}: {statistics.mean(scores):.1f}%{spread}{paper}")
