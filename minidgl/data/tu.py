"""The TUDataset collection of graph classification data (Morris et al., 2020)."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, NID, DGLError
from minidgl.data.dataset import Collection
from minidgl.data.dgl_dataset import alias
from minidgl.data.utils import loadtxt
from minidgl.graph import Graph
from minidgl.typing import AnyPath, Transform

# File and field. DGL keeps the edges' attributes under that odd name, and programs read it.
NODE_FILES = {"node_labels": "node_labels", "node_attributes": "node_attr"}
EDGE_FILES = {"edge_labels": "edge_labels", "edge_attributes": "node_labels"}


class TUDataset(Collection):
    """The data set `name` from graphlearning.io, such as "MUTAG": pairs `(graph, label)`.

    A label has shape `(1,)` and is a class from 0, or else holds the graph's attributes. Where
    the files have them, `ndata` holds `node_labels` and `node_attr`, and `edata` `edge_labels`,
    each `(rows, columns)`. `_ID` in both is the row in the files.

    Args:
        name: The data set's name, which its files start with.
        raw_dir: Where files are looked for and downloaded to; by default `~/.dgl`.
        force_reload: Changes nothing: the files are parsed on every load.
        verbose: Changes nothing.
        transform: A function from a graph to a graph, applied on every access.

    >>> g, label = TUDataset("MUTAG")[0]  # doctest: +SKIP
    >>> g.num_nodes(), label  # doctest: +SKIP
    (17, tensor([1]))
    """

    _url = "https://www.chrsmrrs.com/graphkerneldatasets/{}.zip"

    def __init__(
        self,
        name: str,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        url = str(self._url).format(name)
        super().__init__(name, url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        self._folder = self._locate("tu", self.name, f"{self.name}_A.txt")
        owner = self._integers("graph_indicator", 1)[:, 0]
        self.num_labels: int | None = None
        if self._file("graph_labels").exists() or not self._file("graph_attributes").exists():
            labels = self._integers("graph_labels")
            classes, numbered = np.unique(labels, return_inverse=True)
            self.num_labels, labels = len(classes), numbered.reshape(labels.shape)
        else:
            labels = loadtxt(self._file("graph_attributes"), ",").astype(np.float64)
        first, last = (owner.min(), owner.max()) if len(owner) else (1, 0)
        if last - first + 1 != len(labels):
            raise DGLError(
                f"{self._file('graph_indicator')} numbers the graphs from {first} to {last}, "
                f"but {len(labels)} graphs have a label."
            )
        self._read_graphs(owner - first, len(labels))
        self.labels = torch.tensor(labels)
        self.max_num_node = int(np.bincount(owner - first).max(initial=0))

    def _read_graphs(self, owner: np.ndarray, count: int) -> None:
        given = self._integers("A", 2)
        edges = given - (given.min(initial=1) != 0)  # from 1, unless there is a node 0

        def refuse(wrong: np.ndarray, problem: str) -> None:
            if wrong.any():
                row = wrong.argmax()
                raise DGLError(f"Edge {row + 1} of {self._file('A')}, {given[row]}, {problem}.")

        refuse(((edges < 0) | (edges >= len(owner))).any(1), f"is not among {len(owner)} nodes")
        edge_owner = owner[edges[:, 0]]
        refuse(edge_owner != owner[edges[:, 1]], "joins two graphs")

        nodes = np.argsort(owner, kind="stable")
        position = np.argsort(nodes, kind="stable")
        order = np.argsort(position[edges[:, 0]], kind="stable")  # by source, as DGL has them
        num_nodes = np.bincount(owner, minlength=count)
        local = (position - (num_nodes.cumsum() - num_nodes)[owner]).astype(np.int32)
        src, dst = (torch.from_numpy(local[ids[order]]) for ids in edges.T)
        ndata, edata = self._fields(NODE_FILES, nodes, NID), self._fields(EDGE_FILES, order, EID)
        self._cut((num_nodes, ndata), (np.bincount(edge_owner, minlength=count), src, dst, edata))

    def _fields(self, files: dict[str, str], order: np.ndarray, id_name: str) -> dict[str, Tensor]:
        fields = {}
        for part, name in files.items():
            if self._file(part).exists():
                x = loadtxt(self._file(part), ",")
                if len(x) != len(order):
                    raise DGLError(
                        f"{self._file(part)} has {len(x)} rows for {len(order)} {part[:4]}s."
                    )
                fields[name] = torch.from_numpy(x[order])
                if part.endswith("labels") and len(x):
                    fields[name] -= x.min()
        return fields | {id_name: torch.from_numpy(order)}

    def _file(self, part: str) -> Path:
        return self._folder / f"{self.name}_{part}.txt"

    def _integers(self, part: str, width: int | None = None) -> np.ndarray:
        x = loadtxt(self._file(part), ",")
        if x.dtype.kind == "f" and (wrong := (x != x.round()) | (abs(x) > 2**53)).any():
            raise DGLError(f"{self._file(part)} holds {x[wrong][0]}, where an integer belongs.")
        if len(x) and width not in (None, x.shape[1]):
            raise DGLError(f"{self._file(part)} has {x.shape[1]} numbers a line, not {width}.")
        return x.astype(np.int64, copy=False).reshape(-1, width or x.shape[1])

    num_classes: int | None = alias("num_labels", "How many; None if the labels are attributes.")

    graph_lists: list[Graph] = alias("graphs", "The graphs, without `transform`.", settable=True)

    graph_labels: Tensor = alias("labels", "All labels, `(graphs, 1)`.", settable=True)

    def statistics(self) -> tuple[int, int | None, int]:
        """The width of `ndata["feat"]`, which you must have set; the classes; the most nodes."""
        return self.graphs[0].ndata["feat"].shape[1], self.num_labels, self.max_num_node


class LegacyTUDataset(TUDataset):
    """`TUDataset` with a float32 `ndata["feat"]` and no other data, and labels of shape `()`.

    `feat` is the nodes' attributes, or else their labels one-hot, or else `hidden_size` ones;
    `data_mode` says which. Graphs of more than `max_allow_node` nodes are left out. Classes are
    counted from the lowest, gaps included. `use_pandas` changes nothing.
    """

    def __init__(
        self,
        name: str,
        use_pandas: bool = False,
        hidden_size: int = 10,
        max_allow_node: int | None = None,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        self.hidden_size, self.max_allow_node = hidden_size, max_allow_node
        super().__init__(name, raw_dir, force_reload, verbose, transform)

    def process(self) -> None:
        super().process()
        if self.num_labels is not None:
            labels = self._integers("graph_labels")
            self.labels = torch.from_numpy(labels - labels.min())
            self.num_labels = int(self.labels.max()) + 1
        self.max_num_node = self.max_allow_node or self.max_num_node
        kept = [i for i, g in enumerate(self.graphs) if g.num_nodes() <= self.max_num_node]
        self.graphs, self.labels = [self.graphs[i] for i in kept], self.labels[kept].squeeze(1)

    def _fields(self, files: dict[str, str], order: np.ndarray, id_name: str) -> dict[str, Tensor]:
        if files is EDGE_FILES:
            return super()._fields({}, order, id_name)
        fields = super()._fields(files, order, id_name)
        if "node_attr" in fields:
            self.data_mode, feat = "node_attr", fields["node_attr"]
        elif "node_labels" in fields:
            tags = fields["node_labels"].long()
            self.data_mode, feat = "node_label", torch.nn.functional.one_hot(tags).flatten(1)
        else:
            self.data_mode, feat = "constant", torch.ones(len(order), self.hidden_size)
        return {id_name: fields[id_name], "feat": feat.float()}
