"""Questions about a graph's structure. Every tensor returned is the caller's to change."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, check_option, is_all
from minidgl.methods.views import Edges, Nodes
from minidgl.ops.traced import degrees
from minidgl.structure import host, pairs, subgraphs
from minidgl.structure.host import Array
from minidgl.structure.ids import Ids, as_ids, paired

if TYPE_CHECKING:
    from minidgl.graph import Graph

_FORMS = ("uv", "eid", "all")


class Queries:
    """The methods of `Graph` that read its structure."""

    def num_nodes(self: Graph, ntype: str | None = None) -> int:
        """The number of nodes of a type, or of all: both sides, in a bipartite graph."""
        state = self.state
        if ntype is None and state.is_bipartite:
            return state.topology.num_src + state.topology.num_dst
        return state.topology.count(state.node_place(ntype))

    def num_edges(self: Graph, etype: Any = None) -> int:
        """The number of edges."""
        self.state.check_etype(etype)
        return self.topology.num_edges

    def num_src_nodes(self: Graph, ntype: str | None = None) -> int:
        """The number of nodes that can send: all of them, in an ordinary graph."""
        check_option("ntype", ntype, (None, self.state.types[0]))
        return self.topology.num_src

    def num_dst_nodes(self: Graph, ntype: str | None = None) -> int:
        """The number of nodes that can receive: all of them, in an ordinary graph."""
        check_option("ntype", ntype, (None, self.state.types[2]))
        return self.topology.num_dst

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    @property
    def is_block(self: Graph) -> bool:
        """Whether this is one layer of a sample, whose destinations are its first sources."""
        return self.state.is_block

    @property
    def is_homogeneous(self: Graph) -> bool:
        """Whether sources and destinations are one set of nodes."""
        return not self.state.is_bipartite

    @property
    def is_unibipartite(self: Graph) -> bool:
        """Whether they are two sets, as in a bipartite graph or a block."""
        return self.state.is_bipartite

    @property
    def is_multigraph(self: Graph) -> bool:
        """Whether two edges have the same source and the same destination."""
        return self.topology.cached("u", pairs.has_parallel_edges)

    @property
    def ntypes(self: Graph) -> list[str]:
        """The names of the sets of nodes, sorted: `_N` unless it was given one."""
        return sorted(self.state.types[::2]) if self.state.is_bipartite else self.srctypes

    @property
    def srctypes(self: Graph) -> list[str]:
        """The name of the sources, in a list."""
        return [self.state.types[0]]

    @property
    def dsttypes(self: Graph) -> list[str]:
        """The name of the destinations, in a list."""
        return [self.state.types[2]]

    @property
    def etypes(self: Graph) -> list[str]:
        """The name of the one relation, in a list: `_E` unless it was given one."""
        return [self.state.types[1]]

    @property
    def canonical_etypes(self: Graph) -> list[tuple[str, str, str]]:
        """The one `(source type, edge type, destination type)`, in a list."""
        return [self.state.types]

    def to_canonical_etype(self: Graph, etype: Any) -> tuple[str, str, str]:
        """That triple, if `etype` names it."""
        self.state.check_etype(etype)
        return self.state.types

    def __getitem__(self: Graph, etype: Any) -> Graph:
        """The graph of the relation `etype`. There is only one, so that is this graph."""
        self.state.check_etype(etype)
        return self

    __iter__ = None  # or Python would iterate with `__getitem__`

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
        """`edges()` is `all_edges`; `edges[eids].data` and `edges[u, v].data` are `edata` rows."""
        return Edges(self)

    def all_edges(
        self: Graph, form: str = "uv", order: str | None = "eid", etype: Any = None
    ) -> Any:
        """The edges as `(u, v)`, `eid` or `(u, v, eid)`, for a `form` of `uv`, `eid` or `all`.

        They are sorted by id, or by their ends if `order` is `srcdst`.
        """
        self.state.check_etype(etype)
        check_option("order", order, ("eid", "srcdst", None))
        topology = self.topology
        if order == "srcdst":
            keys, eids = pairs.by_ends(topology)
            return self._formed(form, *pairs.ends_of(topology, keys), eids.copy())
        check_option("form", form, _FORMS)
        found = []
        if form != "eid":
            found += [ids.to(self.idtype, copy=True) for ids in (topology.src, topology.dst)]
        if form != "uv":
            found.append(torch.arange(topology.num_edges, dtype=self.idtype, device=self.device))
        return found[0] if form == "eid" else tuple(found)

    def in_edges(self: Graph, v: Ids, form: str = "uv", etype: Any = None) -> Any:
        """The edges into the nodes `v`, node by node, in a `form` as for `all_edges`."""
        self.state.check_etype(etype)
        return self._formed(form, *self._incident("v", self._ids(v, "v", "v")))

    def out_edges(self: Graph, u: Ids, form: str = "uv", etype: Any = None) -> Any:
        """The edges out of the nodes `u`, node by node, in a `form` as for `all_edges`."""
        self.state.check_etype(etype)
        return self._formed(form, *self._incident("u", self._ids(u, "u", "u")))

    def predecessors(self: Graph, v: int, etype: Any = None) -> Tensor:
        """The source of each edge into the node `v`."""
        return self._neighbours("v", v, etype)

    def successors(self: Graph, v: int, etype: Any = None) -> Tensor:
        """The destination of each edge out of the node `v`."""
        return self._neighbours("u", v, etype)

    def _neighbours(self: Graph, end: str, node: Ids, etype: Any) -> Tensor:
        self.state.check_etype(etype)
        if len(ids := self._ids(node, end, "v")) != 1:
            raise DGLError(f"v must be one node, but holds {len(ids)}; use in_edges or out_edges.")
        indptr, others, _ = host.compressed(self.topology, end)
        return self._tensor(others[indptr[ids[0]] : indptr[ids[0] + 1]].copy())

    def find_edges(self: Graph, eid: Ids, etype: Any = None) -> tuple[Tensor, Tensor]:
        """The sources and destinations of the edges `eid`."""
        self.state.check_etype(etype)
        src, dst = self._ends(self._ids(eid, "e", "eid"))
        return self._tensor(src), self._tensor(dst)

    def edge_ids(self: Graph, u: Ids, v: Ids, return_uv: bool = False, etype: Any = None) -> Any:
        """The lowest id of an edge `u[i]` → `v[i]`, which must exist; an int, for two ints.

        With `return_uv`, it gives `(u, v, eid)` for all such edges, however many there are.
        """
        self.state.check_etype(etype)
        if return_uv:
            src, dst = self._pairs(u, v)
            counts, eids = pairs.between(self.topology, src, dst)
            return self._formed("all", src.repeat(counts), dst.repeat(counts), eids)
        eids = self._edge_selection((u, v))
        return int(eids[0]) if _are_ints(u, v) else self._tensor(eids)

    def has_edges_between(self: Graph, u: Ids, v: Ids, etype: Any = None) -> Any:
        """Whether there is an edge `u[i]` → `v[i]`; a bool, for two ints."""
        self.state.check_etype(etype)
        found = pairs.first_between(self.topology, *self._pairs(u, v)) >= 0
        return bool(found[0]) if _are_ints(u, v) else torch.from_numpy(found).to(self.device)

    def has_nodes(self: Graph, vid: Ids, ntype: str | None = None) -> Any:
        """Whether each of the ids `vid` is a node; a bool, for an int."""
        ids = host.array(as_ids(vid, "vid"))
        if len(ids) and ids.min() < 0:
            raise DGLError(f"vid holds the id {ids.min()}, but ids start at 0.")
        found = ids < self.topology.count(self.state.node_place(ntype))
        return bool(found[0]) if _are_ints(vid) else torch.from_numpy(found).to(self.device)

    def in_degrees(self: Graph, v: Ids = ALL, etype: Any = None) -> Any:
        """The number of edges into each of the nodes `v`; an int if `v` is one."""
        return self._degrees("v", v, etype)

    def out_degrees(self: Graph, u: Ids = ALL, etype: Any = None) -> Any:
        """The number of edges out of each of the nodes `u`; an int if `u` is one."""
        return self._degrees("u", u, etype)

    def _degrees(self: Graph, end: str, nodes: Ids, etype: Any) -> Any:
        self.state.check_etype(etype)
        counts = degrees(self.topology, end)
        if is_all(nodes):
            return counts.to(self.idtype, copy=True)
        found = host.array(counts).take(self._ids(nodes, end, end))
        return int(found[0]) if _are_ints(nodes) else self._tensor(found)

    # Index work is done on arrays: `_ids` takes the caller's ids in, and `_tensor` hands ours out.

    def _ids(self: Graph, ids: Ids, place: str, name: str) -> Array:
        """Checked int64 ids of sources (`u`), destinations (`v`) or edges (`e`)."""
        what = "edges" if place == "e" else "nodes"
        return host.checked(ids, name, self.topology.count(place), what)

    def _tensor(self: Graph, ids: Array) -> Tensor:
        state = self.state
        return host.tensor(ids, state.topology.device, state.idtype)

    def _pairs(self: Graph, u: Ids, v: Ids) -> tuple[Array, Array]:
        src, dst = self._ids(u, "u", "u"), self._ids(v, "v", "v")
        if len(src) != len(dst):
            src, dst = (x.contiguous().numpy() for x in paired(*map(torch.from_numpy, (src, dst))))
        return src, dst

    def _edge_selection(self: Graph, edges: Ids, name: str = "edges") -> Array:
        """Checked edge ids, from ids or from a tuple `(u, v)`: the lowest of parallel edges."""
        if not isinstance(edges, tuple):
            return self._ids(edges, "e", name)
        if len(edges) != 2:
            raise DGLError(
                f"{name} is a tuple of {len(edges)}, but a tuple means (u, v). "
                "Give edge ids as a list."
            )
        u, v = self._pairs(*edges)
        eids = pairs.first_between(self.topology, u, v)
        if (missing := eids < 0).any():
            raise DGLError(f"There is no edge from {u[missing][0]} to {v[missing][0]}.")
        return eids

    def _incident(self: Graph, end: str, nodes: Array) -> tuple[Array, Array, Array]:
        own, others, eids = subgraphs.incident(self.topology, end, nodes)
        return (own, others, eids) if end == "u" else (others, own, eids)

    def _ends(self: Graph, eids: Array) -> tuple[Array, Array]:
        src, dst = host.ends(self.topology)
        return src.take(eids), dst.take(eids)

    def _formed(self: Graph, form: str, src: Array, dst: Array, eids: Array) -> Any:
        check_option("form", form, _FORMS)
        if form == "eid":
            return self._tensor(eids)
        return tuple(map(self._tensor, (src, dst) if form == "uv" else (src, dst, eids)))

    def _require_ordinary(self: Graph, action: str) -> None:
        if self.state.is_bipartite:
            raise DGLError(
                f"{action} needs one set of nodes, but this graph's sources and "
                "destinations differ."
            )


def _are_ints(*values: Ids) -> bool:
    return all(isinstance(value, Integral) for value in values)
