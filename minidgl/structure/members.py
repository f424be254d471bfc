"""`Members`: which graph of a batch each node and edge belongs to."""

import numpy as np
import torch
from torch import Tensor

from minidgl.structure import host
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

    @staticmethod
    def whole(topology: Topology, end: str = "u") -> "Members":
        """A batch of one."""
        src = torch.full((1,), topology.num_src, device=topology.device)
        return Members(src, torch.full_like(src, topology.num_dst))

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
            segments = self.segments(topology, place)
            if not torch.compiler.is_compiling():
                return segments.degrees("v")
            return torch.zeros_like(self.dst).index_add(
                0, segments.dst, self.dst.new_ones(topology.num_edges)
            )
        return runs

    def segments(self, topology: Topology, place: str) -> Topology:
        """An edge from each row at `place` into its graph: a readout is message passing on it."""
        runs = self._runs(place)
        count = (self.dst if runs is None else runs).shape[0]
        if torch.compiler.is_compiling():
            return _Traced(self.of(topology, place), count)
        if place not in self._segments:
            graphs = self.of(topology, place)
            self._segments[place] = Topology(graphs, graphs, count, count)
        return self._segments[place]

    def _runs(self, place: str) -> Tensor | None:
        return self.src if place == "u" else self.dst if place == "v" else self.edge_runs

    def among(self, src: np.ndarray, dst: np.ndarray) -> "Members":
        """The same graphs with only these sources and destinations, which are sorted."""
        sizes = []
        for runs, kept in (self.src, src), (self.dst, dst):
            stops = kept.searchsorted(host.array(runs).cumsum())
            sizes.append(host.tensor(np.diff(stops, prepend=0), runs.device))
        return Members(sizes[0], sizes[1])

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
