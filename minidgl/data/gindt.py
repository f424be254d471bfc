"""The graph classification data of "How powerful are graph neural networks?" (Xu et al., 2019)."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.data.dataset import Collection
from minidgl.data.dgl_dataset import Transform
from minidgl.files.paths import AnyPath

URL = "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip"


class GINDataset(Collection):
    """The data set `name`, such as "MUTAG" or "PROTEINS": pairs `(graph, label)`.

    `ndata["label"]`, `(nodes,)`, is each node's tag, or with `degree_as_nlabel` its in-degree.
    `ndata["attr"]`, `(nodes, dim_nfeats)`, holds the file's attributes, or else that label,
    one-hot. Classes and tags are numbered as they first appear. `self_loop` adds a loop to
    every node. `force_reload` changes nothing.
    """

    def __init__(
        self,
        name: str,
        self_loop: bool,
        degree_as_nlabel: bool = False,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        self.self_loop, self.degree_as_nlabel = self_loop, degree_as_nlabel
        key = name, self_loop, degree_as_nlabel
        super().__init__(name, URL, raw_dir, key, force_reload, verbose, transform)

    @property
    def raw_path(self) -> str:
        """One folder for all names, since they come in one archive."""
        return os.path.join(self.raw_dir, "GINDataset")

    def process(self) -> None:
        file = f"{self.name}.txt"
        found = _parse(self._locate("gin", f"dataset/{self.name}", file) / file)
        num_nodes, degrees, dst = found.num_nodes, found.degrees, found.neighbours
        starts = num_nodes.cumsum() - num_nodes
        offset = starts.repeat(num_nodes)  # of each node's graph
        local = np.arange(len(offset)) - offset
        if self.self_loop:
            dst, degrees = np.insert(dst, degrees.cumsum(), local), degrees + 1

        self.glabel_dict, classes = _by_first_appearance(found.classes)
        self.nlabel_dict, label = _by_first_appearance(found.tags)
        attr = found.attributes
        if not attr.shape[1]:
            if self.degree_as_nlabel:
                label = np.bincount(dst + offset.repeat(degrees), minlength=len(label))
            attr = self._one_hot(label, starts)

        num_edges = np.diff(np.r_[0, degrees.cumsum()][np.r_[starts, len(degrees)]])
        u, v = (torch.from_numpy(ids.astype(np.int32)) for ids in (local.repeat(degrees), dst))
        ndata = {"label": torch.from_numpy(label), "attr": torch.from_numpy(attr)}
        self._cut((num_nodes, ndata), (num_edges, u, v, {}))
        self.labels = torch.from_numpy(classes)
        self.N, self.n, self.m = len(classes), len(label), len(dst)
        self.gclasses, self.nclasses = len(self.glabel_dict), len(self.nlabel_dict)
        self.eclasses, self.dim_nfeats = 0, attr.shape[1]
        if self.verbose:
            print(f"{self.name}: {self.N:,} graphs, {self.n:,} nodes, {self.m:,} edges")

    def _one_hot(self, label: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """In DGL's order of columns, odd as it is, so that its checkpoints work."""
        seen: set[int] = set()
        for part in np.split(label, starts[1:]):
            seen = seen | set(part.tolist())
        columns = {value: i for i, value in enumerate(seen)}
        if seen == set(range(len(seen))) and seen <= self.nlabel_dict.keys():
            columns = self.nlabel_dict
        column_of = np.array([columns.get(value, 0) for value in range(max(seen, default=0) + 1)])
        attr = np.zeros((len(label), len(columns)), np.float32)
        attr[np.arange(len(label)), column_of[label]] = 1
        return attr

    @property
    def num_classes(self) -> int:
        """The number of classes of graphs."""
        return self.gclasses


class Contents(NamedTuple):
    num_nodes: np.ndarray  # of each graph
    classes: np.ndarray
    tags: np.ndarray  # of each node
    degrees: np.ndarray
    attributes: np.ndarray
    neighbours: np.ndarray  # of all nodes in turn


def _parse(path: Path) -> Contents:
    """The count of graphs; per graph, `nodes class`; per node, `tag n neighbours attributes`."""
    try:
        text = path.read_text("utf-8-sig")
        values = np.array(text.split(), np.float64)
    except (OSError, ValueError) as error:
        raise DGLError(f"Cannot read {path} as UTF-8 numbers between spaces: {error}") from None
    lines = text.split("\n")
    lengths = np.array([len(line.split()) for line in lines])
    [numbers] = lengths.nonzero()  # of the lines that are not blank
    lengths = lengths[numbers]
    starts = lengths.cumsum() - lengths
    integers = np.nan_to_num(values).clip(-(2**53), 2**53).astype(np.int64)
    whole = integers == values

    def refuse(rows: np.ndarray | list[int], expected: str) -> None:
        if len(rows):
            number = numbers[rows[0]]
            found = lines[number][:80]
            raise DGLError(f"Line {number + 1} of {path} should be {expected}, but is {found!r}.")

    if not len(numbers):
        raise DGLError(f"{path} is empty.")
    heads, row = [], 1
    while row < len(lengths):
        at = starts[row]
        if lengths[row] != 2 or not (whole[at] and whole[at + 1] and integers[at] >= 0):
            refuse([row], "a graph's number of nodes and its class")
        heads.append(row)
        row += 1 + integers[at]
    if row > len(lengths):
        refuse(heads[-1:], "the start of a graph whose nodes all follow")
    if lengths[0] != 1 or values[0] != len(heads):
        refuse([0], f"the number of graphs, {len(heads)}")

    num_nodes, classes = integers[starts[heads]], integers[starts[heads] + 1]
    rows = np.delete(np.arange(len(lengths)), [0, *heads])
    node = "a tag, a count, that many neighbours and as many attributes as the first node has"
    refuse(rows[lengths[rows] < 2], node)
    at = starts[rows]
    degrees = integers[at + 1]
    extra = lengths[rows] - 2 - degrees
    width = extra[0] if len(rows) else 0
    refuse(rows[~whole[at] | ~whole[at + 1] | (degrees < 0) | (extra < 0) | (extra != width)], node)
    spots = (at + 2 - (degrees.cumsum() - degrees)).repeat(degrees) + np.arange(degrees.sum())
    neighbours, limits = integers[spots], num_nodes.repeat(num_nodes).repeat(degrees)
    wrong = ~whole[spots] | (neighbours < 0) | (neighbours >= limits)
    refuse(rows.repeat(degrees)[wrong], "a node whose neighbours are in its graph, counted from 0")
    attributes = values[(at + 2 + degrees)[:, None] + np.arange(width)].astype(np.float32)
    return Contents(num_nodes, classes, integers[at], degrees, attributes, neighbours)


def _by_first_appearance(values: np.ndarray) -> tuple[dict[int, int], np.ndarray]:
    """A number for each distinct value, and `values` in those numbers."""
    distinct, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    order = first.argsort()
    return {v: i for i, v in enumerate(distinct[order].tolist())}, order.argsort()[inverse]
