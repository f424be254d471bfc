"""What custom functions are given: a batch of edges, or a batch of nodes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.core import hooks
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology


class Selection(NamedTuple):
    """The edges that a call works on, with the frames that they read.

    When these are only some of a graph's edges, `eids` holds their ids in that graph, and
    `dst_ids` those of the destinations, if they were renumbered too.
    """

    topology: Topology
    src: Frame
    dst: Frame
    edges: Frame
    idtype: torch.dtype
    eids: Tensor | None = None
    dst_ids: Tensor | None = None
    graph: Any = None  # only handed on, as a batch's `_graph`

    def frame(self, place: str) -> Frame:
        return self.src if place == "u" else self.dst if place == "v" else self.edges

    def node_ids(self, rows: Tensor | None = None) -> Tensor:
        """The graph's ids for these destinations, or for all."""
        if rows is None:
            rows = torch.arange(self.topology.num_dst, device=self.topology.device)
        return (rows if self.dst_ids is None else self.dst_ids[rows]).to(self.idtype, copy=True)

    def edge_ids(self) -> tuple[Tensor, Tensor, Tensor]:
        """The graph's ids for each edge's source, its destination, and itself."""
        src, dst, eids = self.topology.src, self.topology.dst, self.eids
        eids = torch.arange(src.shape[0], device=src.device) if eids is None else eids
        return src.to(self.idtype, copy=True), self.node_ids(dst), eids.to(self.idtype, copy=True)


class _Batch:
    data: Frame

    def batch_size(self) -> int:
        """The number of edges, or of nodes."""
        return self.data.rows

    __len__ = batch_size

    def __repr__(self) -> str:
        return hooks.describe(self)


class EdgeBatch(_Batch):
    """The argument of a message function. Every tensor has a row per edge."""

    def __init__(
        self, src: Frame, data: Frame, dst: Frame, ids: Callable[[], Any], graph: Any = None
    ) -> None:
        self.src = src
        """The fields of each edge's source node."""
        self.data = data
        """The edges' own fields. When the call is on all edges, a write to these is kept."""
        self.dst = dst
        """The fields of each edge's destination node."""
        self._ids, self._graph = ids, graph

    @property
    def canonical_etype(self) -> tuple[str, str, str]:
        """The edges' relation."""
        return self._graph.canonical_etypes[0]

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """The ids of the sources, the destinations and the edges."""
        return self._ids()


class NodeBatch(_Batch):
    """The argument of a reduce or update function. Every tensor has a row per node."""

    def __init__(
        self, data: Frame, mailbox: Frame, ids: Callable[[], Tensor], graph: Any = None
    ) -> None:
        self.data = data
        """The nodes' fields."""
        self.mailbox = mailbox
        """For a reducer, each message as `(nodes, degree, ...)`, in order of edge id."""
        self._ids, self._graph = ids, graph

    @property
    def ntype(self) -> str:
        """The nodes' type."""
        return self._graph.dsttypes[0]

    def nodes(self) -> Tensor:
        """The ids of the nodes."""
        return self._ids()


Fields = Mapping[str, Tensor]
MessageFn = Callable[[EdgeBatch], Fields]
NodeFn = Callable[[NodeBatch], Fields]
