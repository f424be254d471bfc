"""Changes of structure. A topology is immutable, so each builds a new one and moves the fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, DGLError, check_option
from minidgl.core.formula import REDUCERS
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.methods import exported
from minidgl.ops import gspmm
from minidgl.runtime import private
from minidgl.structure import edge_lookup, numpy_view, reachability
from minidgl.structure.extract import edges_at, induced, rows_of, take
from minidgl.structure.frame_edits import extended
from minidgl.structure.ids import Ids, as_ids, checked_count, extent, node_count, paired
from minidgl.structure.numpy_view import Array
from minidgl.structure.typed_state import DST, Etype, assemble, typed

if TYPE_CHECKING:
    from minidgl.graph import Graph

Wired = tuple[Topology, Frame]


class Edits:
    """The methods of `Graph` that change its structure, in place or in a new graph, as DGL's do."""

    def add_nodes(
        self: Graph, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
    ) -> None:
        """Add `num` nodes in place. Their fields come from `data`, or the initialisers."""
        old = typed(self.state)
        nodes, key = old.frames(), old.node_place(ntype)
        nodes[key] = _with_rows(nodes[key], checked_count(num, "num"), data)
        self.state = old.remade(nodes, old.wiring())

    def add_edges(
        self: Graph, u: Ids, v: Ids, data: Mapping[str, Tensor] | None = None, etype: Any = None
    ) -> None:
        """Add the edges `u[i]` → `v[i]` in place, and any nodes that they need."""
        old = typed(self.state)
        nodes, edges, etype = old.frames(), old.wiring(), old.etype(etype)
        ends = paired(as_ids(u, "u"), as_ids(v, "v"))
        u, v = (numpy_view.array(ids).astype(np.int64) for ids in ends)
        (topology, frame), keys = edges[etype], old.ends(etype)
        frame = _with_rows(frame, len(u), data)
        for key, ids, name in zip(keys, (u, v), "uv"):
            if len(ids) and np.maximum.reduce(ids.view(np.uint64)) >= (rows := nodes[key].rows):
                count = node_count(None, extent(torch.from_numpy(ids), name), frame.rows + rows)
                nodes[key] = _with_rows(nodes[key], count - rows, None)
        counts = [nodes[key].rows for key in keys]
        edges[etype] = numpy_view.extended(topology, u, v, *counts), frame
        new = old.remade(nodes, edges)
        part = typed(new).relations[etype] if old.sizes else None
        if part and part.batch and part.batch.crossing(part.topology)[topology.num_edges :].any():
            new = old.remade(nodes, edges, batched=False)
        self.state = new

    def remove_nodes(
        self: Graph, nids: Ids, ntype: str | None = None, store_ids: bool = False
    ) -> None:
        """Remove the nodes `nids` and their edges, in place. The rest is numbered as by `subgraph`.

        With `store_ids`, `ndata[NID]` and `edata[EID]` hold the old ids.
        """
        old = self._not_a_block("remove_nodes")
        nodes = {key: np.arange(frame.rows) for key, frame in old.nodes.items()}
        key = old.node_place(ntype)
        nodes[key] = kept = _all_but(nids, "nids", old.nodes[key].rows, "nodes").nonzero()[0]
        if len(kept) < old.nodes[key].rows:
            new = typed(induced(old, nodes, True, store_ids))
        else:  # the edges keep their order
            parts = old.relations.items()
            edges = {etype: edges_at(s.topology, np.arange(s.edges.rows)) for etype, s in parts}
            new = typed(take(old, nodes, edges, store_ids))
        if sizes := old.sizes:
            stops = kept.searchsorted(numpy_view.array(sizes[key]).cumsum())
            sizes = sizes | {key: numpy_view.tensor(np.diff(stops, prepend=0), old.device)}
        self.state = assemble(new.nodes, new.wiring(), old.idtype, sizes=sizes)

    def remove_edges(self: Graph, eids: Ids, etype: Any = None, store_ids: bool = False) -> None:
        """Remove the edges `eids`, in place. With `store_ids`, `edata[EID]` holds the old ids."""
        etype = self.to_canonical_etype(etype)
        kept = _all_but(eids, "eids", self.num_edges(etype), "edges")
        new = self._changed(lambda state: only(state, kept, store_ids), [etype])
        for other, state in typed(new).relations.items() if store_ids else ():
            if other != etype:
                state.edges[EID] = self._tensor(np.arange(state.edges.rows))
        self.state = new

    def add_self_loop(
        self: Graph,
        edge_feat_names: Sequence[str] | None = None,
        fill_data: float | str = 1.0,
        etype: Any = None,
    ) -> Graph:
        """A new graph with a loop added to every node, even one that has a loop already.

        On the loops, the fields `edge_feat_names` (by default all) are `fill_data`: a number, or
        the `sum`, `mean`, `max` or `min` over the node's in-edges. Other fields are 0.
        """
        if not isinstance(fill_data, int | float):
            check_option("fill_data", fill_data, REDUCERS)

        def looped(state: State) -> Wired:
            count, data = _one_set(state, "add_self_loop"), {}
            for field in state.edges if edge_feat_names is None else edge_feat_names:
                x = state.edges[field]
                if isinstance(fill_data, str):
                    data[field] = gspmm(state.topology, "copy_rhs", fill_data, None, x)
                else:
                    data[field] = x.new_full((count, *x.shape[1:]), fill_data)
            frame = _with_rows(state.edges, count, data)
            if private.exporting():
                return exported.with_loops(state.topology), frame
            nodes = np.arange(count, dtype=np.int32)
            return numpy_view.extended(state.topology, nodes, nodes, count, count), frame

        return self._with(self._changed(looped, [self.to_canonical_etype(etype)]))

    def remove_self_loop(self: Graph, etype: Any = None) -> Graph:
        """A new graph without the edges from a node to itself."""

        def without(state: State) -> Wired:
            _one_set(state, "remove_self_loop")
            if private.exporting():
                return exported.without_loops(state)
            return only(state, np.not_equal(*numpy_view.ends(state.topology)))

        return self._with(self._changed(without, [self.to_canonical_etype(etype)]))

    def reverse(
        self: Graph,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        *,
        share_ndata: Any = None,
        share_edata: Any = None,
    ) -> Graph:
        """A new graph whose edges point the other way and keep their ids.

        `share_ndata` and `share_edata` are older names for the other two arguments.
        """
        old, edges = typed(self.state), {}
        nodes, sizes = old.frames(copy_ndata if share_ndata is None else share_ndata), old.sizes
        for etype, state in old.relations.items():
            kept = copy_edata if share_edata is None else share_edata
            frame = state.edges.copy() if kept else state.edges.empty(state.edges.rows)
            edges[etype[::-1]] = state.topology.reverse(), frame
        if any([key.startswith(DST) for key in nodes]):  # the two sides change places
            keys = {key: key[4:] if key.startswith(DST) else DST + key for key in nodes}
            nodes = {keys[key]: frame for key, frame in nodes.items()}
            sizes = sizes and {keys[key]: x for key, x in sizes.items()}
        return self._with(assemble(nodes, edges, old.idtype, sizes=sizes))

    def add_reverse_edges(
        self: Graph,
        readonly: Any = None,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        ignore_bipartite: bool = False,
        exclude_self: bool = True,
    ) -> Graph:
        """A new graph with the reverse of each edge added last; not of loops, if `exclude_self`."""

        def both_ways(state: State) -> Wired:
            if not (skipped := state.is_bipartite and ignore_bipartite):
                _one_set(state, "add_reverse_edges")
            if private.exporting():
                return exported.both_ways(state, skipped, exclude_self, copy_edata)
            src, dst = numpy_view.ends(state.topology)
            back: Any = slice(0) if skipped else src != dst if exclude_self else slice(None)
            eids = None
            if copy_edata:
                eids = np.arange(len(src))
                eids = np.concatenate([eids, eids[back]])
            ends = np.concatenate([src, dst[back]]), np.concatenate([dst, src[back]])
            return rewired(state, *ends, eids, store_ids=True)

        return self._with(self._changed(both_ways, copy_ndata=copy_ndata))

    def to_bidirected(self: Graph, copy_ndata: bool = False, readonly: Any = None) -> Graph:
        """A new graph with each edge once in each direction, sorted by their ends."""

        def both_ways(state: State) -> Wired:
            _one_set(state, "to_bidirected")
            return rewired(state, *edge_lookup.both_ways(state.topology))

        return self._with(self._changed(both_ways, copy_ndata=copy_ndata))

    def to_simple(
        self: Graph,
        return_counts: str | None = "count",
        writeback_mapping: bool = False,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        aggregator: str = "arbitrary",
    ) -> Any:
        """A new graph with parallel edges merged, sorted by their ends.

        `edata[return_counts]` says how many each stands for. With `copy_edata`, their fields are
        those of the one with the lowest id (`arbitrary`), or their `sum` or `mean`. With
        `writeback_mapping`, returns the graph and the new id of each old edge, by relation if there
        are several.
        """
        self._not_a_block("to_simple")
        check_option("aggregator", aggregator, ("arbitrary", "sum", "mean"))
        new_ids = {}

        def simple(state: State) -> Wired:
            merged = edge_lookup.merged(state.topology)
            eids = merged.lowest() if copy_edata and aggregator == "arbitrary" else None
            topology, frame = rewired(state, merged.src, merged.dst, eids, store_ids=True)
            reduced = copy_edata and eids is None
            if writeback_mapping or reduced:
                groups = numpy_view.groups(merged.counts, merged.eids, topology)
                new_ids[state.types] = groups.dst.to(self.idtype, copy=True)
            for field, x in state.edges.items() if reduced else ():
                frame[field] = gspmm(groups, "copy_rhs", aggregator, None, x)
            if return_counts is not None:
                frame[return_counts] = self._tensor(merged.counts)
            return topology, frame

        other = self._with(self._changed(simple, copy_ndata=copy_ndata))
        if not writeback_mapping:
            return other
        return other, new_ids if len(new_ids) > 1 else new_ids.popitem()[1]

    def line_graph(self: Graph, backtracking: bool = True, shared: bool = False) -> Graph:
        """A graph with a node for each edge, and an edge from u → v to each other edge v → w.

        Without `backtracking`, w is never u. With `shared`, its `ndata` is this graph's `edata`.
        """
        self._require_ordinary("line_graph")
        count = self.num_edges()
        ends = reachability.line_edges(self.topology, backtracking)
        state = State.bare(numpy_view.topology_of(*ends, count, count, self.topology), self.idtype)
        if shared:
            state.src = state.dst = self.state.edges.copy("ndata")
        return self._with(state)

    def _changed(
        self: Graph,
        change: Callable[[State], Wired],
        etypes: Sequence[Etype] | None = None,
        copy_ndata: bool = True,
    ) -> Any:
        """A state with these nodes, and `change(state)` for the relations `etypes`, or all."""
        old = typed(self.state)
        edges = old.wiring()
        for etype in old.relations if etypes is None else etypes:
            edges[etype] = change(old.relations[etype])
        return old.remade(old.frames(copy_ndata), edges)


def rewired(
    state: State, src: Array, dst: Array, eids: Array | None = None, store_ids: bool = False
) -> Wired:
    """Other edges between a relation's nodes. Their fields are its rows `eids`, if given."""
    count, old = checked_count(len(src), "The new number of edges"), state.edges
    frame = old.empty(count) if eids is None else rows_of(old, eids, count, state.idtype, store_ids)
    return numpy_view.topology_of(src, dst, state.src.rows, state.dst.rows, old), frame


def only(state: State, mask: Array, store_ids: bool = False) -> Wired:
    """The edges of a relation for which `mask` is true."""
    src, dst, *_ = edges_at(state.topology, eids := mask.nonzero()[0])
    return rewired(state, src, dst, eids, store_ids)


def _all_but(ids: Ids, name: str, count: int, what: str) -> Array:
    kept = np.ones(count, bool)
    kept[numpy_view.checked(ids, name, count, what)] = False
    return kept


def _one_set(state: State, action: str) -> int:
    """The number of nodes of a relation that has one set of them."""
    if state.is_bipartite:
        raise DGLError(
            f"{action} needs one set of nodes, but the sources and destinations of {state.types} "
            "differ. AddReverse() gives such a relation a reverse of its own."
        )
    return state.src.rows


def _with_rows(frame: Frame, count: int, data: Mapping[str, Tensor] | None) -> Frame:
    if data is not None and not isinstance(data, Mapping):
        raise DGLError(f"data must be a dict of tensors, but is a {type(data).__name__}.")
    rows = checked_count(frame.rows + count, "The new number of nodes or edges")
    if not private.exporting() and count > 2**16:
        widths = [x.shape[1:].numel() * x.element_size() for x in frame.values()]
        numpy_view.check_size(rows, "The edit", 16 + 2 * sum(widths), "nodes or edges")
    return extended(frame, count, data)
