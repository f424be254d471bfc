"""Questions about a graph's structure. Every tensor returned is the caller's to change."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, check_option, is_all
from minidgl.methods.views import Edges, Eid, Ends, Form, Nodes, no_attribute
from minidgl.ops.traced import degrees
from minidgl.structure import Array, edge_lookup, numpy_view, renumber
from minidgl.structure.extract import edges_at
from minidgl.structure.ids import as_ids, paired
from minidgl.structure.typed_state import typed
from minidgl.typing import EType, Ids, ManyIds, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph

_FORMS = ("uv", "eid", "all")


class Queries:
    """The methods of `Graph` that read its structure."""

    def num_nodes(self: Graph, ntype: NType | None = None) -> int:
        """The number of nodes of the type `ntype`, or of all: both sides, in a bipartite graph.

        >>> import minidgl
        >>> minidgl.graph(([0], [3])).num_nodes()
        4
        """
        return self._count(ntype, None)

    def num_edges(self: Graph, etype: EType | None = None) -> int:
        """The number of edges of the relation `etype`, or of all.

        >>> import minidgl
        >>> minidgl.graph(([0], [3])).num_edges()
        1
        """
        if etype is None and self._has_relations():
            return sum([state.edges.rows for state in typed(self.state).relations.values()])
        return self[etype].topology.num_edges

    def num_src_nodes(self: Graph, ntype: NType | None = None) -> int:
        """The number of nodes that can send: all of them, in an ordinary graph."""
        return self._count(ntype, "u")

    def num_dst_nodes(self: Graph, ntype: NType | None = None) -> int:
        """The number of nodes that can receive: all of them, in an ordinary graph."""
        return self._count(ntype, "v")

    def _count(self: Graph, ntype: NType | None, side: str | None) -> int:
        state = self.state
        if ntype is not None or self.is_homogeneous:
            return state.frame(state.node_place(ntype, side)).rows
        whole = typed(state)
        return sum([whole.nodes[key].rows for key in whole.keys(side)])

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    @property
    def is_block(self: Graph) -> bool:
        """Whether this is one layer of a sample, whose destinations are its first sources."""
        return self.state.is_block

    @property
    def is_multigraph(self: Graph) -> bool:
        """Whether two edges of a relation have the same source and the same destination."""
        parts = typed(self.state).relations.values()
        return any(part.topology.cached("u", edge_lookup.has_parallel_edges) for part in parts)

    @property
    def has_zero_in_degree(self: Graph) -> bool:
        """Whether some node has no in-edge. Unlike a test of `in_degrees()`, this compiles."""
        return self.topology.has_zero_in_degree

    @property
    def nodes(self: Graph) -> Nodes:
        """`nodes()` gives all ids; `nodes[ids].data` reads and writes those rows of `ndata`."""
        return Nodes(self)

    @property
    def srcnodes(self: Graph) -> Nodes:
        """`nodes`, for the sources."""
        return Nodes(self, "u")

    @property
    def dstnodes(self: Graph) -> Nodes:
        """`nodes`, for the destinations."""
        return Nodes(self, "v")

    @property
    def edges(self: Graph) -> Edges:
        """`edges(form="uv", order="eid", etype=None)` gives the edges, as `(src, dst)` by default.

        `form` is `uv`, `eid` for their ids, or `all` for `(src, dst, eid)`. `order` is `eid`, or
        `srcdst` to sort them by their ends. `etype` names the relation, if there are several.
        `edges[eids].data`, `edges[u, v].data` and `edges[etype].data` are rows of `edata`.

        >>> import minidgl
        >>> minidgl.graph(([1, 0], [2, 2])).edges()
        (tensor([1, 0]), tensor([2, 2]))
        """
        return Edges(self)

    def all_edges(
        self: Graph, form: str = "uv", order: str | None = "eid", etype: EType | None = None
    ) -> Any:
        """The edges as `(u, v)`, `eid` or `(u, v, eid)`, for a `form` of `uv`, `eid` or `all`.

        They are sorted by id, or by their ends if `order` is `srcdst`.
        """
        check_option("order", order, ("eid", "srcdst", None))
        topology = self[etype].topology
        if order == "srcdst":
            keys, eids = edge_lookup.by_ends(topology)
            return self._formed(form, *edge_lookup.ends_of(topology, keys), eids.copy())
        check_option("form", form, _FORMS)
        ends = () if form == "eid" else (topology.src, topology.dst)
        found = [ids.to(self.idtype, copy=True) for ids in ends]
        if form != "uv":
            found.append(torch.arange(topology.num_edges, dtype=self.idtype, device=self.device))
        return found[0] if form == "eid" else tuple(found)

    @overload
    def in_edges(self: Graph, v: Ids, form: Eid, etype: EType | None = None) -> Tensor: ...
    @overload
    def in_edges(self: Graph, v: Ids, form: Form = "uv", etype: EType | None = None) -> Ends: ...
    def in_edges(
        self: Graph, v: Ids, form: str = "uv", etype: EType | None = None
    ) -> Tensor | Ends:
        """The edges into the nodes `v`, node by node, in a `form` as for `all_edges`."""
        return self[etype]._incident("v", v, form)

    @overload
    def out_edges(self: Graph, u: Ids, form: Eid, etype: EType | None = None) -> Tensor: ...
    @overload
    def out_edges(self: Graph, u: Ids, form: Form = "uv", etype: EType | None = None) -> Ends: ...
    def out_edges(
        self: Graph, u: Ids, form: str = "uv", etype: EType | None = None
    ) -> Tensor | Ends:
        """The edges out of the nodes `u`, node by node, in a `form` as for `all_edges`."""
        return self[etype]._incident("u", u, form)

    def _incident(self: Graph, end: str, nodes: Ids, form: str) -> Any:
        return self._formed(form, *renumber.edges(self.topology, end, self._ids(nodes, end, end)))

    def predecessors(self: Graph, v: int, etype: EType | None = None) -> Tensor:
        """The source of each edge into the node `v`."""
        return self[etype]._neighbours("v", v)

    def successors(self: Graph, v: int, etype: EType | None = None) -> Tensor:
        """The destination of each edge out of the node `v`."""
        return self[etype]._neighbours("u", v)

    def _neighbours(self: Graph, end: str, node: int) -> Tensor:
        if len(ids := self._ids(node, end, "v")) != 1:
            raise DGLError(f"v must be one node, but holds {len(ids)}; use in_edges or out_edges.")
        indptr, others, _ = numpy_view.compressed(self.topology, end)
        return self._tensor(others[indptr[ids[0]] : indptr[ids[0] + 1]].copy())

    def find_edges(self: Graph, eid: Ids, etype: EType | None = None) -> tuple[Tensor, Tensor]:
        """The sources and destinations of the edges `eid`."""
        g = self[etype]
        src, dst, *_ = edges_at(g.topology, g._ids(eid, "e", "eid"))
        return self._tensor(src), self._tensor(dst)

    @overload
    def edge_ids(self: Graph, u: int, v: int, *, etype: EType | None = None) -> int: ...
    @overload
    def edge_ids(
        self: Graph, u: Ids, v: Ids, return_uv: Literal[False] = False, etype: EType | None = None
    ) -> Tensor: ...
    @overload
    def edge_ids(
        self: Graph, u: Ids, v: Ids, return_uv: Literal[True], etype: EType | None = None
    ) -> Ends: ...
    def edge_ids(
        self: Graph, u: Ids, v: Ids, return_uv: bool = False, etype: EType | None = None
    ) -> int | Tensor | Ends:
        """The lowest id of an edge `u[i]` → `v[i]`, which must exist; an int, for two ints.

        With `return_uv`, it gives `(u, v, eid)` for all such edges, however many there are.
        """
        g = self[etype]
        if return_uv:
            src, dst = g._pairs(u, v)
            counts, eids = edge_lookup.between(g.topology, src, dst)
            return self._formed("all", src.repeat(counts), dst.repeat(counts), eids)
        return self._answer(g._edge_selection((u, v)), u, v)

    @overload
    def has_edges_between(self: Graph, u: int, v: int, etype: EType | None = None) -> bool: ...
    @overload
    def has_edges_between(self: Graph, u: Ids, v: Ids, etype: EType | None = None) -> Tensor: ...
    def has_edges_between(self: Graph, u: Ids, v: Ids, etype: EType | None = None) -> bool | Tensor:
        """Whether there is an edge `u[i]` → `v[i]`; a bool, for two ints."""
        g = self[etype]
        return self._answer(edge_lookup.first_between(g.topology, *g._pairs(u, v)) >= 0, u, v)

    @overload
    def has_nodes(self: Graph, vid: int, ntype: NType | None = None) -> bool: ...
    @overload
    def has_nodes(self: Graph, vid: ManyIds, ntype: NType | None = None) -> Tensor: ...
    def has_nodes(self: Graph, vid: Ids, ntype: NType | None = None) -> bool | Tensor:
        """Whether each of the ids `vid` is a node; a bool, for an int."""
        ids = numpy_view.array(as_ids(vid, "vid"))
        if len(ids) and ids.min() < 0:
            raise DGLError(f"vid holds the id {ids.min()}, but ids start at 0.")
        return self._answer(ids < self.state.frame(self.state.node_place(ntype)).rows, vid)

    @overload
    def in_degrees(self: Graph, v: int, etype: EType | None = None) -> int: ...
    @overload
    def in_degrees(self: Graph, v: ManyIds = ALL, etype: EType | None = None) -> Tensor: ...
    def in_degrees(self: Graph, v: Ids = ALL, etype: EType | None = None) -> int | Tensor:
        """The number of edges into each of the nodes `v`, by default all; an int if `v` is one.

        `etype` names the relation, if there are several.

        >>> import minidgl
        >>> g = minidgl.graph(([0, 1], [2, 2]))
        >>> g.in_degrees(), g.in_degrees(2)
        (tensor([0, 0, 2]), 2)
        """
        return self[etype]._degrees("v", v)

    @overload
    def out_degrees(self: Graph, u: int, etype: EType | None = None) -> int: ...
    @overload
    def out_degrees(self: Graph, u: ManyIds = ALL, etype: EType | None = None) -> Tensor: ...
    def out_degrees(self: Graph, u: Ids = ALL, etype: EType | None = None) -> int | Tensor:
        """The number of edges out of each of the nodes `u`, by default all; an int if `u` is one.

        `etype` names the relation, if there are several.

        >>> import minidgl
        >>> minidgl.graph(([0, 1], [2, 2])).out_degrees()
        tensor([1, 1, 0])
        """
        return self[etype]._degrees("u", u)

    def _degrees(self: Graph, end: str, nodes: Ids) -> int | Tensor:
        counts = degrees(self.topology, end)
        if is_all(nodes):
            return counts.to(self.idtype, copy=True)
        return self._answer(numpy_view.array(counts).take(self._ids(nodes, end, end)), nodes)

    # Index work is done on arrays: `_ids` takes the caller's ids in, and `_tensor` hands ours out.

    def _ids(self: Graph, ids: Ids, place: str, name: str) -> Array:
        """A checked int64 copy of ids of sources (`u`), destinations (`v`) or edges (`e`)."""
        what = "edges" if place == "e" else "nodes"
        return numpy_view.checked(ids, name, self.state.frame(place).rows, what)

    def _tensor(self: Graph, ids: Array) -> Tensor:
        return numpy_view.tensor(ids, self.device, self.idtype)

    def _answer(self: Graph, found: Array, *asked: Ids) -> Any:
        """Ids or bools as a tensor; or the one value, if the caller `asked` with plain ints."""
        if all(isinstance(ids, Integral) for ids in asked):
            return found.item()
        return numpy_view.tensor(found, self.device, None if found.dtype == bool else self.idtype)

    def _pairs(self: Graph, u: Ids, v: Ids, names: Any = "uv") -> tuple[Array, Array]:
        src, dst = self._ids(u, "u", names[0]), self._ids(v, "v", names[1])
        if len(src) != len(dst):
            both = paired(torch.from_numpy(src), torch.from_numpy(dst))
            src, dst = (x.contiguous().numpy() for x in both)
        return src, dst

    def _edge_selection(self: Graph, edges: Ids | tuple[Ids, Ids]) -> Array:
        """Checked edge ids, from ids or from a tuple `(u, v)`: the lowest of parallel edges."""
        if callable(edges):
            raise DGLError("edges must be ids, but is a function. To reduce, use update_all.")
        if not isinstance(edges, tuple):
            return self._ids(edges, "e", "edges")
        if len(edges) != 2:
            raise DGLError(
                f"edges is a tuple of {len(edges)}, but a tuple means (u, v). Give ids as a list."
            )
        u, v = self._pairs(edges[0], edges[1])
        eids = edge_lookup.first_between(self.topology, u, v)
        if (missing := eids < 0).any():
            raise DGLError(f"There is no edge from {u[missing][0]} to {v[missing][0]}.")
        return eids

    def _formed(self: Graph, form: str, src: Array, dst: Array, eids: Array) -> Any:
        check_option("form", form, _FORMS)
        if form == "eid":
            return self._tensor(eids)
        return tuple(map(self._tensor, (src, dst) if form == "uv" else (src, dst, eids)))

    if not TYPE_CHECKING:  # or a checker would accept any name
        __getattr__ = no_attribute

    def _require_whole(self: Graph) -> None:
        """Raise on a part of a split graph. Code that reads the edges' ids need not ask."""

    def _require_ordinary(self: Graph, action: str) -> None:
        if not self.is_homogeneous:
            raise DGLError(
                f"{action} needs one set of nodes and one relation, but this graph has the nodes "
                f"{self.ntypes} and the relations {self.canonical_etypes}."
            )
