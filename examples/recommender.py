"""A recommender, from CSV files with text ids to each user's top items.

FOLDER holds `purchases.csv`, with the columns `user` and `item`, and `tags.csv`, with `item` and
`tag`. Two layers of GraphSAGE, over sampled neighbours in every relation, learn to score the items
that a user bought above the others. `sample` writes a made-up shop to try it on.

    python examples/recommender.py sample FOLDER
    python examples/recommender.py train FOLDER
    python examples/recommender.py recommend FOLDER --user user-7 --top 5
"""

import argparse
import csv
import random
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import minidgl
from minidgl import dataloading, ops
from minidgl.nn import HeteroEmbedding, HeteroGraphConv, SAGEConv

BUYS, HAS = ("user", "buys", "item"), ("item", "has", "tag")


class Model(nn.Module):
    def __init__(self, g, width=32):
        super().__init__()
        self.embedding = HeteroEmbedding({t: g.num_nodes(t) for t in g.ntypes}, width)
        self.embedding.reset_parameters()
        self.layers = nn.ModuleList(
            HeteroGraphConv({name: SAGEConv(width, width, "mean") for name in g.etypes}, "mean")
            for _ in range(2)
        )

    def forward(self, blocks, nodes):
        """Rows by type for the last block's destinations, given the first one's sources."""
        h = self.layers[0](blocks[0], self.embedding(nodes))
        return self.layers[1](blocks[1], {ntype: F.elu(x) for ntype, x in h.items()})


def read(folder):
    """The graph, and for each type of node a list of their ids in the files."""
    tables = {BUYS: folder / "purchases.csv", HAS: folder / "tags.csv"}
    g, ids = minidgl.from_tables(tables, edge_attrs=[])
    # A purchase that is repeated would give its own answer away.
    return minidgl.to_simple(g, return_counts=None), {t: x.tolist() for t, x in ids.items()}


both_ways = minidgl.AddReverse()  # adds rev_buys and rev_has, whose edges have the same ids


def fit(g, epochs):
    """A model trained on all purchases of `g`."""
    sampler = dataloading.as_edge_prediction_sampler(
        dataloading.NeighborSampler([5, 10]),
        exclude="reverse_types",  # a batch may not see the purchases that it has to predict
        reverse_etypes={"buys": "rev_buys", "rev_buys": "buys"},
        negative_sampler=dataloading.negative_sampler.Uniform(1),
    )
    seeds = {BUYS: torch.arange(g.num_edges(BUYS))}
    loader = dataloading.DataLoader(g, seeds, sampler, batch_size=1024, shuffle=True)
    model = Model(g)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        for nodes, bought, others, blocks in loader:
            h = model(blocks, nodes)
            high, low = (ops.u_dot_v(x[BUYS], h["user"], h["item"]) for x in (bought, others))
            loss = F.softplus(low - high).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


@torch.no_grad()
def top_items(model, g, users, k):
    """For each of `users`, the `k` best items that they have not bought; -1 where none is left."""
    h, found = model([g, g], {ntype: g.nodes(ntype) for ntype in g.ntypes}), []
    for some in users.split(1024):
        scores = h["user"][some] @ h["item"].T
        rows = torch.repeat_interleave(g.out_degrees(some, etype="buys"))
        scores[rows, g.out_edges(some, etype="buys")[1]] = -torch.inf
        best = scores.topk(min(k, scores.shape[1]))
        found.append(best.indices.masked_fill(best.values == -torch.inf, -1))
    return torch.cat(found)


def train(args):
    torch.manual_seed(0)
    g, ids = read(args.folder)
    hidden = torch.randperm(g.num_edges(BUYS))[: g.num_edges(BUYS) // 10]
    seen = both_ways(minidgl.remove_edges(g, hidden, "buys"))
    users, items = g.find_edges(hidden, etype="buys")
    model = fit(seen, args.epochs)
    hits = (top_items(model, seen, g.nodes("user"), args.top)[users] == items[:, None]).any(1)
    # The graph that is saved has every purchase, so that none is recommended again.
    torch.save({"graph": g, "ids": ids, "weights": model.state_dict()}, args.folder / "model.pt")
    print(f"Hidden purchases in their user's top {args.top}: {hits.float().mean():.1%}")


def recommend(args):
    saved = torch.load(args.folder / "model.pt")
    g, ids = both_ways(saved["graph"]), saved["ids"]
    names = list(map(str, ids["user"]))
    if args.user not in names:
        sys.exit(f"error: --user is {args.user!r}; give one of the purchases', such as {names[0]}")
    model = Model(g)
    model.load_state_dict(saved["weights"])
    [items] = top_items(model, g, torch.tensor([names.index(args.user)]), args.top)
    for item in items[items >= 0]:
        print(ids["item"][item])


def sample(args):
    """400 users, each of whom mostly buys from one of 10 shelves of 30 items."""
    draw = random.Random(0)
    shelves = ["art", "books", "cars", "dolls", "food", "games", "hats", "maps", "pens", "tea"]
    tags = [(f"{shelf}-{i}", shelf) for shelf in shelves for i in range(30)]
    purchases = [
        (f"user-{user}", f"{shelf}-{draw.randrange(30)}")
        for user in range(400)
        for shelf in [shelves[user % 10]] * 14 + draw.choices(shelves, k=2)
    ]
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, header, rows in ("purchases", BUYS[::2], purchases), ("tags", HAS[::2], tags):
        with open(args.folder / f"{name}.csv", "x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])


def main():
    commands = {command.__name__: command for command in (sample, train, recommend)}
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path, help="of the two CSV files, and of the model")
    parser.add_argument("--epochs", type=int, default=10, help="passes over the purchases")
    parser.add_argument("--user", help="whom to recommend to, as the files name them")
    parser.add_argument("--top", type=int, default=10, help="how many items")
    args = parser.parse_args()
    if min(args.epochs, args.top) < 1:
        parser.error(f"--epochs is {args.epochs} and --top {args.top}; give 1 or more")
    try:
        commands[args.command](args)
    except (minidgl.DGLError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
