"""The graphs, and each library's form of them.

Every graph has one self-loop a node, no repeated edges, and its edges in random order.
"""

import os
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch_geometric import EdgeIndex

import minidgl

GENERATED = {  # nodes, edges
    "tiny": (10, 30),
    "15k": (3_000, 15_000),
    "100k": (10_000, 100_000),
    "380k": (38_000, 380_000),
    "1M": (100_000, 1_000_000),
    "5M": (500_000, 5_000_000),
    "10M": (1_000_000, 10_000_000),
    "sparse": (110_000, 1_400_000),
    "dense": (23_000, 2_500_000),
    "molecules": (6_400, 20_224),  # a batch of 256 chains of 25 atoms, each with three rings
}
REAL = {
    "cora": "planetoid/ind.cora.graph",
    "tolokers": "tolokers.npz",
    "gowalla": "gowalla/train.txt",
}
SKEW = 0.6  # a node's expected degree is proportional to rank ** -SKEW


def data_file(name):
    return Path(os.environ.get("MINIDGL_DATA", "")) / REAL[name]


def available(name):
    return name in GENERATED or data_file(name).exists()


@cache
def cora():
    return minidgl.data.CoraGraphDataset(verbose=False)[0]


def read(name):
    """The two ends of each undirected edge of a real graph."""
    if name == "cora":
        return [ids.numpy() for ids in cora().edges()]
    if name == "tolokers":
        return np.load(data_file(name))["edges"].T
    lines = [np.array(line.split(), int) for line in data_file(name).read_text().splitlines()]
    users = np.concatenate([np.full(len(line) - 1, line[0]) for line in lines])
    return users, np.concatenate([line[1:] for line in lines]) + len(lines)


def distinct(src, dst, n):
    """Each edge that is not a self-loop, once, as `src * n + dst`."""
    keys = np.sort((src * n + dst)[src != dst])
    return keys[np.diff(keys, prepend=-1) > 0]


@cache
def edges(name):
    """The number of nodes, the source ids and the destination ids."""
    rng = np.random.default_rng(0)
    if name in REAL:
        u, v = read(name)
        n = int(max(u.max(), v.max())) + 1
        keys = distinct(np.r_[u, v], np.r_[v, u], n)
    elif name == "molecules":
        n = GENERATED[name][0]
        atoms = np.arange(n).reshape(-1, 25)
        u, v = np.c_[atoms[:, 1:], atoms[:, :18:6]], np.c_[atoms[:, :-1], atoms[:, 5:18:6]]
        keys = distinct(np.r_[u, v].ravel(), np.r_[v, u].ravel(), n)
    else:
        n, m = GENERATED[name]
        draws = m * 5 // 4  # some spare, as repeats are dropped
        ranks = (n * rng.random((2, draws)) ** (1 / (1 - SKEW))).astype(int)
        keys = distinct(*rng.permutation(n)[ranks], n)
        keys = rng.choice(keys, m - n, replace=False)
    keys = torch.from_numpy(rng.permutation(np.r_[keys, np.arange(n) * (n + 1)]))
    return n, keys // n, keys % n


class Graph:
    """One list of edges, with the structures that the libraries build from it."""

    def __init__(self, name):
        self.n, self.src, self.dst = edges(name)
        self.m = len(self.src)
        self.built = {}

    def build(self, lib):
        """A new graph of `lib`, which is `minidgl` or `dgl`."""
        return lib.graph((self.src, self.dst), num_nodes=self.n)

    def of(self, lib):
        """The same, kept between cases and with its indices ready."""
        if lib not in self.built:
            self.built[lib] = self.build(lib)
            if lib is not minidgl:  # a slow peer's first call may be the one that is timed
                self.built[lib].create_formats_()
        return self.built[lib]

    @cached_property
    def edge_index(self):
        return torch.stack([self.src, self.dst])

    @cached_property
    def order(self):
        """The edge ids in the order of the two sparse forms below."""
        return torch.argsort(self.dst * self.n + self.src)

    @cached_property
    def sorted_index(self):
        """PyG's own sparse form, which keeps the transpose for the backward pass."""
        index = self.edge_index[:, self.order]
        return EdgeIndex(index, sparse_size=(self.n, self.n), sort_order="col").fill_cache_()

    @cached_property
    def csr(self):
        return self.weighted_csr(torch.ones(self.m))

    def weighted_csr(self, weight):
        """The transposed adjacency matrix, as PyG's layers take it."""
        starts, src = self.sorted_index.get_indptr(), self.src[self.order]
        return torch.sparse_csr_tensor(starts, src, weight[self.order], (self.n, self.n))


load = lru_cache(maxsize=1)(Graph)
