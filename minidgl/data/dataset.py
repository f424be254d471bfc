"""What the built-in data sets have in common."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.data.dgl_dataset import DGLBuiltinDataset
from minidgl.data.utils import default_dir
from minidgl.files.paths import as_path, blamed
from minidgl.graph import Graph
from minidgl.structure.concat import collector_paused, split
from minidgl.transforms import reorder_graph

T = TypeVar("T")


class Parsed(DGLBuiltinDataset):
    """Graphs that `process` makes on every load, or that were made before the constructor ran.

    `transform` is applied on every access, as in DGL.
    """

    graphs: list[Graph]

    def _load(self) -> None:
        if not (self._transform is None or callable(self._transform)):
            raise DGLError(f"transform={self._transform!r} is not a function of a graph.")
        with collector_paused():
            self.process()

    def _locate(self, family: str, inside: str, file: str) -> Path:
        """The folder that holds `file`, which the archive has in its folder `inside`."""
        unpacked = Path(self.raw_path, inside).expanduser()
        raw_dir = as_path(self.raw_dir, "raw_dir")
        places = [raw_dir / self.name, raw_dir / family / self.name, unpacked]
        if root := os.environ.get("MINIDGL_DATA"):  # only a raw_dir that was asked for comes first
            local = Path(root, family, self.name).expanduser()
            places.insert(0 if self.raw_dir == default_dir() else len(places), local)
        for place in places:
            if (place / file).is_file():
                return place
        try:
            self.download()
            if not (unpacked / file).is_file():
                raise DGLError(f"The archive has no {Path(inside, file).as_posix()}.")
        except DGLError as error:
            raise DGLError(
                f"Found no data set {self.name!r}. Check the name, or get {file} and the files "
                f"beside it from\n{self.url}\nand put them in {raw_dir / self.name}\nor in "
                f"$MINIDGL_DATA/{family}/{self.name} (MINIDGL_DATA is {root or 'not set'}).\n"
                f"The cause: {error}"
            ) from error
        return unpacked

    def __getitem__(self, idx: Any) -> Any:
        if not -len(self) <= idx < len(self):  # an IndexError, so that `for g in dataset` ends
            raise IndexError(f"{self.name} has no graph {idx}; the first is dataset[0].")
        g = self.graphs[idx]
        return g if self._transform is None else self._transform(g)

    def __len__(self) -> int:
        return len(self.graphs)


class Collection(Parsed):
    """Pairs of a graph and its label."""

    labels: Tensor

    def _cut(self, nodes: tuple[np.ndarray, dict], edges: tuple[Any, ...]) -> None:
        """Make `graphs` from long tensors, as `split` takes them."""
        states = split({"_N": nodes}, {("_N", "_E", "_N"): edges}, torch.int64, copy=True)
        self.graphs = list(map(Graph, states))

    def __getitem__(self, idx: Any) -> tuple[Graph, Tensor]:
        g = self.graphs[idx]  # a slice works too
        return g if self._transform is None else self._transform(g), self.labels[idx]


def published(path: Path) -> AbstractContextManager[None]:
    """Blame whatever goes wrong in the block on `path`, a data set's file or folder."""
    advice = " Replace it, or delete it to download it again."
    return blamed(f"{path} is not the published file", advice)


def numbered(values: Iterable[T], known: Iterable[T] = ()) -> tuple[dict[T, int], np.ndarray]:
    """A number for each distinct value, `known` first and then as they appear; and the numbers."""
    places = {x: i for i, x in enumerate(known)}
    return places, np.fromiter((places.setdefault(x, len(places)) for x in values), np.int64)


def expect(what: str, found: object, expected: object) -> None:
    """Raise `ValueError` unless a count is the published one."""
    if found != expected:
        raise ValueError(f"{what} is {found}, not {expected}")


def reordered(g: Graph) -> Graph:
    """With neighbours close together (reverse Cuthill-McKee), and edges by destination."""
    return reorder_graph(g, "rcmk", "dst", store_ids=False)
