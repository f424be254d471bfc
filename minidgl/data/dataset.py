"""What the built-in data sets of one graph have in common."""

from collections.abc import Sequence

from minidgl.base import DGLError
from minidgl.data.dgl_dataset import DGLDataset, Transform
from minidgl.files.paths import AnyPath
from minidgl.graph import Graph

__all__ = ["GraphDataset", "Transform"]


class GraphDataset(DGLDataset):
    """A named sequence of ready graphs. `transform` is applied on every access, as in DGL."""

    name: str
    num_classes: int

    def __init__(
        self,
        graphs: Sequence[Graph],
        transform: Transform | None = None,
        raw_dir: AnyPath | None = None,
        verbose: bool = False,
    ) -> None:
        if transform is not None and not callable(transform):
            raise DGLError(f"transform={transform!r} is not a function from a graph to a graph.")
        self._graphs = graphs
        super().__init__(self.name, raw_dir=raw_dir, verbose=verbose, transform=transform)

    def _load(self) -> None:
        """The graphs are there already."""

    def __getitem__(self, idx: int) -> Graph:
        if not -len(self) <= idx < len(self):  # an IndexError, so that `for g in dataset` ends
            raise IndexError(f"{self!r} has no graph {idx}; the first is dataset[0].")
        graph = self._graphs[idx]
        return graph if self._transform is None else self._transform(graph)

    def __len__(self) -> int:
        return len(self._graphs)

    def __repr__(self) -> str:
        return f'Dataset("{self.name}", num_graphs={len(self)})'
