"""SGC on features that need not fit in memory: propagate from file to file, then train on batches.

    python examples/sgc_on_disk.py smoothed.npy --dataset cora
    torchrun --standalone --nproc-per-node 2 examples/sgc_on_disk.py smoothed.npy --graph big.bin

`--graph` takes a file from `minidgl.save_graphs`, with self-loops, whose nodes have `label`,
`train_mask` and `test_mask`, and `feat` unless `--features` names a `.npy` file of them.
Ranks share the propagation. What is left is logistic regression, which rank 0 does alone.
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from tqdm import trange

import minidgl
from minidgl.dataloading import propagate_to_file, share_graph
from minidgl.teaching import demo

BATCH = 4096


def train(x, label, nodes, epochs):
    model = torch.nn.Linear(x.shape[1], int(label.max()) + 1, dtype=x.dtype)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2, weight_decay=1.3027e-5)
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        for batch in nodes[torch.randperm(len(nodes))].split(BATCH):
            batch = batch.sort().values  # a disk reads faster in order
            loss = F.cross_entropy(model(x[batch]), label[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def main(args):
    if args.output.resolve() in [path.resolve() for path in (args.graph, args.features) if path]:
        sys.exit(f"error: the output would overwrite the input {args.output}; name another file")
    g = (
        minidgl.load_graphs(args.graph, mmap=True)[0][0]
        if args.graph
        else demo.load(args.dataset)[0]
    )
    # A file may hold masks of 0 and 1, and labels in a column or of any integer type.
    label = g.ndata["label"].flatten().long()
    seeds, test = (g.ndata[mask].flatten().nonzero()[:, 0] for mask in ("train_mask", "test_mask"))
    if not (len(seeds) and len(test)):
        sys.exit("error: train_mask and test_mask must each mark some nodes")
    if ddp := "RANK" in os.environ:  # torchrun sets it
        dist.init_process_group("gloo")
        g = share_graph(g)
    feat = args.features or g.ndata["feat"]
    x = propagate_to_file(g, feat, args.output, k=2, columns=args.columns, use_ddp=ddp)
    if ddp:
        dist.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        torch.manual_seed(0)
        model = train(x, label, seeds, args.epochs)
        correct = sum((model(x[ids]).argmax(1) == label[ids]).sum() for ids in test.split(BATCH))
        print(f"Test accuracy: {correct / len(test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("output", type=Path, help="the .npy file to write the smoothed features to")
    parser.add_argument("--dataset", choices=demo.DATASETS, default="cora", help="a small graph")
    parser.add_argument("--graph", type=Path, help="a file from save_graphs, in place of --dataset")
    parser.add_argument("--features", type=Path, help="a .npy file, in place of the graph's feat")
    parser.add_argument("--columns", type=int, default=32, help="how many are in memory at once")
    parser.add_argument("--epochs", type=int, default=100, help="passes over the training nodes")
    try:
        main(parser.parse_args())
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")
