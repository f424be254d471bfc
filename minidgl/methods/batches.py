"""The sizes of the graphs in a batch. Any other graph is a batch of one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.structure.ids import as_ids
from minidgl.structure.members import Members

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Batches:
    """The methods of `Graph` that read and set how it divides into graphs."""

    @property
    def batch_size(self: Graph) -> int:
        """The number of graphs in this batch."""
        batch = self.state.batch
        return 1 if batch is None else batch.src.shape[0]

    def batch_num_nodes(self: Graph, ntype: str | None = None) -> Tensor:
        """The number of nodes in each graph, `(batch_size,)`."""
        state = self.state
        return state.members().sizes(state.topology, state.node_place(ntype)).clone()

    def batch_num_edges(self: Graph, etype: Any = None) -> Tensor:
        """The number of edges in each graph, `(batch_size,)`."""
        state = self.state
        state.check_etype(etype)
        return state.members().sizes(state.topology, "e").clone()

    def set_batch_num_nodes(self: Graph, val: Any) -> None:
        """Divide the nodes into consecutive runs of `val[i]`; a dict by type, if bipartite."""
        state = self.state
        sizes = {
            place: self._sizes(runs, place, "nodes")
            for place, runs in state.by_node_place(val, "val").items()
        }
        src, dst = sizes.get("u"), sizes.get("v" if state.is_bipartite else "u")
        if src is None or dst is None or len(src) != len(dst):
            raise DGLError(f"val needs equally many sizes for both node types, but is {val}.")
        self._divide(src, dst, state.members().edge_runs)

    def set_batch_num_edges(self: Graph, val: Any) -> None:
        """Say how many edges each graph has. They are found from their ends, if that agrees."""
        members = self.state.members()
        self._divide(members.src, members.dst, self._sizes(self._of_etype(val), "e", "edges"))

    def _divide(self: Graph, src: Tensor, dst: Tensor, edges: Tensor | None) -> None:
        members = Members(src, dst)
        if edges is not None and not torch.equal(edges, members.sizes(self.topology, "e")):
            members = Members(src, dst, edges)
        self.state.batch = members

    def _sizes(self: Graph, val: Any, place: str, what: str) -> Tensor:
        sizes = as_ids(val, "val", self.device).to(torch.int64, copy=True)
        count = self.topology.count(place)
        if len(sizes) == 0 or ((sizes < 0) | (sizes > count)).any() or sizes.sum() != count:
            raise DGLError(f"The sizes must add up to the graph's {count} {what}, but are {sizes}.")
        return sizes

    def _of_etype(self: Graph, value: Any) -> Any:
        """`value`, or its entry for the one relation if it is a dict by edge type."""
        if not isinstance(value, Mapping):
            return value
        for etype in value:
            self.state.check_etype(etype)
        return next(iter(value.values()), [])
