"""Gowalla's check-ins (Cho, Myers and Leskovec, 2011), in the split of He et al. (2020)."""

from pathlib import Path

import torch
from torch import Tensor

from minidgl.convert import graph
from minidgl.data.dataset import Parsed, expect, published
from minidgl.data.fetching import fetch
from minidgl.structure.numpy_view import checked
from minidgl.typing import AnyPath, Transform

URL = "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/master/data/gowalla"


class GowallaDataset(Parsed):
    """One graph of 29,858 users, then 40,981 places, with the training pairs as edges both ways.

    `train_pairs` and `test_pairs` are `(users, items)`, where item `i` is node `num_users + i`.

    Args:
        raw_dir: Where downloads are kept, in a folder `gowalla`. By default the user's cache.
        transform: A function from a graph to a graph, applied on every access.
    """

    num_users, num_items = 29_858, 40_981
    _num_pairs = (("train.txt", 810_128), ("test.txt", 217_242))

    def __init__(self, raw_dir: AnyPath | None = None, transform: Transform | None = None) -> None:
        paths = fetch(URL, "gowalla", [name for name, _ in self._num_pairs], raw_dir)
        self.train_pairs, self.test_pairs = (self._read(paths[k], n) for k, n in self._num_pairs)
        users, items = self.train_pairs[0], self.train_pairs[1] + self.num_users
        edges = torch.cat([users, items]), torch.cat([items, users])
        self.graphs = [graph(edges, num_nodes=self.num_users + self.num_items)]
        super().__init__("gowalla", None, raw_dir, transform=transform)

    def _read(self, path: Path, count: int) -> tuple[Tensor, Tensor]:
        """A line holds a user and then its items. The counts stand in for a checksum."""
        with published(path):
            lines = [line.split() for line in path.read_text("utf-8-sig").splitlines()]
            users = [int(line[0]) for line in lines for _ in line[1:]]
            items = [int(item) for line in lines for item in line[1:]]
            expect("the number of pairs", len(items), count)
            u = checked(users, "it", self.num_users, "users")
            v = checked(items, "it", self.num_items, "items")
            return torch.from_numpy(u), torch.from_numpy(v)
