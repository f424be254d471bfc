"""`Members`: which graph of a batch each node and edge belongs to."""

import torch
from torch import Tensor

from minidgl.structure.topology import Topology


class Members:
    """How the rows of one topology divide among the graphs of a batch. Immutable.

    A graph's nodes are consecutive. Its edges need not be, since edits add theirs last, so an
    edge belongs where its destination does. Only `edge_runs`, the lengths of consecutive runs
    that a user has set and the edges' ends contradict, overrule that.
    """

    def __init__(self, src: Tensor, dst: Tensor, edge_runs: Tensor | None = None) -> None:
        self.src, self.dst, self.edge_runs = src, dst, edge_runs  # a size for each graph
        self._segments: dict[str, Topology] = {}

    def of(self, topology: Topology, place: str) -> Tensor:
        """The graph of each row at `place`."""
        runs = self._runs(place)
        if runs is None:
            return self.of(topology, "v").index_select(0, topology.dst)
        return torch.repeat_interleave(runs.int(), output_size=topology.count(place))

    def sizes(self, topology: Topology, place: str) -> Tensor:
        """How many rows each graph has at `place`."""
        runs = self._runs(place)
        if runs is None:
            graphs = self.segments(topology, place).dst
            return torch.zeros_like(self.dst).index_add_(0, graphs, torch.ones_like(graphs).long())
        return runs

    def segments(self, topology: Topology, place: str) -> Topology:
        """An edge from each row at `place` into its graph: a readout is message passing on it."""
        count = self._runs(place).shape[0] if self._runs(place) is not None else self.dst.shape[0]  # type: ignore[union-attr]
        if torch.compiler.is_compiling():
            return _Traced(self.of(topology, place), count)
        if place not in self._segments:
            graphs = self.of(topology, place)
            self._segments[place] = Topology(graphs, graphs, count, count)
        return self._segments[place]

    def _runs(self, place: str) -> Tensor | None:
        return self.src if place == "u" else self.dst if place == "v" else self.edge_runs

    def crossing(self, topology: Topology) -> Tensor:
        """Whether each edge has an end outside its own graph."""
        graphs = self.of(topology, "e")
        src, dst = (self.of(topology, end).index_select(0, topology.ends(end)) for end in "uv")
        return (src != graphs) | (dst != graphs)


class _Traced(Topology):
    """The little that compiled ops read. They build the indices when they run."""

    def __init__(self, graphs: Tensor, count: int) -> None:
        self.src, self.dst, self.device = graphs, graphs, graphs.device
        self.num_src, self.num_dst, self.num_edges = count, count, graphs.shape[0]
