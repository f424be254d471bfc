"""`python -m minidgl demo`, and the loading, training and reporting that examples/ shares."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from minidgl import data
from minidgl.base import DGLError, check_option
from minidgl.core.udf import EdgeBatch, NodeBatch
from minidgl.graph import Graph
from minidgl.nn import GraphConv, SGConv

CITATIONS = "cora", "citeseer", "pubmed"
DATASETS = ("karate", *CITATIONS)

# Test accuracy in Kipf and Welling (2017) and in Wu et al. (2019).
PUBLISHED = {
    "GCN": {"cora": 81.5, "citeseer": 70.3, "pubmed": 79.0},
    "SGC": {"cora": 81.0, "citeseer": 71.9, "pubmed": 78.9},
}
# The weight decay and epochs of Wu et al. They have none for Karate, which borrows Cora's.
SGC_SETTINGS = {
    "karate": (1.3027e-5, 100),
    "cora": (1.3027e-5, 100),
    "citeseer": (2.3546e-5, 150),
    "pubmed": (7.4039e-5, 100),
}


def load(dataset: str) -> tuple[Graph, int]:
    """Return a data set's graph, with self-loops added, and its number of classes."""
    check_option("dataset", dataset, DATASETS)
    if dataset == "karate":
        # The club has no features and no split: use one-hot ids, and label only the two leaders.
        g = data.KarateClubDataset()[0]
        g.ndata["feat"] = torch.eye(g.num_nodes())
        g.ndata["train_mask"] = torch.isin(g.nodes(), torch.tensor([0, 33]))
        g.ndata["test_mask"] = ~g.ndata["train_mask"]
    else:
        g = data.CitationGraphDataset(dataset, verbose=False)[0]
    return g.add_self_loop(), int(g.ndata["label"].max()) + 1


def fit(
    model: nn.Module, optimizer: torch.optim.Optimizer, g: Graph, x: Tensor, epochs: int
) -> float:
    """Train `model(g, x)` on the training nodes. Return the final test accuracy, in percent."""
    label, train, test = (g.ndata[name] for name in ("label", "train_mask", "test_mask"))
    model.train()
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        loss = F.cross_entropy(model(g, x)[train], label[train])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        correct = model(g, x).argmax(1) == label
    return 100 * correct[test].float().mean().item()


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """`F.dropout`, also for a sparse COO matrix: a dropped zero is still zero, so skip those."""
    if not x.is_sparse:
        return F.dropout(x, p, training)
    kept = F.dropout(x.values(), p, training)
    return torch.sparse_coo_tensor(
        x.indices(), kept, x.shape, is_coalesced=True, check_invariants=False
    )


def run_example(train: Callable[[Graph, int, str], float], paper: str) -> None:
    """Read the command line, call `train(g, num_classes, dataset)` once a seed, and report."""
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", choices=DATASETS, default="cora", help="what to train on")
    parser.add_argument("--runs", type=int, default=1, help="how many seeds, from 0 up")
    parser.add_argument("--device", default="cpu", help="a torch device, such as cuda")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error(f"--runs is {args.runs}; give 1 or more")
    try:
        torch.zeros(1, device=args.device).item()
    except Exception as error:  # torch's error type differs from device to device
        parser.error(f"--device {args.device} cannot be used: {str(error).splitlines()[0]}")
    try:
        g, num_classes = load(args.dataset)
    except DGLError as error:
        sys.exit(f"error: {error}")

    g = g.to(args.device)
    scores = []
    for seed in range(args.runs):
        torch.manual_seed(seed)
        scores.append(train(g, num_classes, args.dataset))
        print(f"seed {seed}: {scores[-1]:.1f}%", flush=True)
    result = f"{statistics.mean(scores):.1f}%"
    if args.runs > 1:
        result += f" ± {statistics.stdev(scores):.1f} over {args.runs} runs"
    if published := PUBLISHED[paper].get(args.dataset):
        result += f" (the {paper} paper: {published}%)"
    print(f"Test accuracy on {args.dataset}: {result}")


# The demo's models. examples/ is not installed with the package, so these are its models in brief.


class CustomConv(nn.Module):
    """GCN's layer, from a message function and a reduce function in plain torch."""

    def __init__(self, in_feats: int, out_feats: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_feats, out_feats)))

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        return {"m": edges.src["h"] / (edges.src["degree"] * edges.dst["degree"]).sqrt()}

    def reduce(self, nodes: NodeBatch) -> dict[str, Tensor]:
        return {"h": nodes.mailbox["m"].sum(dim=1)}

    def forward(self, g: Graph, x: Tensor) -> Tensor:
        with g.local_scope():
            g.ndata["h"], g.ndata["degree"] = x @ self.weight, g.in_degrees().float()[:, None]
            g.update_all(self.message, self.reduce)
            return g.ndata["h"]


class GCN(nn.Module):
    """Two graph convolutions, with dropout before each."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, g: Graph, x: Tensor) -> Tensor:
        h = self.first(g, dropout(x, 0.5, self.training)).relu()
        return self.second(g, dropout(h, 0.5, self.training))


def train_gcn(g: Graph, num_classes: int, layer: Callable[[int, int], nn.Module]) -> float:
    x = g.ndata["feat"].to_sparse()
    model = GCN(layer(x.shape[1], 16), layer(16, num_classes))
    groups: list[dict] = [
        {"params": model.first.parameters(), "weight_decay": 5e-4},
        {"params": model.second.parameters()},
    ]
    return fit(model, torch.optim.Adam(groups, lr=0.01), g, x, epochs=200)


def train_sgc(g: Graph, num_classes: int, dataset: str) -> float:
    x = g.ndata["feat"]
    model = SGConv(x.shape[1], num_classes, k=2, cached=True)
    weight_decay, epochs = SGC_SETTINGS[dataset]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2, weight_decay=weight_decay)
    return fit(model, optimizer, g, x, epochs)


def main(dataset: str = "karate") -> None:
    """Train three models on `dataset`, and print a row for each as it finishes."""
    g, classes = load(dataset)
    if dataset == "karate":  # too small to share: on a busy machine, threads wait for each other
        torch.set_num_threads(1)
    nodes, edges = g.num_nodes(), g.num_edges() - g.num_nodes()  # less the added self-loops
    train, test = int(g.ndata["train_mask"].sum()), int(g.ndata["test_mask"].sum())
    print(f"{dataset.capitalize()}: {nodes:,} nodes, {edges:,} edges, {classes} classes.")
    print(f"Each model sees the labels of {train:,} nodes and is tested on {test:,} others.\n")

    models: list[tuple[str, str, Callable[[], float]]] = [
        ("GCN", "fused kernels", lambda: train_gcn(g, classes, partial(GraphConv, bias=False))),
        ("SGC", "fused kernels", lambda: train_sgc(g, classes, dataset)),
        ("GCN", "custom functions", lambda: train_gcn(g, classes, CustomConv)),
    ]
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch: don't time it
    row = "  {:<5}  {:<16}  {:>6}  {:>8}  {:>9}"
    print(row.format("model", "messages by", "time", "accuracy", "published"))
    for name, route, train_model in models:
        torch.manual_seed(0)
        start = time.perf_counter()
        accuracy = train_model()
        seconds = f"{time.perf_counter() - start:.1f} s"
        published = f"{PUBLISHED[name][dataset]}%" if dataset in PUBLISHED[name] else "-"
        print(row.format(name, route, seconds, f"{accuracy:.1f}%", published), flush=True)

    if dataset == "karate":
        print("\nTo compare with the papers: python -m minidgl demo --dataset cora")
    else:
        print("\nThese are single runs; the published figures are means over many.")
