"""Changes of structure. A topology is immutable, so each builds a new one and moves the fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from minidgl.base import EID, DGLError, check_option
from minidgl.kernels.formula import REDUCERS
from minidgl.ops import gspmm
from minidgl.structure import host, pairs, paths
from minidgl.structure.host import Array
from minidgl.structure.ids import Ids, as_ids, checked_count, extent, node_count, paired
from minidgl.structure.members import Members
from minidgl.structure.rows import extended
from minidgl.structure.state import State

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Edits:
    """The methods of `Graph` that change its structure, in place or in a new graph, as DGL's do."""

    def add_nodes(
        self: Graph, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
    ) -> None:
        """Add `num` nodes in place. Their fields come from `data`, or the initialisers."""
        state = self.state.copy()
        _add_rows(state, state.node_place(ntype), checked_count(num, "num"), data)
        none = np.empty(0, np.int32)
        state.topology = host.extended(state.topology, none, none, state.src.rows, state.dst.rows)
        self.state = state

    def add_edges(
        self: Graph, u: Ids, v: Ids, data: Mapping[str, Tensor] | None = None, etype: Any = None
    ) -> None:
        """Add the edges `u[i]` → `v[i]` in place, and any nodes that they need."""
        self.state.check_etype(etype)
        u, v = paired(as_ids(u, "u", self.device), as_ids(v, "v", self.device))
        state, old = self.state.copy(), self.topology
        _add_rows(state, "e", len(u), data)
        for place, ids in ("u", u), ("v", v):
            if (needed := extent(ids, place)) > (rows := state.frame(place).rows):
                _add_rows(
                    state, place, node_count(None, needed, state.edges.rows + rows) - rows, None
                )
        state.rewire(
            host.extended(old, host.array(u), host.array(v), state.src.rows, state.dst.rows)
        )
        if state.batch and state.batch.crossing(state.topology)[old.num_edges :].any():
            state.batch = None
        self.state = state

    def remove_nodes(
        self: Graph, nids: Ids, ntype: str | None = None, store_ids: bool = False
    ) -> None:
        """Remove the nodes `nids` and their edges, in place. The rest is numbered as by `subgraph`.

        With `store_ids`, `ndata[NID]` and `edata[EID]` hold the old ids.
        """
        self._refuse_block("remove_nodes")
        old = self.state
        place = old.node_place(ntype)
        kept = self._all_but(nids, place, "nids").nonzero()[0]
        src, dst = (
            kept if frame is old.frame(place) else np.arange(frame.rows)
            for frame in (old.src, old.dst)
        )
        if len(kept) < old.frame(place).rows:
            state = self._induced((src, dst), True, store_ids).state
        else:  # the edges keep their order
            eids = np.arange(old.edges.rows)
            state = self._part(*self._ends(eids), eids, (src, dst), store_ids).state
        if old.batch is not None:
            state.batch = old.batch.among(src, dst)
        self.state = state

    def remove_edges(self: Graph, eids: Ids, etype: Any = None, store_ids: bool = False) -> None:
        """Remove the edges `eids`, in place. With `store_ids`, `edata[EID]` holds the old ids."""
        self.state.check_etype(etype)
        self._keep_edges(self._all_but(eids, "e", "eids"), store_ids)

    def _all_but(self: Graph, ids: Ids, place: str, name: str) -> Array:
        kept = np.ones(self.topology.count(place), bool)
        kept[self._ids(ids, place, name)] = False
        return kept

    def _keep_edges(self: Graph, mask: Array, store_ids: bool) -> None:
        eids = mask.nonzero()[0]
        state = self._rewired(*self._ends(eids), eids).state
        if store_ids:
            state.edges[EID] = self._tensor(eids.copy())
        self.state = state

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
        self._require_ordinary("add_self_loop")
        if not isinstance(fill_data, int | float):
            check_option("fill_data", fill_data, REDUCERS)
        data = {}
        for field in self.edata if edge_feat_names is None else edge_feat_names:
            x = self.edata[field]
            if isinstance(fill_data, str):
                data[field] = gspmm(self, "copy_rhs", fill_data, None, x)
            else:
                data[field] = x.new_full((self.num_nodes(), *x.shape[1:]), fill_data)
        self.state.check_etype(etype)
        nodes = np.arange(self.num_nodes(), dtype=np.int32)
        state = self.state.copy()
        _add_rows(state, "e", len(nodes), data)
        state.rewire(host.extended(state.topology, nodes, nodes, len(nodes), len(nodes)))
        return self._with(state)

    def remove_self_loop(self: Graph, etype: Any = None) -> Graph:
        """A new graph without the edges from a node to itself."""
        self._require_ordinary("remove_self_loop")
        self.state.check_etype(etype)
        other = self.clone()
        other._keep_edges(np.not_equal(*host.ends(self.topology)), store_ids=False)
        return other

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
        other = self.clone()
        state = other.state
        state.rewire(state.topology.reverse())
        if not (copy_ndata if share_ndata is None else share_ndata):
            state.src.columns, state.dst.columns = {}, {}
        if not (copy_edata if share_edata is None else share_edata):
            state.edges.columns = {}
        if state.is_bipartite:
            state.src, state.dst = state.dst.copy("srcdata"), state.src.copy("dstdata")
            state.types, state.is_block = state.types[::-1], False
            state.batch = state.batch and Members(state.batch.dst, state.batch.src)
        return other

    def add_reverse_edges(
        self: Graph,
        readonly: Any = None,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        ignore_bipartite: bool = False,
        exclude_self: bool = True,
    ) -> Graph:
        """A new graph with the reverse of each edge added last; not of loops, if `exclude_self`."""
        src, dst = host.ends(self.topology)
        if self.state.is_bipartite and ignore_bipartite:
            back: Any = slice(0)
        else:
            self._require_ordinary("add_reverse_edges")
            back = src != dst if exclude_self else slice(None)
        eids = None
        if copy_edata:
            eids = np.arange(len(src))
            eids = np.concatenate([eids, eids[back]])
        src, dst = np.concatenate([src, dst[back]]), np.concatenate([dst, src[back]])
        other = self._rewired(src, dst, eids, copy_ndata)
        if eids is not None:
            other.edata[EID] = self._tensor(eids.copy())
        return other

    def to_bidirected(self: Graph, copy_ndata: bool = False, readonly: Any = None) -> Graph:
        """A new graph with each edge once in each direction, sorted by their ends."""
        self._require_ordinary("to_bidirected")
        return self._rewired(*pairs.both_ways(self.topology), None, copy_ndata)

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
        `writeback_mapping`, returns the graph and the new id of each old edge.
        """
        self._refuse_block("to_simple")
        check_option("aggregator", aggregator, ("arbitrary", "sum", "mean"))
        merged = pairs.merged(self.topology)
        eids = merged.lowest() if copy_edata and aggregator == "arbitrary" else None
        simple = self._rewired(merged.src, merged.dst, eids, copy_ndata)
        reduced = copy_edata and eids is None
        if writeback_mapping or reduced:
            groups = host.groups(merged.counts, merged.eids, self.topology)
        for field, x in self.edata.items() if reduced else ():
            simple.edata[field] = gspmm(groups, "copy_rhs", aggregator, None, x)
        if eids is not None:
            simple.edata[EID] = self._tensor(eids)
        if return_counts is not None:
            simple.edata[return_counts] = self._tensor(merged.counts)
        return (simple, groups.dst.to(self.idtype, copy=True)) if writeback_mapping else simple

    def line_graph(self: Graph, backtracking: bool = True, shared: bool = False) -> Graph:
        """A graph with a node for each edge, and an edge from u → v to each other edge v → w.

        Without `backtracking`, w is never u. With `shared`, its `ndata` is this graph's `edata`.
        """
        self._require_ordinary("line_graph")
        count = self.num_edges()
        ends = paths.line_edges(self.topology, backtracking)
        state = State.bare(host.topology_of(*ends, count, count, self.topology), self.idtype)
        if shared:
            state.src = state.dst = self.state.edges.copy("ndata")
        return self._with(state)

    def _rewired(
        self: Graph, src: Array, dst: Array, eids: Array | None, copy_ndata: bool = True
    ) -> Graph:
        """These nodes with other edges, whose fields are this graph's rows `eids`, if given."""
        state = self.state.copy()
        count = checked_count(len(src), "The new number of edges")
        state.rewire(host.topology_of(src, dst, state.src.rows, state.dst.rows, state.topology))
        if eids is None or not state.edges:
            state.edges = state.edges.empty(count)
        else:
            state.edges = state.edges.select(host.tensor(eids, self.device))
        if not copy_ndata:
            state.src.columns, state.dst.columns = {}, {}
        return self._with(state)


def _add_rows(state: State, place: str, count: int, data: Mapping[str, Tensor] | None) -> None:
    if data is not None and not isinstance(data, Mapping):
        raise DGLError(f"data must be a dict of tensors, but is a {type(data).__name__}.")
    old = state.frame(place)
    checked_count(old.rows + count, "The new number of nodes or edges")
    new = extended(old, count, data)
    if count and place != "e":  # nothing says which graph of a batch a new node is in
        state.batch = None
    state.src, state.dst, state.edges = (
        new if f is old else f for f in (state.src, state.dst, state.edges)
    )
