"""Train GCN, SGC or a custom mesh layer on one graph that is split over several ranks.

The task is to find which way a noisy wave runs at each point of a square mesh. Each rank makes
only its own strip of the mesh, so none ever holds the whole graph.

    python examples/split_graph.py --model gcn
    torchrun --standalone --nproc-per-node 2 examples/split_graph.py --model mesh
    torchrun --nnodes 2 --node-rank 0 --master-addr FIRST_MACHINE examples/split_graph.py

With --checkpoint, the same command resumes, on any number of ranks.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import minidgl
from minidgl import distributed
from minidgl.nn import GraphConv, SGConv


def mesh_edges(side, nodes):
    """The edges into `nodes` from themselves and their eight neighbours on a square grid."""
    steps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
    row, column = nodes[:, None] // side + steps[:, 0], nodes[:, None] % side + steps[:, 1]
    inside = (row >= 0) & (row < side) & (column >= 0) & (column < side)
    return (row * side + column)[inside], nodes[:, None].expand_as(inside)[inside]


def add_fields(part, side):
    """Fields depend on global ids alone, as they would if they were read from a file."""
    ids = part.ndata[minidgl.NID]
    position = torch.stack([ids // side, ids % side], 1).double()
    phase = position @ torch.tensor([0.25, 0.15]).double()
    noise = (ids[:, None] * torch.tensor([12.9898, 78.233, 37.719]).double()).sin() * 43758.5 % 1
    wave = torch.stack([phase.sin(), phase.cos()], 1)
    part.ndata["position"], part.ndata["feat"] = (
        position.float(),
        (wave + 4 * noise[:, :2] - 2).float(),
    )
    part.ndata["label"], part.ndata["train"] = (phase.cos() > 0).long(), noise[:, 2] < 0.3


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = GraphConv(2, 16, activation=F.relu), GraphConv(16, 2)

    def forward(self, g, x):
        return self.conv2(g, self.conv1(g, x))


class MeshNet(nn.Module):
    """Messages from features and offsets, as in MeshGraphNets. Nothing here knows of ranks."""

    def __init__(self):
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(6, 16), nn.Tanh())
        self.node = nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, 2))

    def message(self, edges):
        offset = edges.src["position"] - edges.dst["position"]
        return {"m": self.edge(torch.cat([edges.src["h"], edges.dst["h"], offset], 1))}

    def reduce(self, nodes):
        return {"h": torch.cat([nodes.mailbox["m"].mean(1), nodes.mailbox["m"].amax(1)], 1)}

    def forward(self, g, x):
        with g.local_scope():
            g.ndata["h"] = x
            g.update_all(self.message, self.reduce)
            return self.node(g.ndata["h"])


MODELS = {"gcn": GCN, "sgc": lambda: SGConv(2, 2, k=3, cached=True), "mesh": MeshNet}


def resume(path, model, optimiser):
    """The first epoch to run. Rank 0 reads the file, so the machines need not share a disk."""
    saved = [torch.load(path) if dist.get_rank() == 0 and path and path.exists() else None]
    dist.broadcast_object_list(saved)
    if saved[0] is None:
        return 0
    model.load_state_dict(saved[0]["model"])
    optimiser.load_state_dict(saved[0]["optimiser"])
    return saved[0]["epochs"]


def main(argv=None):
    parser = argparse.ArgumentParser(description="Train on a mesh that is split over the ranks.")
    parser.add_argument("--model", choices=MODELS, default="gcn")
    parser.add_argument("--side", type=int, default=100, help="the mesh has side² nodes")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--scores", type=Path, help="write every node's scores to this .npy file")
    args = parser.parse_args(argv)

    rank, ranks = distributed.start()
    count = args.side**2
    strip = torch.arange(count * rank // ranks, count * (rank + 1) // ranks)
    part = distributed.graph(mesh_edges(args.side, strip), num_nodes=count)
    add_fields(part, args.side)
    feat, label, train = (part.ndata[name] for name in ("feat", "label", "train"))

    torch.manual_seed(0)
    model = MODELS[args.model]()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    first, parallel = resume(args.checkpoint, model, optimiser), distributed.parallel(model)
    for epoch in range(first, args.epochs):
        losses = F.cross_entropy(parallel(part, feat)[train], label[train], reduction="none")
        loss = distributed.mean(losses)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.6f}", flush=True)
        if rank == 0 and args.checkpoint:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(state | {"epochs": epoch + 1}, f"{args.checkpoint}.new")
            os.replace(f"{args.checkpoint}.new", args.checkpoint)  # whole or not at all

    with torch.no_grad():
        scores = model.eval()(part, feat)
    accuracy = distributed.mean((scores.argmax(1) == label)[~train]).item()
    if args.scores:
        part.save(scores, args.scores)
    if rank == 0:
        print(f"{part}\ntest accuracy {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()
