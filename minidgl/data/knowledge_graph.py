"""FB15k-237, a knowledge graph for link prediction (Toutanova and Chen, 2015)."""

import tarfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from minidgl.base import check_option
from minidgl.convert import graph
from minidgl.data.dataset import Parsed, expect, numbered, published
from minidgl.data.fetching import fetch
from minidgl.data.utils import MASKS, _get_dgl_url
from minidgl.typing import AnyPath, Transform

URL = "https://raw.githubusercontent.com/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
PARTS = "train", "valid", "test"
COUNTS = 14_541, 237, 272_115, 17_535, 20_466


class FB15k237Dataset(Parsed):
    """One graph of 14,541 entities, with an edge for every triple of the 237 relations.

    `edata` holds each edge's relation, `etype`, and the bool masks `train_mask`, `val_mask` and
    `test_mask`. With `reverse`, each edge has an inverse too, of relation `etype + num_rels`;
    `train_edge_mask`, `valid_edge_mask` and `test_edge_mask` leave those out.

    `train`, `valid` and `test` are `(triples, 3)` arrays of head, relation and tail, and the lists
    `entities` and `relations` name their numbers.
    """

    def __init__(
        self,
        reverse: bool = True,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform | None = None,
    ) -> None:
        self.reverse, self._cache_dir = reverse, raw_dir
        url = _get_dgl_url("dataset/FB15k-237.tgz")  # which names the folder of DGL's own copy
        super().__init__("FB15k-237", url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        folder = Path(self.raw_path).expanduser()
        if (folder / "entities.dict").is_file():  # DGL's numbers, which its checkpoints need
            with published(folder):
                known = [_names(folder / f"{kind}.dict") for kind in ("entities", "relations")]
                self._read(lambda name: (folder / name).read_bytes(), *known)
        else:
            [path] = fetch(URL, "fb15k-237", ["FB15k-237.tar.gz"], self._cache_dir).values()
            with published(path), tarfile.open(path) as tar:
                self._read(lambda name: tar.extractfile(name).read(), [], [])  # type: ignore[union-attr]
                counts = self.num_nodes, self.num_rels, *(len(getattr(self, p)) for p in PARTS)
                expect("the number of entities, relations and triples", counts, COUNTS)

        parts = self.train, self.valid, self.test
        triples, part = np.concatenate(parts), np.arange(3).repeat(list(map(len, parts)))
        order = numbered(triples[:, 1].tolist())[1].argsort(kind="stable")  # by relation, as in DGL
        head, etype, tail = torch.from_numpy(triples[order].T.copy())
        split = forward = torch.from_numpy(part[order])
        if self.reverse:
            head, tail = torch.cat([head, tail]), torch.cat([tail, head])
            etype = torch.cat([etype, etype + self.num_rels])
            split, forward = split.repeat(2), torch.cat([split, torch.full_like(split, -1)])
        g = graph((head, tail), num_nodes=self.num_nodes)
        g.edata.update({f"{name}_edge_mask": forward == i for i, name in enumerate(PARTS)})
        g.edata.update({name: split == i for i, name in enumerate(MASKS)} | {"etype": etype})
        g.ndata["ntype"] = torch.zeros(self.num_nodes, dtype=torch.int64)
        self.graphs = [g]
        if self.verbose:
            print(f"{self.name}: {self.num_nodes:,} entities, {len(triples):,} triples")

    def _read(
        self, read: Callable[[str], bytes], entities: list[str], relations: list[str]
    ) -> None:
        """Names that are not listed get their numbers as they first appear."""
        words = [read(f"{part}.txt").decode("utf-8-sig").split() for part in PARTS]
        cells = np.array([word for some in words for word in some], object).reshape(-1, 3)
        nodes, ends = numbered(cells[:, ::2].flat, entities)
        etypes, kinds = numbered(cells[:, 1], relations)
        self.entities, self.relations = list(nodes), list(etypes)
        self.num_nodes, self.num_rels = len(self.entities), len(self.relations)
        triples, stops = np.c_[ends[::2], kinds, ends[1::2]], np.cumsum([*map(len, words)]) // 3
        self.train, self.valid, self.test = np.split(triples, stops[:2])


def load_data(dataset: str) -> FB15k237Dataset:
    """The knowledge graph of that name."""
    check_option("dataset", dataset, ["FB15k-237"])
    return FB15k237Dataset()


def _names(path: Path) -> list[str]:
    """A line holds a number and its name."""
    rows = [line.split("\t") for line in path.read_text("utf-8-sig").splitlines() if line]
    names = {int(number): name.strip() for number, name in rows}
    return [names[i] for i in range(len(rows))]
