"""`Members`: which graph of a batch each node and edge belongs to."""

import numpy as np
import torch
from torch import Tensor

from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure import numpy_view
from minidgl.structure.traced_topology import Traced, run_of_each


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
        # Not torch.full: Inductor fails on the cumsum of one whose value is a symbol.
        zero = torch.zeros(1, dtype=torch.int64, device=topology.device)
        return Members(zero + topology.num_src, zero + topology.num_dst)

    def segments(self, topology: Topology, place: str) -> Topology:
        """An edge from each row at `place` into its graph: a readout is message passing on it."""
        runs = self._runs(place)
        if private.tracing():
            if runs is None:
                return _traced(self.segments(topology, "v").dst[topology.dst], self.dst.shape[0])
            return _traced(run_of_each(runs, topology.count(place)), runs.shape[0])
        if place not in self._segments:
            if runs is None:
                owners = self.of(topology, "v").take(numpy_view.ends(topology)[1])
                found = numpy_view.topology_of(
                    owners, owners, len(self.dst), len(self.dst), topology
                )
            elif not topology.is_cpu:  # to read the sizes on the host would be a wait
                ids = numpy_view.lasting(lambda: _run_ids(runs, topology.count(place)))
                found = Topology.shared(ids, ids, len(runs), len(runs), has_zero_in_degree=True)
            else:
                found = numpy_view.groups(numpy_view.array(runs), None, topology)
            self._segments[place] = found
        return self._segments[place]

    def of(self, topology: Topology, place: str) -> np.ndarray:
        """The graph of each row at `place`."""
        return numpy_view.ends(self.segments(topology, place))[1]

    def sizes(self, topology: Topology, place: str) -> Tensor:
        """How many rows each graph has at `place`."""
        runs = self._runs(place)
        if runs is not None:
            return runs
        return self.segments(topology, place).degrees("v")

    def _runs(self, place: str) -> Tensor | None:
        return self.src if place == "u" else self.dst if place == "v" else self.edge_runs

    def crossing(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        """Whether each edge `src[i]` → `dst[i]` has its ends in two graphs."""
        u, v = (numpy_view.array(sizes).cumsum() for sizes in (self.src, self.dst))
        return u.searchsorted(src, "right") != v.searchsorted(dst, "right")


def members_of(state: State) -> Members:
    """How a relation's rows divide among graphs: all are in one, unless it is a batch."""
    if state.batch is not None:
        return state.batch
    if private.tracing():
        return Members.whole(state.topology)
    return state.topology.cached("u", Members.whole)


def _run_ids(runs: Tensor, rows: int) -> Tensor:
    return torch.repeat_interleave(runs, output_size=rows).int()


def _traced(graphs: Tensor, count: int) -> Topology:
    return Traced(graphs, graphs, count, count)
