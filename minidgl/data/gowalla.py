"""Gowalla's check-ins (Cho, Myers and Leskovec, 2011), in the split of He et al. (2020)."""

from pathlib import Path

import torch
from torch import Tensor

from minidgl.convert import graph
from minidgl.data.dataset import GraphDataset, published
from minidgl.data.dgl_dataset import Transform
from minidgl.data.download import fetch

URL = "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/master/data/gowalla"


class GowallaDataset(GraphDataset):
    """One graph of 29,858 users, then 40,981 places, with the training pairs as edges both ways.

    `train_pairs` and `test_pairs` are `(users, items)`, where item `i` is node `num_users + i`.

    Args:
        raw_dir: Where downloads are kept, in a folder `gowalla`. By default the user's cache.
        transform: A function from a graph to a graph, applied on every access.
    """

    name = "gowalla"
    num_users, num_items = 29_858, 40_981
    _num_pairs = (("train.txt", 810_128), ("test.txt", 217_242))

    def __init__(self, raw_dir: str | Path | None = None, transform: Transform | None = None):
        paths = fetch(URL, "gowalla", {name: None for name, _ in self._num_pairs}, raw_dir)
        self.train_pairs, self.test_pairs = (self._read(paths[k], n) for k, n in self._num_pairs)
        users, items = self.train_pairs[0], self.train_pairs[1] + self.num_users
        edges = torch.cat([users, items]), torch.cat([items, users])
        super().__init__(graph(edges, num_nodes=self.num_users + self.num_items), transform)

    def _read(self, path: Path, count: int) -> tuple[Tensor, Tensor]:
        """A line holds a user and then its items. The counts stand in for a checksum."""
        with published(path):
            lines = [
                list(map(int, line.split())) for line in path.read_text("utf-8-sig").splitlines()
            ]
            users = torch.tensor([line[0] for line in lines for _ in line[1:]])
            items = torch.tensor([item for line in lines for item in line[1:]])
            if len(items) != count:
                raise ValueError(f"it has {len(items):,} pairs, not {count:,}")
            for what, ids, limit in (
                ("user", users, self.num_users),
                ("item", items, self.num_items),
            ):
                if len(bad := ids[(ids < 0) | (ids >= limit)]):
                    raise ValueError(f"there is no {what} {bad[0]}")
        return users, items
