"""What every built-in data set has in common."""

from collections.abc import Callable, Sequence

from minidgl.errors import DGLError
from minidgl.graph import Graph

Transform = Callable[[Graph], Graph]


class GraphDataset:
    """A named sequence of graphs. `transform` is applied on every access, as in DGL."""

    name: str
    num_classes: int

    def __init__(self, graphs: Sequence[Graph], transform: Transform | None = None) -> None:
        if transform is not None and not callable(transform):
            raise DGLError(f"transform={transform!r} is not a function from a graph to a graph.")
        self._graphs = graphs
        self._transform = transform

    def __getitem__(self, idx: int) -> Graph:
        if not -len(self) <= idx < len(self):  # an IndexError, so that `for g in dataset` ends
            raise IndexError(f"{self!r} has no graph {idx}; the first is dataset[0].")
        graph = self._graphs[idx]
        return graph if self._transform is None else self._transform(graph)

    def __len__(self) -> int:
        return len(self._graphs)

    def __repr__(self) -> str:
        return f'Dataset("{self.name}", num_graphs={len(self)})'
