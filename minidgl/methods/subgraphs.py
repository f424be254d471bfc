"""Parts of a graph, as graphs of their own. Their fields are gathered when first read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minidgl.base import DGLError
from minidgl.random import seeded
from minidgl.structure import neighbor_sampling, numpy_view, renumber
from minidgl.structure.extract import Edges, Nodes, compacted, edges_at, induced, take
from minidgl.structure.ids import Ids, checked_count
from minidgl.structure.typed_state import Etype, Typed, typed

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Subgraphs:
    """The methods of `Graph` that take a part of it.

    Nodes and edges are ids or a bool mask, in a dict by type if there are several. With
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
        old = self._not_a_block("subgraph")
        part = induced(old, old.node_ids(nodes, "nodes", masks=True), relabel_nodes, store_ids)
        return self._with(part).to(output_device)

    def edge_subgraph(
        self: Graph,
        edges: Ids,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The `edges`, in that order, and the nodes that they touch, in order of appearance."""
        old = self._not_a_block("edge_subgraph") if relabel_nodes else typed(self.state)
        found = {
            etype: edges_at(old.relations[etype].topology, eids)
            for etype, eids in old.edge_ids(edges, "edges", masks=True).items()
        }
        return self._spanned(old, found, relabel_nodes, store_ids).to(output_device)

    def in_subgraph(
        self: Graph,
        nodes: Ids,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The edges into `nodes`, node by node."""
        old = self._not_a_block("in_subgraph")
        edges = _incident(old, "v", old.node_ids(nodes, "nodes", masks=True))
        return self._spanned(old, edges, relabel_nodes, store_ids).to(output_device)

    def out_subgraph(
        self: Graph,
        nodes: Ids,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Graph:
        """The edges out of `nodes`, node by node."""
        old = self._not_a_block("out_subgraph")
        edges = _incident(old, "u", old.node_ids(nodes, "nodes", masks=True))
        return self._spanned(old, edges, relabel_nodes, store_ids).to(output_device)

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
        old = self._not_a_block("A k-hop subgraph")
        seeds = old.node_ids(nodes, "nodes", masks=True)
        found = {key: renumber.distinct(x) for key, x in seeds.items()}
        for _ in range(checked_count(k, "k")):
            known = dict(found)
            for etype, edges in _incident(old, end, known).items():
                key, far = old.ends(etype)[end == "u"], edges.dst if end == "u" else edges.src
                found[key] = renumber.distinct(np.concatenate([found[key], far], dtype=np.int32))
            if all(len(found[key]) == len(known[key]) for key in found):
                break
        part = self._with(induced(old, found, relabel, ids)).to(device)
        if not relabel:
            return part
        new = {
            key: numpy_view.tensor(found[key].searchsorted(seeds[key]), part.device)
            for key in seeds
        }
        return part, {t: new[t] for t in nodes} if isinstance(nodes, Mapping) else new.popitem()[1]

    def sample_neighbors(
        self: Graph,
        nodes: Ids,
        fanout: Any,
        edge_dir: str = "in",
        prob: str | None = None,
        replace: bool = False,
        copy_ndata: bool = True,
        copy_edata: bool = True,
        *,
        exclude_edges: Ids = None,
        output_device: Any = None,
    ) -> Graph:
        """All nodes, with `fanout` edges into (or out of) each of `nodes`; -1 takes all.

        `fanout` counts for each relation, and may be a dict by relation. `prob` names an edge
        field of weights, or a mask. Without `replace`, edges are drawn one by one from those that
        are left, until none is. `exclude_edges` are dropped after the draw, as in DGL.
        `edata[EID]` holds the edges' ids in this graph.

        >>> import minidgl
        >>> g = minidgl.graph(([1, 2, 3, 0], [0, 0, 0, 1]))
        >>> g.sample_neighbors([0, 1], 2).in_degrees()
        tensor([2, 1, 0, 0])
        """
        old, end, edges = typed(self.state), neighbor_sampling.seed_end(edge_dir), {}
        nodes = old.only_type(nodes, next(iter(old.relations))[0 if end == "u" else 2])
        seeds = old.node_ids(nodes, "nodes", side=end if old.is_block else None)
        excluded = None if exclude_edges is None else old.edge_ids(exclude_edges, "exclude_edges")
        with seeded():
            picked = neighbor_sampling.pick_all(old, end, seeds, fanout, replace, prob, excluded)
        for etype, found in picked.items():
            near = seeds[old.ends(etype)[end == "v"]].take(found.owners)
            src, dst = (found.ends, near) if end == "v" else (near, found.ends)
            edges[etype] = Edges(src, dst, found.eids())
        old = old.stripped(copy_ndata, copy_edata)
        return self._with(take(old, None, edges)).to(output_device)

    def _spanned(
        self: Graph, old: Typed, edges: dict[Etype, Edges], relabel: bool, store_ids: bool
    ) -> Graph:
        nodes = None
        if relabel:
            nodes, [edges] = compacted(old, [edges])
        return self._with(take(old, nodes, edges, store_ids, old.is_block))

    def _not_a_block(self: Graph, action: str) -> Typed:
        if self.state.is_block:
            raise DGLError(
                f"{action} cannot take a block, whose destinations must stay its first sources. "
                "Apply it to the graph that the block was made from."
            )
        return typed(self.state)


def _incident(old: Typed, end: str, nodes: Nodes) -> dict[Etype, Edges]:
    return {
        etype: Edges(*renumber.edges(state.topology, end, nodes[old.ends(etype)[end == "v"]]))
        for etype, state in old.relations.items()
    }
