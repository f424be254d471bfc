"""`HeteroGraph`, and the live view of one of its relations.

A method that takes an `etype` is that view's method, and those that renumber or copy are written
for any number of types (`structure/typed_state.py`). So little is left to say here.
"""

import threading
from typing import Any

from torch.serialization import add_safe_globals

from minidgl.base import DGLError
from minidgl.core.state import State
from minidgl.graph import Graph
from minidgl.hetero.flat import flattened
from minidgl.methods.views import Data
from minidgl.runtime import private
from minidgl.structure.typed_state import Etype, Typed, typed
from minidgl.typing import EType, Ids, NType


def graph_of(state: State | Typed) -> Graph:
    """The graph that holds `state`: a `HeteroGraph` only if a `Graph` cannot."""
    g = object.__new__(Graph if isinstance(state, State) else HeteroGraph)
    g._hold(state)  # type: ignore[arg-type]
    return g


class HeteroGraph(Graph):
    """A `Graph` with several node types or relations. `heterograph` makes one.

    `ndata`, `edata`, `srcdata` and `dstdata` hold dicts by type wherever there is more than one.
    """

    def __getitem__(self, etype: EType | tuple[str | slice, ...] | None) -> Graph:
        """One relation as an ordinary graph, whose fields and edits are this graph's.

        A triple with `:` in it, as in `g["user", :, "item"]`, may match several relations. They
        are then merged into a copy, with `NTYPE`, `NID`, `ETYPE` and `EID` as in `to_homogeneous`.
        """
        whole = typed(self.state)
        sliced = isinstance(etype, tuple) and any([isinstance(part, slice) for part in etype])
        if sliced and len(etypes := whole.matching(etype)) > 1:
            return Graph(flattened(whole, etypes))
        return self._relation(etype)

    def _relation(self, etype: object) -> Graph:
        return Relation(self, typed(self.state).etype(etype))

    def _with(self, state: Any) -> Graph:
        return graph_of(state) if isinstance(state, State) else super()._with(state)

    def __repr__(self) -> str:
        whole = typed(self.state)
        sides = {"src_nodes": "u", "dst_nodes": "v"} if whole.is_block else {"nodes": None}
        places = {name: whole.places(side).items() for name, side in sides.items()}
        counts = {name: {t: whole.nodes[key].rows for t, key in x} for name, x in places.items()}
        edges = {etype: state.edges.rows for etype, state in whole.relations.items()}
        lines = [f"num_{name}={x}" for name, x in (counts | {"edges": edges}).items()]
        lines[:0] = [f"batch_size={self.batch_size}"] if whole.sizes else []
        lines.append(f"metagraph={[(src, dst, name) for src, name, dst in edges]}")
        lines += [f"gdata_schemes={whole.gdata.schemes()}"] if whole.gdata else []
        return ("Block(" if whole.is_block else "Graph(") + ",\n      ".join(lines) + ")"


class _Scope:
    """For a thread-local, which torch.compile cannot make. What it makes has one thread anyway."""


class Relation(Graph):
    """`parent[etype]`. It looks its frames up on each access, as scopes and edits replace them."""

    def __init__(self, parent: HeteroGraph, etype: Etype) -> None:
        self._parent, self._etype = parent, etype
        self._scope = _Scope() if private.in_dynamo() else threading.local()  # type: ignore[assignment]
        self._scope.state = None

    @property
    def _shared(self) -> State:
        """The state outside this view's own scopes, which the parent never sees."""
        return typed(self._parent.state).relations[self._etype]

    @_shared.setter
    def _shared(self, state: State) -> None:
        old = typed(self._parent.state)
        src, dst = old.ends(self._etype)
        if state.batch and not (old.sizes and state.batch.sizes[src] is old.sizes[src]):
            raise DGLError("Set the sizes of a batch on the whole graph, and not on one relation.")
        nodes = {k: x for k, x in {src: state.src, dst: state.dst}.items() if x is not old.nodes[k]}
        edges = {self._etype: (state.topology, state.edges)}
        self._parent.state = old.edited(nodes, edges, state.batch is not None)

    @property
    def gdata(self) -> Data:
        """The parent's, outside a scope of this view."""
        return self._parent.gdata if self.state is self._shared else super().gdata

    def remove_nodes(self, nids: Ids, ntype: NType | None = None, store_ids: bool = False) -> None:
        """`Graph.remove_nodes`, on the parent: other relations have these nodes too."""
        if self.state is not self._shared or self.is_block:
            return super().remove_nodes(nids, ntype, store_ids)
        self._parent.remove_nodes(nids, typed(self.state).node_place(ntype), store_ids)

    def _with(self, state: Any) -> Graph:
        return graph_of(state)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Graph, (), self.clone().__getstate__()


add_safe_globals([HeteroGraph])
