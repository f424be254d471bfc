"""Everything that a graph holds, in one object that a scope can copy and put back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from minidgl.base import DGLError
from minidgl.structure.frame import Frame
from minidgl.structure.members import Members
from minidgl.structure.topology import Topology


@dataclass
class State:
    """A topology and its frames. In an ordinary graph, `src` and `dst` are one frame."""

    topology: Topology
    src: Frame
    dst: Frame
    edges: Frame
    idtype: torch.dtype
    types: tuple[str, str, str] = ("_N", "_E", "_N")  # of the sources, edges and destinations
    is_block: bool = False
    batch: Members | None = None  # made for this topology: see `rewire`

    @staticmethod
    def bare(topology: Topology, idtype: torch.dtype, bipartite: bool = False) -> "State":
        """A state without fields."""
        device = topology.device
        src = Frame("srcdata" if bipartite else "ndata", topology.num_src, device)
        dst = Frame("dstdata", topology.num_dst, device) if bipartite else src
        return State(topology, src, dst, Frame("edata", topology.num_edges, device), idtype)

    @property
    def is_bipartite(self) -> bool:
        return self.src is not self.dst

    def frame(self, place: str) -> Frame:
        return self.src if place == "u" else self.dst if place == "v" else self.edges

    def copy(self) -> "State":
        """The same topology and tensors, in frames of their own."""
        src = self.src.copy()
        dst = self.dst.copy() if self.is_bipartite else src
        edges = self.edges.copy()
        return State(
            self.topology, src, dst, edges, self.idtype, self.types, self.is_block, self.batch
        )

    def rewire(self, topology: Topology) -> None:
        """Put other edges between the same nodes, which stay in their graphs of a batch."""
        self.topology = topology
        self.batch = self.batch and Members(self.batch.src, self.batch.dst)

    def members(self) -> Members:
        """How the rows divide among graphs: all are in one, unless this is a batch."""
        if self.batch is not None:
            return self.batch
        if torch.compiler.is_compiling():
            return Members.whole(self.topology)
        return self.topology.cached("u", Members.whole)

    def node_place(self, ntype: str | None) -> str:
        """Where the nodes of type `ntype` are: `u` or `v`."""
        src, _, dst = self.types
        if ntype == src or (ntype is None and not self.is_bipartite):
            return "u"
        if ntype == dst:
            return "v"
        names = (
            f"{src!r} and {dst!r}; name one, or use srcdata and dstdata"
            if self.is_bipartite
            else repr(src)
        )
        raise DGLError(f"ntype is {ntype!r}, but this graph's node types are {names}.")

    def by_node_place(self, value: Any, name: str) -> dict[str, Any]:
        """An argument that may be a dict by node type, as a dict by place."""
        if isinstance(value, Mapping):
            return {self.node_place(ntype): x for ntype, x in value.items()}
        if self.is_bipartite:
            raise DGLError(
                f"This graph has two sets of nodes, so {name} must be a dict by node type: "
                f"{self.types[0]!r} and {self.types[2]!r}."
            )
        return {"u": value}

    def check_etype(self, etype: Any) -> None:
        if etype is not None and etype != self.types[1] and etype != self.types:
            raise DGLError(f"etype is {etype!r}, but this graph's one relation is {self.types}.")
