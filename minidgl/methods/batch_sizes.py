"""The sizes of the graphs in a batch. Any other graph is a batch of one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.methods.views import Data, GraphData
from minidgl.runtime import private
from minidgl.structure.ids import as_ids
from minidgl.structure.members import Members, members_of
from minidgl.structure.typed_state import Etype, assemble, batch_size, typed
from minidgl.typing import EType, IdsByType, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Batches:
    """The methods of `Graph` that read and set how it divides into graphs, and their fields."""

    @property
    def batch_size(self: Graph) -> int:
        """The number of graphs in this batch."""
        return batch_size(self.state)

    @property
    def gdata(self: Graph) -> Data:
        """The fields of whole graphs, such as a label: a dict of `(batch_size, ...)` tensors.

        >>> import minidgl
        >>> g = minidgl.graph(([0], [1]))
        >>> g.gdata["energy"] = torch.tensor([-1.5])
        >>> minidgl.batch([g, g]).gdata["energy"]
        tensor([-1.5000, -1.5000])
        """
        return GraphData(self, None)

    def batch_num_nodes(self: Graph, ntype: NType | None = None) -> Tensor:
        """The number of nodes in each graph, `(batch_size,)`."""
        state, place = self._holder(ntype)
        return members_of(state).sizes(state.topology, place).clone()

    def batch_num_edges(self: Graph, etype: EType | None = None) -> Tensor:
        """The number of edges in each graph, `(batch_size,)`."""
        state = self[etype].state
        return members_of(state).sizes(state.topology, "e").clone()

    def set_batch_num_nodes(self: Graph, val: IdsByType) -> None:
        """Divide the nodes into consecutive runs of `val[i]`; a dict, for several types."""
        old = typed(self.state)
        given = old.by_ntype(val, "val")
        sizes = {key: _sizes(runs, old.nodes[key], "nodes") for key, runs in given.items()}
        if len(sizes) < len(old.nodes) or _uneven(sizes):
            raise DGLError(
                f"val needs equally many sizes for each of {list(old.nodes)}, but is {val}."
            )
        if old.gdata and (count := next(iter(sizes.values())).shape[0]) != old.gdata.rows:
            raise DGLError(
                f"val has sizes for {count} graphs, but gdata has {old.gdata.rows} rows. Call "
                "gdata.clear() first."
            )
        self._divide(sizes, {} if private.exporting() else old.runs(), old.gdata or None)

    def set_batch_num_edges(self: Graph, val: IdsByType) -> None:
        """Say how many edges each graph has. They are found from their ends, if that agrees."""
        old = typed(self.state)
        given = old.by_etype(val, "val")
        runs = {etype: _sizes(x, old.frame(etype), "edges") for etype, x in given.items()}
        if private.exporting() and old.sizes:  # there are no values to compare: go by the ends
            return
        self._divide({key: old.sizes_of(key) for key in old.nodes}, old.runs() | runs, old.gdata)

    def _divide(
        self: Graph, sizes: dict[str, Tensor], runs: dict[Etype, Tensor], gdata: Frame | None
    ) -> None:
        old = typed(self.state)
        new = assemble(old.frames(), old.wiring(), old.idtype, old.is_block, sizes, gdata=gdata)
        for etype, given in runs.items():
            state = typed(new).relations[etype]
            members = members_of(state)
            if private.exporting() or not torch.equal(given, members.sizes(state.topology, "e")):
                state.batch = Members(members.src, members.dst, given)
        self.state = new

    def _holder(self: Graph, ntype: NType | None) -> tuple[State, str]:
        """A one-relation state that has the nodes `ntype`, and the place where it has them."""
        state = self.state
        place = state.node_place(ntype)
        return (state, place) if isinstance(state, State) else state.holder(place)


def _uneven(sizes: dict[str, Tensor]) -> bool:
    return not private.exporting() and len(set(map(len, sizes.values()))) > 1


def _sizes(val: Any, frame: Frame, what: str) -> Tensor:
    sizes, count = as_ids(val, "val", frame.device).to(torch.int64, copy=True), frame.rows
    if private.exporting():
        return sizes
    if len(sizes) == 0 or ((sizes < 0) | (sizes > count)).any() or sizes.sum() != count:
        raise DGLError(f"The sizes must add up to the graph's {count} {what}, but are {sizes}.")
    return sizes
