"""Any data set, split for a task on nodes, links or whole graphs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.convert import graph
from minidgl.data.dataset import Parsed
from minidgl.data.dgl_dataset import DGLDataset
from minidgl.data.utils import MASKS, load_tensors, save_tensors, split_masks
from minidgl.graph import Graph
from minidgl.random import seeded
from minidgl.sampling import global_uniform_negative_sampling

PARTS = "train", "valid", "test"  # as OGB's data sets call them
Ratio = Sequence[float] | None  # the shares of those parts; by default, the data set's own split


class _Task(Parsed):
    def __init__(self, dataset: Any, ratio: Any, task: str, key: tuple, **kwargs: Any) -> None:
        self.dataset, self.split_ratio = dataset, ratio
        name, key = f"{dataset.name}-as-{task}", (*key, dataset.name, task)
        DGLDataset.__init__(self, name, hash_key=key, **kwargs)

    def _split(self, count: int) -> tuple[Tensor, list[Tensor]]:
        """A random order of `count` things, and masks for its three runs."""
        # Only the order is kept, so the graph itself is never stale.
        path = Path(self.save_path, f"order_{count}_{self.hash}.graphs")
        kept = path.exists() and not self._force_reload
        order = load_tensors(path)["order"] if kept else torch.tensor(np.random.permutation(count))
        masks = split_masks(order.numpy(), self.split_ratio, "split_ratio")
        if not kept:
            save_tensors(path, {"order": order})
        return order, list(masks.values())

    def _graph(self, first: Any) -> Graph:
        if not isinstance(first, Graph):
            raise DGLError(f"dataset[0] must be a graph, but is a {type(first).__name__}.")
        self.g = first.clone()
        self.graphs = [self.g]
        return self.g


class AsNodePredDataset(_Task):
    """The first graph of `dataset`, with `num_classes`, `train_idx`, `val_idx` and `test_idx`.

    `split_ratio`, such as `[0.8, 0.1, 0.1]`, replaces the graph's masks by a split that NumPy's
    global generator draws. It is kept in `save_path`, so that a later run tests on the same
    nodes; `force_reload=True` draws again. Keywords go to `DGLDataset`.
    """

    def __init__(
        self,
        dataset: Any,
        split_ratio: Ratio = None,
        target_ntype: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.target_ntype = target_ntype
        super().__init__(dataset, split_ratio, "nodepred", (split_ratio, target_ntype), **kwargs)

    def process(self) -> None:
        first, ogb = self.dataset[0], hasattr(self.dataset, "get_idx_split")
        g = self._graph(first[0] if ogb else first)
        data = g.state.frame(g.state.node_place(self.target_ntype))
        if ogb:
            data["label"] = self._own(first[1]).squeeze(-1)
            ids, split = g.nodes(self.target_ntype), self.dataset.get_idx_split()
            data.update({m: torch.isin(ids, self._own(split[p])) for m, p in zip(MASKS, PARTS)})
        labels = data["label"]
        if self.split_ratio is not None:
            data.update({m: x.to(g.device) for m, x in zip(MASKS, self._split(len(labels))[1])})
        elif missing := [name for name in MASKS if name not in data]:
            raise DGLError(f"The graph has no {missing[0]}; give split_ratio to draw the masks.")
        self.train_idx, self.val_idx, self.test_idx = (data[m].nonzero()[:, 0] for m in MASKS)
        self.num_classes = getattr(self.dataset, "num_classes", None) or len(labels.unique())

    def _own(self, x: Any) -> Tensor:
        return torch.as_tensor(x[self.target_ntype] if isinstance(x, Mapping) else x)


class AsLinkPredDataset(_Task):
    """The first graph of `dataset`, with `train_graph`, `val_edges` and `test_edges`.

    The last two are `((sources, destinations), (the same of pairs without an edge))`, with
    `neg_ratio` such pairs to an edge. `split_ratio` divides the edges, and is kept as
    `AsNodePredDataset`'s is. Unlike in DGL, all edges between two nodes fall in one part, so that
    a model is not shown the reverse of an edge that it is tested on. Without it,
    the split is that of an OGB data set.
    """

    def __init__(
        self, dataset: Any, split_ratio: Ratio = None, neg_ratio: int = 3, **kwargs: Any
    ) -> None:
        self.neg_ratio = neg_ratio
        super().__init__(dataset, split_ratio, "linkpred", (neg_ratio, split_ratio), **kwargs)

    def process(self) -> None:
        g = self.train_graph = self._graph(self.dataset[0])
        self.num_nodes = g.num_nodes()
        if self.split_ratio is None:
            if not hasattr(self.dataset, "get_edge_split"):
                raise DGLError("dataset has no get_edge_split; give split_ratio to draw a split.")
            split = self.dataset.get_edge_split()
            self.val_edges, self.test_edges = _ogb_pairs(split["valid"]), _ogb_pairs(split["test"])
            return
        order, masks = self._split(g.num_edges())
        sizes = [int(mask.sum()) for mask in masks]
        train, val, test = (g.find_edges(eids) for eids in _by_pairs(g, order, sizes))
        self.train_graph = graph(train, num_nodes=self.num_nodes)
        self.train_graph.ndata.update(g.ndata)
        held = len(val[0]) + len(test[0])
        with seeded(order[:16].tolist()):  # so a later run gets the same
            u, v = global_uniform_negative_sampling(g, self.neg_ratio * held)
            cut = len(u) * len(val[0]) // max(held, 1)
            u, v, taken = u[:cut], v[:cut], graph(g.edges(), num_nodes=self.num_nodes)
            # The validation pairs count as edges, both ways, so that no test pair is one of them.
            taken.add_edges(torch.cat([u, v]), torch.cat([v, u]))
            others = global_uniform_negative_sampling(taken, self.neg_ratio * len(test[0]))
        self.val_edges, self.test_edges = (val, (u, v)), (test, others)

    @property
    def feat_size(self) -> int:
        """The width of `ndata["feat"]`."""
        return self.train_graph.ndata["feat"].shape[-1]


def _by_pairs(g: Graph, order: Tensor, sizes: list[int]) -> list[Tensor]:
    """The edges in parts of `sizes`, less those that a cut parts from others of their two nodes."""
    u, v = (ids.long().cpu()[order] for ids in g.edges())
    pairs = u.minimum(v) * g.num_nodes() + u.maximum(v)
    _, first, pair = np.unique(pairs.numpy(), return_index=True, return_inverse=True)
    ranks, moved = torch.from_numpy(first[pair]).sort(stable=True)
    parts, start = [], 0
    for size in sizes:
        own = slice(start, start := start + size)
        whole = ranks[own] != (ranks[start] if start < sum(sizes) else -1)
        parts.append(order[moved[own][whole]].to(g.device))
    return parts


def _ogb_pairs(split: dict[str, Tensor]) -> tuple[Any, Any]:
    if "edge" in split:
        return tuple(split["edge"].T), tuple(split["edge_neg"].T)
    src, wrong = split["source_node"], split["target_node_neg"]
    return (src, split["target_node"]), (src.repeat_interleave(wrong.shape[-1]), wrong.flatten())


class AsGraphPredDataset(_Task):
    """The items of `dataset`, with `train_idx`, `val_idx`, `test_idx` and `num_classes`.

    `split_ratio` draws a split, which is kept as `AsNodePredDataset`'s is. Without it, the split
    is that of an OGB data set, or of the data set's `train_mask`, `val_mask` and `test_mask`.
    """

    def __init__(self, dataset: Any, split_ratio: Ratio = None, **kwargs: Any) -> None:
        super().__init__(dataset, split_ratio, "graphpred", (split_ratio,), **kwargs)

    def process(self) -> None:
        if self.split_ratio is not None:
            order, masks = self._split(len(self))
            parts = [order[mask[order]] for mask in masks]
        elif hasattr(self.dataset, "get_idx_split"):
            parts = list(map(self.dataset.get_idx_split().get, PARTS))
        elif all(hasattr(self.dataset, name) for name in MASKS):
            parts = [torch.as_tensor(getattr(self.dataset, m)).nonzero()[:, 0] for m in MASKS]
        else:
            raise DGLError("dataset has no split of its own; give split_ratio to draw one.")
        self.train_idx, self.val_idx, self.test_idx = parts
        self.num_classes = getattr(self.dataset, "num_classes", None)
        self.num_tasks = getattr(self.dataset, "num_tasks", 1)

    def __getitem__(self, idx: Any) -> Any:
        return self.dataset[idx]

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def node_feat_size(self) -> int | None:
        """The width of `ndata["feat"]`, if there is one."""
        return data["feat"].shape[-1] if "feat" in (data := self[0][0].ndata) else None

    @property
    def edge_feat_size(self) -> int | None:
        """The width of `edata["feat"]`, if there is one."""
        return data["feat"].shape[-1] if "feat" in (data := self[0][0].edata) else None
