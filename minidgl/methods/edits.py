"""Changes of structure. A topology is immutable, so each builds a new one and moves the fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, DGLError, check_option
from minidgl.core.formula import REDUCERS
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields
from minidgl.ops import gspmm
from minidgl.runtime import private
from minidgl.structure import Array, edge_lookup, numpy_view, reachability
from minidgl.structure.extract import edges_at, edges_of, induced, rows_of, take
from minidgl.structure.frame_edits import extended
from minidgl.structure.ids import as_ids, checked_count, extent, node_count, paired
from minidgl.structure.members import crossing, owners
from minidgl.structure.traced_topology import Traced
from minidgl.structure.typed_state import DST, Etype, Members, assemble, typed, undivided
from minidgl.typing import EType, Ids, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph

Wired = tuple[Topology, Frame]
Change = Callable[[State], Wired]


class Edits:
    """The methods of `Graph` that change its structure, in place or in a new graph, as DGL's do."""

    def add_nodes(
        self: Graph, num: int, data: Fields | None = None, ntype: NType | None = None
    ) -> None:
        """Add `num` nodes in place. Their fields come from `data`, or the initialisers."""
        old = typed(self.state)
        key, num = old.node_place(ntype), checked_count(num, "num")
        # Nothing says which graph of a batch a new node is in.
        self.state = old.edited({key: _with_rows(old.nodes[key], num, data)}, {}, batched=not num)

    def add_edges(
        self: Graph, u: Ids, v: Ids, data: Fields | None = None, etype: EType | None = None
    ) -> None:
        """Add the edges `u[i]` → `v[i]` in place, and any nodes that they need.

        `data` holds their fields; others are 0. `etype` names the relation, if there are several.

        >>> import minidgl
        >>> g = minidgl.graph(([0], [1]))
        >>> g.add_edges([1], [2], {"w": torch.tensor([0.5])})
        >>> g.num_nodes(), g.edata["w"]
        (3, tensor([0.0000, 0.5000]))
        """
        old = typed(self.state)
        etype, ends = old.etype(etype), paired(as_ids(u, "u"), as_ids(v, "v"))
        state, grown = old.relations[etype], dict[str, Frame]()
        frame = _with_rows(state.edges, len(ends[0]), data)
        for key, ids, name in zip(old.ends(etype), ends, "uv"):
            nodes = grown.get(key, old.nodes[key])
            if (needed := extent(ids, name)) > nodes.rows:
                count = node_count(None, needed, frame.rows + nodes.rows)
                grown[key] = _with_rows(nodes, count - nodes.rows, None)
        new = [numpy_view.array(ids) for ids in ends]
        before = numpy_view.ends(state.topology)
        src, dst = (np.concatenate(pair, dtype=np.int32) for pair in zip(before, new))
        n, m = (grown.get(key, old.nodes[key]).rows for key in old.ends(etype))
        edges = {etype: (numpy_view.topology_of(src, dst, n, m, old), frame)}
        self.state = old.edited(grown, edges, not (grown or crossing(old, etype, *new)))

    def remove_nodes(
        self: Graph, nids: Ids, ntype: NType | None = None, store_ids: bool = False
    ) -> None:
        """Remove the nodes `nids` and their edges, in place. The rest is numbered as by `subgraph`.

        With `store_ids`, `ndata[NID]` and `edata[EID]` hold the old ids.
        """
        old = self._not_a_block("remove_nodes")
        nodes = {key: np.arange(frame.rows) for key, frame in old.nodes.items()}
        key = old.node_place(ntype)
        nodes[key] = kept = _all_but(nids, "nids", old.nodes[key].rows, "nodes").nonzero()[0]
        if len(kept) < old.nodes[key].rows:
            self.state = induced(old, nodes, True, store_ids, batched=True)
        else:  # the edges keep their order
            edges = edges_of(old, {e: np.arange(old.frame(e).rows) for e in old.relations})
            self.state = take(old, nodes, edges, store_ids, batched=True)

    def remove_edges(
        self: Graph, eids: Ids, etype: EType | None = None, store_ids: bool = False
    ) -> None:
        """Remove the edges `eids`, in place. With `store_ids`, `edata[EID]` holds the old ids.

        `etype` names the relation, if there are several.

        >>> import minidgl
        >>> g = minidgl.graph(([0, 1], [1, 2]))
        >>> g.remove_edges([0])
        >>> g.edges()
        (tensor([1]), tensor([2]))
        """
        old, etype = typed(self.state), self.to_canonical_etype(etype)
        kept = _all_but(eids, "eids", old.frame(etype).rows, "edges")
        new = old.edited({}, {etype: only(old.relations[etype], kept, store_ids)})
        for other, state in typed(new).relations.items() if store_ids else ():
            if other != etype:
                state.edges[EID] = self._tensor(np.arange(state.edges.rows))
        self.state = new

    def add_self_loop(
        self: Graph,
        edge_feat_names: Sequence[str] | None = None,
        fill_data: float | str = 1.0,
        etype: EType | None = None,
    ) -> Graph:
        """A new graph with a loop added to every node, even one that has a loop already.

        The loops get the last edge ids. On them, the fields `edge_feat_names` (by default all) are
        `fill_data`: a number, or the `sum`, `mean`, `max` or `min` over the node's in-edges. Other
        fields are 0. `etype` names the relation, if there are several.

        >>> import minidgl
        >>> g = minidgl.graph(([0], [1]))
        >>> g = g.add_self_loop()
        >>> g.edges()
        (tensor([0, 0, 1]), tensor([1, 0, 1]))
        """
        change = partial(with_loops, names=edge_feat_names, fill_data=fill_data)
        return self._changed(change, [self.to_canonical_etype(etype)])

    def remove_self_loop(self: Graph, etype: EType | None = None) -> Graph:
        """A new graph without the edges from a node to itself, in the relation `etype`.

        >>> import minidgl
        >>> minidgl.graph(([0, 1], [1, 1])).remove_self_loop().edges()
        (tensor([0]), tensor([1]))
        """
        return self._changed(without_loops, [self.to_canonical_etype(etype)])

    def reverse(
        self: Graph,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        *,
        share_ndata: bool | None = None,
        share_edata: bool | None = None,
    ) -> Graph:
        """A new graph whose edges point the other way and keep their ids.

        It has the nodes' fields if `copy_ndata`, and the edges' if `copy_edata`. `share_ndata` and
        `share_edata` are older names for those.

        >>> import minidgl
        >>> minidgl.graph(([0, 0], [1, 2])).reverse().edges()
        (tensor([1, 2]), tensor([0, 0]))
        """
        old = typed(self.state)
        nodes, sizes = old.frames(copy_ndata if share_ndata is None else share_ndata), old.sizes
        wiring = old.wiring(copy_edata if share_edata is None else share_edata).items()
        edges = {etype[::-1]: (topology.reverse(), frame) for etype, (topology, frame) in wiring}
        if any([key.startswith(DST) for key in nodes]):  # the two sides change places
            keys = {key: key[4:] if key.startswith(DST) else DST + key for key in nodes}
            nodes = {keys[key]: frame for key, frame in nodes.items()}
            sizes = sizes and {keys[key]: x for key, x in sizes.items()}
        return self._with(assemble(nodes, edges, old.idtype, sizes=sizes, gdata=old.gdata))

    def add_reverse_edges(
        self: Graph,
        readonly: bool | None = None,
        copy_ndata: bool = True,
        copy_edata: bool = False,
        ignore_bipartite: bool = False,
        exclude_self: bool = True,
    ) -> Graph:
        """A new graph with the reverse of each edge added last; not of loops, if `exclude_self`."""

        def both_ways(state: State) -> Wired:
            if not (skipped := state.is_bipartite and ignore_bipartite):
                _one_set(state, "add_reverse_edges")
            old = state.topology
            eids = torch.arange(old.num_edges, device=old.device)
            back = eids[:0] if skipped else _not_loops(old) if exclude_self else eids
            new = _on_same_nodes(old, lambda a, b: torch.cat([a, b.index_select(0, back)]))
            if not copy_edata:
                return new, state.edges.empty(new.num_edges)
            frame = state.edges.select(eids := torch.cat([eids, back]))
            frame[EID] = eids.to(state.idtype, copy=True)
            return new, frame

        return self._changed(both_ways, copy_ndata=copy_ndata)

    def to_bidirected(self: Graph, copy_ndata: bool = False, readonly: bool | None = None) -> Graph:
        """A new graph with each edge once in each direction, sorted by their ends.

        It has no edge fields, and node fields only if `copy_ndata`. `readonly` has no effect.

        >>> import minidgl
        >>> minidgl.graph(([0, 0], [1, 1])).to_bidirected().edges()
        (tensor([0, 1]), tensor([1, 0]))
        """

        def both_ways(state: State) -> Wired:
            _one_set(state, "to_bidirected")
            return rewired(state, *edge_lookup.both_ways(state.topology))

        return self._changed(both_ways, copy_ndata=copy_ndata)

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
            reduced, count = copy_edata and eids is None, topology.num_edges
            if writeback_mapping or reduced:
                ids = np.empty_like(merged.eids)
                ids[merged.eids] = np.arange(count, dtype=np.int32).repeat(merged.counts)
                groups = numpy_view.topology_of(ids, ids, count, count, topology)
                new_ids[state.types] = groups.dst.to(self.idtype, copy=True)
            for field, x in state.edges.items() if reduced else ():
                frame[field] = gspmm(groups, "copy_rhs", aggregator, None, x)
            if return_counts is not None:
                frame[return_counts] = self._tensor(merged.counts)
            return topology, frame

        other = self._changed(simple, copy_ndata=copy_ndata)
        if not writeback_mapping:
            return other
        return other, new_ids if len(new_ids) > 1 else new_ids.popitem()[1]

    def line_graph(self: Graph, backtracking: bool = True, shared: bool = False) -> Graph:
        """A graph with a node for each edge, and an edge from u → v to each other edge v → w.

        Without `backtracking`, w is never u. With `shared`, its `ndata` is this graph's `edata`.
        A batch stays one, if its edges stand graph by graph.
        """
        self._require_ordinary("line_graph")
        count = self.num_edges()
        ends = reachability.line_edges(self.topology, backtracking)
        state = State.bare(numpy_view.topology_of(*ends, count, count, self.topology), self.idtype)
        old, state.gdata = self.state, undivided(self.state)
        if shared:
            state.src = state.dst = old.edges.copy("ndata")
        if old.batch and (np.diff(owners(typed(old), old.types)) >= 0).all():
            state.batch = Members({"_N": self.batch_num_edges()})
        return self._with(state)

    def _changed(
        self: Graph, change: Change, etypes: Sequence[Etype] | None = None, copy_ndata: bool = True
    ) -> Graph:
        """A graph with these nodes, and `change(state)` for the relations `etypes`, or all."""
        old = typed(self.state)
        edges = {e: change(old.relations[e]) for e in (old.relations if etypes is None else etypes)}
        return self._with(old.remade(old.frames(copy_ndata), old.wiring() | edges))


# The edits that models make in `forward` use torch's operators alone, so that they can be exported.


def with_loops(state: State, names: Sequence[str] | None, fill_data: float | str) -> Wired:
    """A relation's edges, and then a loop on each node: see `Graph.add_self_loop`."""
    if not isinstance(fill_data, Real):
        check_option("fill_data", fill_data, REDUCERS)
    count, old, data = _one_set(state, "add_self_loop"), state.topology, {}
    for field in state.edges if names is None else names:
        x = state.edges[field]
        if isinstance(fill_data, str):
            data[field] = gspmm(old, "copy_rhs", fill_data, None, x)
        else:  # a fraction widens a field of integers, unless it holds ids, codes or a mask
            is_number = field not in (EID, *state.edges.categories) and x.dtype is not torch.bool
            dtype = torch.result_type(x, fill_data) if is_number and fill_data % 1 else x.dtype
            data[field] = x.new_full((count, *x.shape[1:]), fill_data, dtype=dtype)
    frame = _with_rows(state.edges, count, data)
    nodes = torch.arange(count, dtype=old.src.dtype, device=old.device)
    return _on_same_nodes(old, lambda ids, _: torch.cat([ids, nodes]), False), frame


def without_loops(state: State) -> Wired:
    """A relation's edges, but for those from a node to itself."""
    _one_set(state, "remove_self_loop")
    eids = _not_loops(state.topology)
    new = _on_same_nodes(state.topology, lambda ids, _: ids.index_select(0, eids))
    return new, state.edges.select(eids)


def _not_loops(old: Topology) -> Tensor:
    def find() -> Tensor:
        return (old.src != old.dst).nonzero()[:, 0]

    return find() if private.exporting() else numpy_view.lasting(find)


def _on_same_nodes(
    old: Topology, ends: Callable[[Tensor, Tensor], Tensor], has_zero_in_degree: bool | None = None
) -> Topology:
    """The edges from `ends(src, dst)` to `ends(dst, src)`, which must be new tensors."""

    def parts() -> tuple[Tensor, Tensor, int, int]:
        return ends(old.src, old.dst), ends(old.dst, old.src), old.num_src, old.num_dst

    if private.exporting():
        return Traced(*parts())
    return numpy_view.lasting(lambda: Topology.shared(*parts(), None, has_zero_in_degree))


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


def _with_rows(frame: Frame, count: int, data: Fields | None) -> Frame:
    if data is not None and not hasattr(data, "items"):  # a ParameterDict is no Mapping
        raise DGLError(f"data must be a dict of tensors, but is a {type(data).__name__}.")
    rows = checked_count(frame.rows + count, "The new number of nodes or edges")
    if not private.exporting() and count > 2**16:
        widths = [x.shape[1:].numel() * x.element_size() for x in frame.values()]
        numpy_view.check_size(rows, "The edit", 16 + 2 * sum(widths), "nodes or edges")
    return extended(frame, count, dict((data or {}).items()))
