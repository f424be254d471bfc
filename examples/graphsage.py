"""GraphSAGE (Hamilton, Ying and Leskovec, 2017) on mini-batches, in one process or several.

    python examples/graphsage.py --dataset cora
    torchrun --standalone --nproc-per-node 2 examples/graphsage.py --graph big.bin --workers 2

`--graph` takes a file from `minidgl.save_graphs`, whose nodes have `feat`, `label`, `train_mask`
and `test_mask`. With `--checkpoint`, the same command goes on from the last epoch that was saved.
"""

import argparse
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from tqdm import tqdm

import minidgl
from minidgl.dataloading import (
    DataLoader,
    MultiLayerFullNeighborSampler,
    NeighborSampler,
    share_graph,
)
from minidgl.nn import SAGEConv
from minidgl.teaching import demo


class SAGE(nn.Module):
    def __init__(self, in_feats, hidden, num_classes):
        super().__init__()
        self.first = SAGEConv(in_feats, hidden, "mean", activation=torch.relu)
        self.second = SAGEConv(hidden, num_classes, "mean", feat_drop=0.5)

    def forward(self, blocks, x):
        return self.second(blocks[1], self.first(blocks[0], x.float()))

    @torch.no_grad()
    def predict(self, g, x, device):
        """Exact outputs, a layer at a time, so that no node is computed twice."""
        loader = DataLoader(g, g.nodes(), MultiLayerFullNeighborSampler(1), device, batch_size=4096)
        for layer in self.eval().children():
            x = torch.cat(
                [layer(block, x[ids.cpu()].to(device).float()).cpu() for ids, _, [block] in loader]
            )
        return x


def train(g, args, device, ddp):
    rank = dist.get_rank() if ddp else 0
    torch.manual_seed(0)
    model = SAGE(g.ndata["feat"].shape[1], 64, int(g.ndata["label"].max()) + 1).to(device)
    optimizer, done = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4), 0

    if rank == 0 and args.checkpoint and not args.checkpoint.parent.is_dir():
        sys.exit(f"error: --checkpoint is in {args.checkpoint.parent}, which is not a folder")
    saved = [None]  # only rank 0's machine needs the file
    if rank == 0 and args.checkpoint and args.checkpoint.exists():
        saved = [torch.load(args.checkpoint, map_location="cpu")]
        print(f"Resuming after epoch {saved[0][0]}.")
    if ddp:
        dist.broadcast_object_list(saved)
    if saved[0]:
        done, weights, moments = saved[0]
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    net = nn.parallel.DistributedDataParallel(model) if ddp else model
    sampler = NeighborSampler([10, 10], prefetch_node_feats=["feat"], prefetch_labels=["label"])
    seeds = g.ndata["train_mask"].flatten().nonzero()[:, 0]
    options = {"batch_size": args.batch_size, "num_workers": args.workers, "shuffle": True}
    loader = DataLoader(g, seeds, sampler, device, use_ddp=ddp, **options)
    for epoch in range(done + 1, args.epochs + 1):
        torch.manual_seed(epoch * 10_000 + rank)  # so that a resumed run equals an unbroken one
        loader.set_epoch(epoch)
        total = 0
        for _, _, blocks in tqdm(loader, f"epoch {epoch}", leave=False, disable=rank > 0 or None):
            logits = net(blocks, blocks[0].srcdata["feat"])
            loss = F.cross_entropy(logits, blocks[-1].dstdata["label"])
            optimizer.zero_grad()
            loss.backward()  # with several ranks, this averages their gradients
            optimizer.step()
            total += loss.detach()
        if rank > 0:
            continue
        if args.checkpoint:  # written aside and then renamed, so a crash cannot leave half of it
            torch.save(
                (epoch, model.state_dict(), optimizer.state_dict()), f"{args.checkpoint}.tmp"
            )
            Path(f"{args.checkpoint}.tmp").replace(args.checkpoint)
        print(f"epoch {epoch}: loss {total / len(loader):.4f}", flush=True)
    return model


def main(args):
    ddp, device = "RANK" in os.environ, torch.device(args.device)  # torchrun sets these variables
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    g = (
        minidgl.load_graphs(args.graph, mmap=True)[0][0]
        if args.graph
        else demo.load(args.dataset)[0]
    )
    # A file may hold masks of 0 and 1, and labels in a column or of any integer type.
    label = g.ndata["label"] = g.ndata["label"].flatten().long()
    test = g.ndata["test_mask"].flatten().bool()
    if not (g.ndata["train_mask"].any() and test.any()):
        sys.exit("error: train_mask and test_mask must each mark some nodes")
    if ddp:  # a machine that goes silent, without closing its connections, costs this much waiting
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=timedelta(minutes=5)
        )
        g = share_graph(g)
    model = train(g, args, device, ddp)
    if ddp:
        dist.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        correct = model.predict(g, g.ndata["feat"], device).argmax(1) == label
        print(f"Test accuracy: {correct[test].float().mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", choices=demo.DATASETS, default="cora", help="a small graph")
    parser.add_argument("--graph", type=Path, help="a file from save_graphs, in place of --dataset")
    parser.add_argument("--epochs", type=int, default=20, help="the epoch to stop after")
    parser.add_argument("--batch-size", type=int, default=64, help="seeds a step, on each rank")
    parser.add_argument("--workers", type=int, default=0, help="sampling processes for each rank")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where to train")
    try:
        main(parser.parse_args())
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")
