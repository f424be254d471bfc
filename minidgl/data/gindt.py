"""The graph classification data of "How powerful are graph neural networks?" (Xu et al., 2019)."""

import fileinput
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.data.dataset import Collection, numbered
from minidgl.data.dgl_dataset import alias
from minidgl.structure.ids import checked_count
from minidgl.typing import AnyPath, Transform

URL = "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip"
NODE = "a tag, a count, that many neighbours below {}, and the first node's number of attributes"


class GINDataset(Collection):
    """The data set `name`, such as "MUTAG" or "PROTEINS": pairs `(graph, label)`.

    `ndata["label"]`, `(nodes,)`, is each node's tag, or with `degree_as_nlabel` its in-degree.
    `ndata["attr"]`, `(nodes, dim_nfeats)`, holds the file's attributes, or else that label,
    one-hot. Classes and tags are numbered as they first appear.

    Args:
        name: The data set's name, which its file has too.
        self_loop: Add a loop to every node.
        degree_as_nlabel: Label nodes by their in-degree, for graphs that have no tags.
        raw_dir: Where files are looked for and downloaded to; by default `~/.dgl`.
        force_reload: Changes nothing: the file is parsed on every load.
        verbose: Print the data set's sizes.
        transform: A function from a graph to a graph, applied on every access.

    >>> dataset = GINDataset("MUTAG", self_loop=False)  # doctest: +SKIP
    >>> len(dataset), dataset.dim_nfeats  # doctest: +SKIP
    (188, 7)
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
        sizes, classes, nodes = _parse(self._locate("gin", f"dataset/{self.name}", file) / file)
        num_nodes = np.array(sizes, np.int64)
        owner, starts = np.arange(len(sizes)).repeat(num_nodes), num_nodes.cumsum() - num_nodes
        local = np.arange(len(nodes)) - starts[owner]
        for node, own in zip(nodes, local.tolist()) if self.self_loop else ():
            node.neighbours.append(own)
        src = np.arange(len(nodes)).repeat([len(node.neighbours) for node in nodes])
        dst = np.array([v for node in nodes for v in node.neighbours], np.int32)

        self.glabel_dict, labels = numbered(classes)
        self.nlabel_dict, label = numbered(node.tag for node in nodes)
        attr = np.array([node.attributes for node in nodes], np.float32)
        if not attr.size:
            if self.degree_as_nlabel:
                label = np.bincount(dst + starts[owner[src]], minlength=len(label))
            attr = self._one_hot(label, starts)

        ndata = {"label": torch.from_numpy(label), "attr": torch.from_numpy(attr)}
        u, v = torch.from_numpy(local[src]).int(), torch.from_numpy(dst)
        self._cut((num_nodes, ndata), (np.bincount(owner[src], minlength=len(sizes)), u, v, {}))
        self.labels = torch.from_numpy(labels)
        self.N, self.n, self.m = len(labels), len(label), len(dst)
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

    num_classes: int = alias("gclasses", "The number of classes of graphs.")


class Node(NamedTuple):
    tag: int
    neighbours: list[int]
    attributes: list[float]


def _parse(path: Path) -> tuple[list[int], list[int], list[Node]]:
    """Each graph's number of nodes, each graph's class, and the nodes of all in turn.

    The file has the count of graphs; per graph, `nodes class`; per node, `tag n neighbours
    attributes`.
    """
    sizes, classes, nodes = [], [], list[Node]()
    with fileinput.FileInput(path, encoding="utf-8-sig") as file:
        rows, expected = filter(None, map(str.split, file)), "the number of graphs"
        try:
            [count] = map(int, next(rows))
            for head in rows:
                expected = "a graph's number of nodes and its class"
                size, kind = map(int, head)
                sizes.append(checked_count(size, "size"))
                classes.append(kind)
                expected = NODE.format(size)
                for _ in range(size):
                    nodes.append(_node(next(rows), size))
                    if len(nodes[-1].attributes) != len(nodes[0].attributes):
                        raise ValueError("it has another number of attributes")
        except (OSError, ValueError, DGLError, StopIteration) as error:
            cause = str(error) or "the file ends"
            raise DGLError(f"Line {file.lineno()} of {path} is not {expected}: {cause}.") from None
    if count != len(sizes):
        raise DGLError(f"{path} starts with {count} as its number of graphs, but has {len(sizes)}.")
    return sizes, classes, nodes


def _node(words: list[str], size: int) -> Node:
    tag, degree = map(int, words[:2])
    neighbours = list(map(int, words[2 : 2 + degree]))
    if len(neighbours) != degree or not all(0 <= v < size for v in neighbours):
        raise ValueError(f"it is {' '.join(words)!r:.80}")
    return Node(tag, neighbours, list(map(float, words[2 + degree :])))
