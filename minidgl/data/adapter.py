"""`AsNodePredDataset`: any labelled graph, ready for node classification."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.data.dgl_dataset import DGLDataset
from minidgl.files.saved import load_labels, save_graphs
from minidgl.graph import Graph

MASKS = "train_mask", "val_mask", "test_mask"


class AsNodePredDataset(DGLDataset):
    """The first graph of `dataset`, with `num_classes`, `train_idx`, `val_idx` and `test_idx`.

    `split_ratio`, such as `[0.8, 0.1, 0.1]`, replaces the graph's masks by a split that NumPy's
    global generator draws. It is kept in `save_path`, so that a later run tests on the same
    nodes; `force_reload=True` draws again. Keywords go to `DGLDataset`.
    """

    def __init__(
        self,
        dataset: Any,
        split_ratio: Sequence[float] | None = None,
        target_ntype: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.dataset, self.split_ratio, self.target_ntype = dataset, split_ratio, target_ntype
        key = split_ratio, target_ntype, dataset.name, "nodepred"
        super().__init__(f"{dataset.name}-as-nodepred", hash_key=key, **kwargs)

    def _download(self) -> None:
        """There is nothing to fetch, so no folder to make."""

    def process(self) -> None:
        first = self.dataset[0]
        if not isinstance(first, Graph):
            raise DGLError(f"dataset[0] must be a graph, but is a {type(first).__name__}.")
        self.g = first.clone()
        data = self.g.state.frame(self.g.state.node_place(self.target_ntype))
        labels = data["label"]
        if self.split_ratio is not None:
            data.update(zip(MASKS, (m.to(self.g.device) for m in self._split(len(labels)))))
        elif missing := [name for name in MASKS if name not in data]:
            raise DGLError(f"The graph has no {missing[0]}; give split_ratio to draw the masks.")
        self.train_idx, self.val_idx, self.test_idx = (data[m].nonzero()[:, 0] for m in MASKS)
        self.num_classes = getattr(self.dataset, "num_classes", None) or len(labels.unique())

    def _split(self, count: int) -> list[Tensor]:
        shares = np.asarray(self.split_ratio, dtype=float)
        if shares.shape != (3,) or (shares < 0).any() or shares.sum() > 1 + 1e-6:
            raise DGLError(
                f"split_ratio must be three shares that add up to 1, but is {self.split_ratio}."
            )
        # Only the order of the nodes is kept, so the graph itself is never stale.
        path = Path(self.save_path, f"order_{count}_{self.hash}.graphs")
        if self._force_reload or not path.exists():
            save_graphs(path, [], {"order": torch.from_numpy(np.random.permutation(count))})
        rank = load_labels(path)["order"].argsort()
        train, val = (count * shares[:2]).astype(int).cumsum().tolist()
        return [rank < train, (train <= rank) & (rank < val), val <= rank]

    def __getitem__(self, idx: int) -> Graph:
        if idx not in (0, -1):
            raise IndexError(f"{self!r} has no graph {idx}; the first is dataset[0].")
        return self.g if self._transform is None else self._transform(self.g)

    def __len__(self) -> int:
        return 1
