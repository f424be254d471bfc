"""`HeteroGraph`, and the live view of one of its relations.

A method that takes an `etype` is that view's method, and those that renumber or copy are written
for any number of types (`structure/typed_state.py`). So little is left to say here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.serialization import add_safe_globals

from minidgl import record
from minidgl.base import ALL, DGLError, is_all
from minidgl.core import engine
from minidgl.core.state import State
from minidgl.core.udf import MessageFn, NodeFn
from minidgl.graph import Graph
from minidgl.hetero.flat import flattened
from minidgl.methods import across_relations
from minidgl.methods.views import Data, DataByType, by_type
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

    @property
    def ndata(self) -> Any:
        """The nodes' fields."""
        return by_type(self)

    @property
    def srcdata(self) -> Any:
        """The fields of the `srctypes`."""
        return by_type(self, "u")

    @property
    def dstdata(self) -> Any:
        """The fields of the `dsttypes`."""
        return by_type(self, "v")

    @property
    def edata(self) -> Any:
        """The edges' fields."""
        etypes = self.canonical_etypes
        return DataByType(self, dict(zip(etypes, etypes))) if etypes[1:] else Data(self, etypes[0])

    def _hold(self, state: State) -> None:
        super()._hold(state)
        self._scope.views = ()

    def __getitem__(self, etype: Any) -> Graph:
        """One relation as an ordinary graph, whose fields and edits are this graph's.

        A triple with `:` in it, as in `g["user", :, "item"]`, may match several relations. They
        are then merged into a copy, with `NTYPE`, `NID`, `ETYPE` and `EID` as in `to_homogeneous`.
        """
        whole = typed(self.state)
        sliced = isinstance(etype, tuple) and any([isinstance(part, slice) for part in etype])
        if sliced and len(etypes := whole.matching(etype)) > 1:
            return Graph(flattened(whole, etypes))
        return Relation(self, whole.etype(etype))

    def update_all(
        self,
        message_fn: MessageFn | None = None,
        reduce_fn: NodeFn | None = None,
        update_fn: NodeFn | None = None,
        etype: EType | None = None,
        **dgl_names: Any,
    ) -> None:
        """`Graph.update_all` on the relation `etype`, or else on all relations at once.

        Then a node's in-edges of every relation fill one mailbox, in the order of
        `canonical_etypes`. A built-in message skips the relations that lack its fields.
        """
        functions = self._functions(message_fn, reduce_fn, update_fn, None, dgl_names)
        if etype is not None or len(self.canonical_etypes) == 1:
            return self[self.to_canonical_etype(etype)].update_all(*functions)
        self._update_all(*functions)

    @record.watched
    def _update_all(self, message: MessageFn, reduce: NodeFn, update: NodeFn | None) -> None:
        with self._all_or_nothing():
            across_relations.update_all(self, message, reduce, update)

    def apply_edges(self, func: MessageFn, edges: Ids = ALL, etype: EType | None = None) -> None:
        """`Graph.apply_edges` on the relation `etype`, or else on each in turn.

        A built-in then skips the relations that lack its fields.
        """
        if etype is not None or not is_all(edges):
            return super().apply_edges(func, edges, etype)
        with self._all_or_nothing():
            for each in across_relations.having(typed(self.state), func):
                g = self[each]
                g.state.edges.write(engine.apply_edges(g._whole(), func))

    def _with(self, state: Any) -> Graph:
        return graph_of(state) if isinstance(state, State) else super()._with(state)

    def __repr__(self) -> str:
        whole = typed(self.state)
        counts = {
            name: {ntype: whole.nodes[key].rows for ntype, key in whole.places(side).items()}
            for name, side in (
                (("src_nodes", "u"), ("dst_nodes", "v")) if whole.is_block else [("nodes", None)]
            )
        }
        edges = {etype: state.edges.rows for etype, state in whole.relations.items()}
        lines = [f"num_{name}={x}" for name, x in (counts | {"edges": edges}).items()]
        lines[:0] = [f"batch_size={self.batch_size}"] if whole.sizes else []
        lines.append(f"metagraph={[(src, dst, name) for src, name, dst in edges]}")
        lines += [f"gdata_schemes={whole.gdata.schemes()}"] if whole.gdata else []
        return ("Block(" if whole.is_block else "Graph(") + ",\n      ".join(lines) + ")"


class Relation(Graph):
    """`parent[etype]`. It looks its frames up on each access, as scopes and edits replace them."""

    def __init__(self, parent: HeteroGraph, etype: Etype) -> None:
        # The parent's thread-local store serves, since torch.compile could not make another.
        self._parent, self._etype, self._scope = parent, etype, parent._scope

    def _scoped(self) -> list[State]:
        """The state of this view's innermost open scope, in a list; or an empty list."""
        for view, held in getattr(self._scope, "views", ()):
            if view is self:
                return held
        return []

    @property
    def state(self) -> State:
        """The relation's topology and frames, as this thread sees them."""
        held = self._scoped()
        return held[0] if held else typed(self._parent.state).relations[self._etype]

    @state.setter
    def state(self, state: State) -> None:
        if held := self._scoped():
            held[0] = state
            return
        old = typed(self._parent.state)
        src, dst = old.ends(self._etype)
        if state.batch and not (old.sizes and state.batch.src is old.sizes[src]):
            raise DGLError("Set the sizes of a batch on the whole graph, and not on one relation.")
        wired, batched = (state.topology, state.edges), state.batch is not None
        if state.src is old.nodes[src] and state.dst is old.nodes[dst]:
            self._parent.state = old.edited(self._etype, *wired)
        else:
            nodes = old.frames() | {src: state.src, dst: state.dst}
            self._parent.state = old.remade(nodes, old.wiring() | {self._etype: wired}, batched)

    @property
    def gdata(self) -> Data:
        """The parent's, outside a scope of this view."""
        return super().gdata if self._scoped() else self._parent.gdata

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo, on leaving the block, all that it did to this view. The parent never sees it."""
        outer = getattr(self._scope, "views", ())
        self._scope.views = ((self, [self.state.copy()]), *outer)
        try:
            yield
        finally:
            self._scope.views = outer

    def remove_nodes(self, nids: Ids, ntype: NType | None = None, store_ids: bool = False) -> None:
        """`Graph.remove_nodes`, on the parent: other relations have these nodes too."""
        if self._scoped() or self.is_block:
            return super().remove_nodes(nids, ntype, store_ids)
        self._parent.remove_nodes(nids, typed(self.state).node_place(ntype), store_ids)

    def _with(self, state: Any) -> Graph:
        return graph_of(state)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Graph, (), self.clone().__getstate__()


add_safe_globals([HeteroGraph])
