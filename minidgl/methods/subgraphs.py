"""Parts of a graph, as graphs of their own. Their fields are gathered when first read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import NID, DGLError
from minidgl.structure import host, subgraphs
from minidgl.structure.frame import Frame
from minidgl.structure.host import Array
from minidgl.structure.ids import Ids, checked_count
from minidgl.structure.state import State

if TYPE_CHECKING:
    from minidgl.graph import Graph

Nodes = tuple[Array, Array]  # of the sources and the destinations; one array, if they are one set


class Subgraphs:
    """The methods of `Graph` that take a part of it.

    Nodes and edges are ids or a bool mask, in a dict by type if the graph is bipartite. With
    `relabel_nodes` only the part's nodes remain, numbered from 0. With `store_ids`, `ndata[NID]`
    and `edata[EID]` hold the ids that they had here. `output_device` moves the result.
    """

    def subgraph(
        self: Graph,
        nodes: Ids,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The distinct `nodes`, in that order, and the edges among them, grouped by source."""
        part = self._induced(self._node_sets(nodes, "subgraph"), relabel_nodes, store_ids)
        return part.to(output_device)

    def edge_subgraph(
        self: Graph,
        edges: Ids,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The `edges`, in that order, and the nodes that they touch, in order of appearance."""
        if relabel_nodes:
            self._refuse_block("edge_subgraph with relabel_nodes")
        eids = self._ids_or_mask(self._of_etype(edges), "e", "edges")
        return self._spanned(*self._ends(eids), eids, relabel_nodes, store_ids).to(output_device)

    def in_subgraph(
        self: Graph,
        nodes: Ids,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The edges into `nodes`, node by node."""
        edges = self._incident("v", self._node_sets(nodes, "in_subgraph")[1])
        return self._spanned(*edges, relabel_nodes, store_ids).to(output_device)

    def out_subgraph(
        self: Graph,
        nodes: Ids,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The edges out of `nodes`, node by node."""
        edges = self._incident("u", self._node_sets(nodes, "out_subgraph")[0])
        return self._spanned(*edges, relabel_nodes, store_ids).to(output_device)

    def khop_in_subgraph(
        self: Graph,
        nodes: Ids,
        k: int,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Any:
        """The `subgraph` of all nodes with a path of at most `k` edges to `nodes`, sorted.

        With `relabel_nodes`, returns it and the ids that `nodes` have in it.
        """
        return self._khop("v", nodes, k, relabel_nodes, store_ids, output_device)

    def khop_out_subgraph(
        self: Graph,
        nodes: Ids,
        k: int,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Any:
        """`khop_in_subgraph`, for paths from `nodes`."""
        return self._khop("u", nodes, k, relabel_nodes, store_ids, output_device)

    def _khop(
        self: Graph, end: str, nodes: Ids, k: int, relabel: bool, ids: bool, device: Any
    ) -> Any:
        state, k = self.state, checked_count(k, "k")
        seeds = dict(zip("uv", self._node_sets(nodes, "A k-hop subgraph")))
        if state.is_bipartite:  # no path is longer than one edge
            reached = subgraphs.incident(state.topology, end, seeds[end][: None if k else 0])[1]
            found = {
                place: subgraphs.distinct(x if place == end else np.concatenate([x, reached]))
                for place, x in seeds.items()
            }
        else:
            found = dict.fromkeys("uv", subgraphs.within(state.topology, end, seeds[end], k))
        part = self._induced((found["u"], found["v"]), relabel, ids).to(device)
        if not relabel:
            return part

        def new_ids(ntype: str | None) -> Tensor:
            place = state.node_place(ntype)
            return host.tensor(found[place].searchsorted(seeds[place]), part.device)

        return part, {t: new_ids(t) for t in nodes} if isinstance(nodes, Mapping) else new_ids(None)

    def _induced(self: Graph, nodes: Nodes, relabel: bool, store_ids: bool) -> Graph:
        src, dst, eids = subgraphs.induced(self.topology, *nodes)
        if relabel:
            return self._part(src, dst, eids, nodes, store_ids)
        return self._part(nodes[0].take(src), nodes[1].take(dst), eids, None, store_ids)

    def _spanned(
        self: Graph, src: Array, dst: Array, eids: Array, relabel: bool, store_ids: bool
    ) -> Graph:
        topology, nodes = self.topology, None
        if relabel and self.state.is_bipartite:
            sources, src = subgraphs.renumbered(src, topology.num_src)
            destinations, dst = subgraphs.renumbered(dst, topology.num_dst)
            nodes = sources, destinations
        elif relabel:
            kept, ends = subgraphs.renumbered(np.concatenate([src, dst]), topology.num_src)
            nodes, src, dst = (kept, kept), ends[: len(src)], ends[len(src) :]
        return self._part(src, dst, eids, nodes, store_ids)

    def _part(
        self: Graph,
        src: Array,
        dst: Array,
        eids: Array | None,
        nodes: Nodes | None,
        store_ids: bool,
    ) -> Graph:
        """A graph of these edges, with the rows `eids` and `nodes` of the fields. None is all."""
        old = self.state

        def rows(frame: Frame, ids: Array | None) -> Frame:
            if ids is None:
                return frame.copy()
            frame = frame.select(host.tensor(ids, frame.device)) if frame else frame.empty(len(ids))
            if store_ids:  # a copy, which the caller may change before a field is gathered
                frame.columns[NID] = self._tensor(ids.copy())
            return frame

        sources = rows(old.src, nodes and nodes[0])
        destinations = rows(old.dst, nodes and nodes[1]) if old.is_bipartite else sources
        topology = host.topology_of(src, dst, sources.rows, destinations.rows, old.topology)
        edges = rows(old.edges, eids)
        return self._with(
            State(topology, sources, destinations, edges, old.idtype, old.types, old.is_block)
        )

    def _node_sets(self: Graph, nodes: Ids, action: str, name: str = "nodes") -> Nodes:
        self._refuse_block(action)
        given = self.state.by_node_place(nodes, name)
        src = self._ids_or_mask(given.get("u", []), "u", name)
        if self.state.is_bipartite:
            return src, self._ids_or_mask(given.get("v", []), "v", name)
        return src, src

    def _ids_or_mask(self: Graph, ids: Ids, place: str, name: str) -> Array:
        dtype = getattr(ids, "dtype", None)
        if dtype is not torch.bool and not (isinstance(ids, np.ndarray) and dtype == np.bool_):
            return self._ids(ids, place, name).copy()  # it is read again when fields are gathered
        if ids.shape != (count := self.topology.count(place),):
            raise DGLError(
                f"{name} is a mask of shape {tuple(ids.shape)}, but needs shape ({count},)."
            )
        return (host.array(ids) if isinstance(ids, Tensor) else ids).nonzero()[0]

    def _refuse_block(self: Graph, action: str) -> None:
        if self.state.is_block:
            raise DGLError(
                f"{action} cannot take a block, whose destinations must stay its first sources. "
                "Apply it to the graph that the block was made from."
            )
