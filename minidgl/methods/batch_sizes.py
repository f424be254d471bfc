"""The sizes of the graphs in a batch. Any other graph is a batch of one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.methods.views import Data, GraphData
from minidgl.runtime import private
from minidgl.structure.ids import as_ids
from minidgl.structure.members import edge_counts
from minidgl.structure.typed_state import Members, Typed, batch_size, typed
from minidgl.typing import EType, Ids, IdsByType, NType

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
        """The number of nodes in each graph, `(batch_size,)`: of the type `ntype`, if several.

        >>> import minidgl
        >>> minidgl.batch([minidgl.graph(([0], [1])), minidgl.graph(([0], [2]))]).batch_num_nodes()
        tensor([2, 3])
        """
        whole = typed(self.state)
        return whole.sizes_of(whole.node_place(ntype)).clone()

    def batch_num_edges(self: Graph, etype: EType | None = None) -> Tensor:
        """The number of edges in each graph, `(batch_size,)`."""
        return edge_counts(typed(self.state), self.to_canonical_etype(etype)).clone()

    def set_batch_num_nodes(self: Graph, val: IdsByType) -> None:
        """Divide the nodes into consecutive runs of `val[i]`; a dict, for several types."""
        old = typed(self.state)
        given = old.by_ntype(val, "val")
        sizes = {key: _sizes(runs, old.nodes[key], "nodes") for key, runs in given.items()}
        count, *others = [x.shape[0] for x in sizes.values()] or [0]
        if len(sizes) < len(old.nodes) or (not private.exporting() and set(others) - {count}):
            raise DGLError(f"val needs equally many sizes for each of {old.keys()}, but is {val}.")
        if old.gdata and count != old.gdata.rows:
            raise DGLError(
                f"The sizes are those of {count} graphs, but gdata has {old.gdata.rows} rows. Call "
                "gdata.clear() first."
            )
        runs = {} if private.exporting() else old.runs()
        self.state = _divided(old, sizes, runs, old.gdata or None)

    def set_batch_num_edges(self: Graph, val: IdsByType) -> None:
        """Say how many edges each graph has. They are found from their ends, if that agrees."""
        old = typed(self.state)
        runs = {e: _sizes(x, old.frame(e), "edges") for e, x in old.by_etype(val, "val").items()}
        if not (private.exporting() and old.sizes):  # with no values to compare, go by the ends
            sizes = {key: old.sizes_of(key) for key in old.nodes}
            self.state = _divided(old, sizes, old.runs() | runs, old.gdata)


def _divided(old: Typed, sizes: dict, runs: dict, gdata: Frame | None) -> Any:
    """`old` as a batch of these `sizes`, with those of `runs` that the edges' ends contradict."""
    state = old.remade(old.frames(), old.wiring(), sizes=sizes, runs=None, gdata=gdata)
    for etype, given in runs.items():
        if private.exporting() or not torch.equal(given, edge_counts(typed(state), etype)):
            typed(state).relations[etype].batch = Members(sizes, given)
    return state


def _sizes(val: Ids, frame: Frame, what: str) -> Tensor:
    sizes, count = as_ids(val, "val", frame.device).to(torch.int64, copy=True), frame.rows
    if private.exporting():
        return sizes
    if len(sizes) == 0 or ((sizes < 0) | (sizes > count)).any() or sizes.sum() != count:
        raise DGLError(f"The sizes must add up to the graph's {count} {what}, but are {sizes}.")
    return sizes
