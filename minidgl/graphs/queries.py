"""Questions about a graph's structure. Every tensor returned is the caller's to change."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from minidgl.errors import DGLError, check_option
from minidgl.graphs.batches import Batches
from minidgl.graphs.views import Edges, Nodes
from minidgl.ops.autograd import degrees
from minidgl.structure import host, search, subgraphs
from minidgl.structure.host import Array
from minidgl.structure.ids import ALL, Ids, checked_ids, is_all, paired


class Queries(Batches):
    """The methods of `Graph` that read its structure."""

    def num_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes of a type, or of all: both sides, in a bipartite graph."""
        state = self.state
        if ntype is None and state.is_bipartite:
            return state.topology.num_src + state.topology.num_dst
        return state.topology.count(state.node_place(ntype))

    def num_edges(self, etype: Any = None) -> int:
        """The number of edges."""
        self.state.check_etype(etype)
        return self.topology.num_edges

    def num_src_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes that can send: all of them, in an ordinary graph."""
        check_option("ntype", ntype, (None, self.state.types[0]))
        return self.topology.num_src

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes that can receive: all of them, in an ordinary graph."""
        check_option("ntype", ntype, (None, self.state.types[2]))
        return self.topology.num_dst

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    @property
    def is_block(self) -> bool:
        """Whether this is one layer of a sample, whose destinations are its first sources."""
        return self.state.is_block

    @property
    def has_zero_in_degree(self) -> bool:
        """Whether some node has no in-edge. Unlike a test of `in_degrees()`, this compiles."""
        return self.topology.has_zero_in_degree

    @property
    def nodes(self) -> Nodes:
        """`nodes()` gives all ids; `nodes[ids].data` reads and writes those rows of `ndata`."""
        return Nodes(self)

    @property
    def srcnodes(self) -> Nodes:
        """`nodes`, for the sources."""
        return Nodes(self, "u")

    @property
    def dstnodes(self) -> Nodes:
        """`nodes`, for the destinations."""
        return Nodes(self, "v")

    @property
    def edges(self) -> Edges:
        """`edges(form, order)` is `all_edges`; `edges[eids].data` and `edges[u, v].data` are rows of `edata`."""
        return Edges(self)

    def all_edges(self, form: str = "uv", order: str | None = "eid", etype: Any = None) -> Any:
        """The edges as `(u, v)`, `eid` or `(u, v, eid)`, for a `form` of `uv`, `eid` or `all`.

        They are sorted by id, or by their ends if `order` is `srcdst`.
        """
        self.state.check_etype(etype)
        check_option("order", order, ("eid", "srcdst", None))
        return self._in_form(
            search.sorted_pairs(self.topology)[1] if order == "srcdst" else None, form
        )

    def _in_form(self, eids: Tensor | None, form: str) -> Any:
        check_option("form", form, ("uv", "eid", "all"))
        topology, found = self.topology, []
        if form != "eid":
            found = (
                [topology.src, topology.dst]
                if eids is None
                else [topology.src[eids], topology.dst[eids]]
            )
        if form != "uv":
            found.append(
                torch.arange(topology.num_edges, device=topology.device) if eids is None else eids
            )
        found = [ids.to(self.idtype, copy=True) for ids in found]
        return found[0] if form == "eid" else tuple(found)

    def in_edges(self, v: Ids, form: str = "uv", etype: Any = None) -> Any:
        """The edges into the nodes `v`, node by node, in a `form` as for `all_edges`."""
        self.state.check_etype(etype)
        return self._formed(form, *self._incident("v", self._ids(v, "v", "v")))

    def out_edges(self, u: Ids, form: str = "uv", etype: Any = None) -> Any:
        """The edges out of the nodes `u`, node by node, in a `form` as for `all_edges`."""
        self.state.check_etype(etype)
        return self._formed(form, *self._incident("u", self._ids(u, "u", "u")))

    def find_edges(self, eid: Ids, etype: Any = None) -> tuple[Tensor, Tensor]:
        """The sources and destinations of the edges `eid`."""
        self.state.check_etype(etype)
        src, dst = self._ends(self._ids(eid, "e", "eid"))
        return self._tensor(src), self._tensor(dst)

    def _incident(self, end: str, nodes: Array) -> tuple[Array, Array, Array]:
        counts, others, eids = subgraphs.incident(self.topology, end, nodes)
        own = nodes.repeat(counts)
        return (own, others, eids) if end == "u" else (others, own, eids)

    def _ends(self, eids: Array) -> tuple[Array, Array]:
        src, dst = host.ends(self.topology)
        return src.take(eids), dst.take(eids)

    def _formed(self, form: str, src: Array, dst: Array, eids: Array) -> Any:
        check_option("form", form, ("uv", "eid", "all"))
        if form == "eid":
            return self._tensor(eids)
        return tuple(map(self._tensor, (src, dst) if form == "uv" else (src, dst, eids)))

    def _ids(self, ids: Ids, place: str, name: str) -> Array:
        """Checked int64 ids of sources (`u`), destinations (`v`) or edges (`e`), as an array."""
        topology, what = self.topology, "edges" if place == "e" else "nodes"
        return host.array(checked_ids(ids, name, topology.count(place), what, topology.device))

    def _tensor(self, ids: Array) -> Tensor:
        state = self.state
        return host.tensor(ids, state.topology.device, state.idtype)

    def in_degrees(self, v: Ids = ALL, etype: Any = None) -> Any:
        """The number of edges into each of the nodes `v`; an int if `v` is one."""
        return self._degrees("v", v, etype)

    def out_degrees(self, u: Ids = ALL, etype: Any = None) -> Any:
        """The number of edges out of each of the nodes `u`; an int if `u` is one."""
        return self._degrees("u", u, etype)

    def _degrees(self, end: str, nodes: Ids, etype: Any) -> Any:
        self.state.check_etype(etype)
        counts = degrees(self.topology, end)
        if is_all(nodes):
            return counts.to(self.idtype, copy=True)
        counts = counts[self._node_selection(nodes, end)]
        return int(counts) if isinstance(nodes, Integral) else counts.to(self.idtype)

    def adj_tensors(self, fmt: str, etype: Any = None) -> tuple[Tensor, ...]:
        """The index in a format: `(src, dst)` for `coo`, `(indptr, indices, eids)` for `csr` or `csc`."""
        self.state.check_etype(etype)
        check_option("fmt", fmt, ("coo", "csr", "csc"))
        if fmt == "coo":
            return self.all_edges()
        index = self.topology.compressed("u" if fmt == "csr" else "v")
        return tuple(x.to(self.idtype, copy=True) for x in index)

    def to_networkx(self, node_attrs: Any = None, edge_attrs: Any = None) -> Any:
        """A `networkx.MultiDiGraph` with these fields as attributes, and each edge's id as `id`."""
        import networkx

        self._require_ordinary("to_networkx")
        nodes: list[dict] = [{} for _ in range(self.num_nodes())]
        edges: list[dict] = [{"id": eid} for eid in range(self.num_edges())]
        for rows, data, fields in (nodes, self.ndata, node_attrs), (edges, self.edata, edge_attrs):
            for field in [fields] if isinstance(fields, str) else fields or ():
                for row, value in zip(rows, data[field].clone()):
                    row[field] = value
        graph = networkx.MultiDiGraph()
        graph.add_nodes_from(enumerate(nodes))
        graph.add_edges_from(zip(self.topology.src.tolist(), self.topology.dst.tolist(), edges))
        return graph

    def _node_selection(self, nodes: Ids, end: str, name: str | None = None) -> Tensor:
        """Checked int64 ids of sources (`u`) or destinations (`v`)."""
        nodes = slice(None) if is_all(nodes) else nodes
        return checked_ids(nodes, name or end, self.topology.count(end), "nodes", self.device)

    def _edge_selection(self, edges: Ids, name: str = "edges") -> Tensor:
        """Checked int64 edge ids, from ids or from a tuple `(u, v)`: the lowest of parallel edges."""
        if not isinstance(edges, tuple):
            edges = slice(None) if is_all(edges) else edges
            return checked_ids(edges, name, self.topology.num_edges, "edges", self.device)
        if len(edges) != 2:
            raise DGLError(
                f"{name} is a tuple of {len(edges)}, but a tuple means (u, v). Give edge ids as a list."
            )
        u, v = paired(self._node_selection(edges[0], "u"), self._node_selection(edges[1], "v"))
        eids = search.edges_between(self.topology, u, v)
        if (missing := eids < 0).any():
            raise DGLError(
                f"There is no edge from {u[missing][0].item()} to {v[missing][0].item()}."
            )
        return eids

    def _require_ordinary(self, action: str) -> None:
        if self.state.is_bipartite:
            raise DGLError(
                f"{action} needs one set of nodes, but this graph's sources and destinations differ."
            )
