"""Everything that a graph holds, in one object that a scope can copy and put back."""

from dataclasses import dataclass
from typing import Any

import torch

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology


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
    batch: Any = None  # in a batch, the `Members` that divide the rows among its graphs
    first: str | None = None  # which of two node types is listed first, if not the lesser
    gdata: Frame | None = None  # a row for each graph; copies share it, so a write replaces it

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

    @property
    def device(self) -> torch.device:
        return self.topology.device

    def frame(self, place: str) -> Frame:
        return self.src if place == "u" else self.dst if place == "v" else self.edges

    def copy(self) -> "State":
        """The same topology and tensors, in frames of their own."""
        src = self.src.copy()
        dst = self.dst.copy() if self.is_bipartite else src
        rest = self.idtype, self.types, self.is_block, self.batch, self.first, self.gdata
        return State(self.topology, src, dst, self.edges.copy(), *rest)

    def node_place(self, ntype: str | None, side: str | None = None) -> str:
        """Where the nodes of type `ntype` are, on that `side` if one is given: `u` or `v`."""
        if ntype is None and (side or self.src is self.dst):
            return side or "u"
        for place, name in ("u", self.types[0]), ("v", self.types[2]):
            if side in (None, place) and ntype in (name, {"u": "SRC/", "v": "DST/"}[place] + name):
                return place
        names = sorted({self.types[0 if place == "u" else 2] for place in side or "uv"})
        tip = "; name one, or use srcdata and dstdata" * (ntype is None)
        raise DGLError(f"ntype is {ntype!r}, but this graph's node types are {names}{tip}.")
