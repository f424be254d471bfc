"""Parts of a graph, as graphs of their own. Their fields are gathered when first read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from minidgl.base import DGLError
from minidgl.random import seeded
from minidgl.structure import neighbor_sampling, numpy_view, renumber
from minidgl.structure.extract import Edges, Nodes, compacted, edges_of, induced, take
from minidgl.structure.ids import checked_count
from minidgl.structure.typed_state import Etype, Typed, typed
from minidgl.typing import Device, IdsByType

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
        nodes: IdsByType,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Graph:
        """The distinct `nodes`, in that order, and the edges among them, grouped by source.

        `nodes` are ids or a bool mask, in a dict by type if there are several. A batch stays one
        under a mask. Without `relabel_nodes`, the other nodes remain, with no edges. With
        `store_ids`, `ndata[NID]` and `edata[EID]` hold the old ids. `output_device` moves it.

        >>> import minidgl
        >>> part = minidgl.graph(([0, 1, 2], [1, 2, 3])).subgraph([2, 3])
        >>> part.edges(), part.ndata[minidgl.NID]
        ((tensor([0]), tensor([1])), tensor([2, 3]))
        """
        old = self._not_a_block("subgraph")
        given = old.by_ntype(nodes, "nodes").values() if old.sizes else [None]
        ids = old.node_ids(nodes, "nodes", masks=True)
        part = induced(old, ids, relabel_nodes, store_ids, all(map(numpy_view.is_mask, given)))
        return self._with(part).to(output_device)

    def edge_subgraph(
        self: Graph,
        edges: IdsByType,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Graph:
        """The `edges`, in that order, and the nodes that they touch, in order of appearance.

        `relabel_nodes`, `store_ids` and `output_device` are as for `subgraph`.

        >>> import minidgl
        >>> part = minidgl.graph(([0, 1, 2], [1, 2, 3])).edge_subgraph([2])
        >>> part.edges(), part.ndata[minidgl.NID]
        ((tensor([0]), tensor([1])), tensor([2, 3]))
        """
        old = self._not_a_block("edge_subgraph") if relabel_nodes else typed(self.state)
        found = edges_of(old, old.edge_ids(edges, "edges", masks=True))
        return self._spanned(old, found, relabel_nodes, store_ids).to(output_device)

    def in_subgraph(
        self: Graph,
        nodes: IdsByType,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Graph:
        """The edges into `nodes`, node by node."""
        old = self._not_a_block("in_subgraph")
        edges = _incident(old, "v", old.node_ids(nodes, "nodes", masks=True))
        return self._spanned(old, edges, relabel_nodes, store_ids).to(output_device)

    def out_subgraph(
        self: Graph,
        nodes: IdsByType,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Graph:
        """The edges out of `nodes`, node by node."""
        old = self._not_a_block("out_subgraph")
        edges = _incident(old, "u", old.node_ids(nodes, "nodes", masks=True))
        return self._spanned(old, edges, relabel_nodes, store_ids).to(output_device)

    def khop_in_subgraph(
        self: Graph,
        nodes: IdsByType,
        k: int,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Any:
        """The `subgraph` of all nodes with a path of at most `k` edges to `nodes`, sorted.

        With `relabel_nodes`, returns it and the ids that `nodes` have in it.
        """
        return self._khop("v", nodes, k, relabel_nodes, store_ids, output_device)

    def khop_out_subgraph(
        self: Graph,
        nodes: IdsByType,
        k: int,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Device | None = None,
    ) -> Any:
        """`khop_in_subgraph`, for paths from `nodes`."""
        return self._khop("u", nodes, k, relabel_nodes, store_ids, output_device)

    def _khop(
        self: Graph, end: str, nodes: IdsByType, k: int, relabel: bool, ids: bool, device: Any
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
        new = {k: numpy_view.tensor(found[k].searchsorted(seeds[k]), part.device) for k in seeds}
        return part, {t: new[t] for t in nodes} if isinstance(nodes, Mapping) else new.popitem()[1]

    def sample_neighbors(
        self: Graph,
        nodes: IdsByType,
        fanout: int | Tensor | Mapping[Any, int],
        edge_dir: str = "in",
        prob: str | None = None,
        replace: bool = False,
        copy_ndata: bool = True,
        copy_edata: bool = True,
        *,
        exclude_edges: IdsByType | None = None,
        output_device: Device | None = None,
    ) -> Graph:
        """All nodes, with `fanout` edges into (or out of) each of `nodes`; -1 takes all.

        `fanout` counts for each relation, and may be a dict by relation. `edge_dir` is `in` or
        `out`. `prob` names an edge field of weights, or a mask. Without `replace`, edges are drawn
        one by one from those that are left, until none is. `copy_ndata` and `copy_edata` keep the
        fields. `exclude_edges` are dropped after the draw, as in DGL. `output_device` moves it.
        `edata[EID]` holds the edges' ids in this graph.

        >>> import minidgl
        >>> g = minidgl.graph(([1, 2, 3, 0], [0, 0, 0, 1]))
        >>> g.sample_neighbors([0, 1], 2).in_degrees()
        tensor([2, 1, 0, 0])
        """
        old, end, edges = typed(self.state), neighbor_sampling.seed_end(edge_dir), {}
        seeds = old.seeds(nodes, end)
        excluded = None if exclude_edges is None else old.edge_ids(exclude_edges, "exclude_edges")
        with seeded():
            picked = neighbor_sampling.pick_all(old, end, seeds, fanout, replace, prob, excluded)
        for etype, found in picked.items():
            near = seeds[old.ends(etype)[end == "v"]].take(found.owners)
            src, dst = (found.ends, near) if end == "v" else (near, found.ends)
            edges[etype] = Edges(src, dst, found.eids())
        old = old.stripped(copy_ndata, copy_edata)
        return self._with(take(old, None, edges)).to(output_device)

    def _spanned(self: Graph, old: Typed, edges: dict, relabel: bool, store_ids: bool) -> Graph:
        """The `edges` of each relation, on all the nodes or on those that they touch."""
        nodes, [edges] = compacted(old, [edges]) if relabel else (None, [edges])
        return self._with(take(old, nodes, edges, store_ids, old.is_block))

    def _not_a_block(self: Graph, action: str) -> Typed:
        if self.state.is_block:
            raise DGLError(
                f"{action} cannot take a block, whose destinations must stay its first sources. "
                "Apply it to the graph that the block was made from, or to block_to_graph(block)."
            )
        return typed(self.state)


def _incident(old: Typed, end: str, nodes: Nodes) -> dict[Etype, Edges]:
    at = {etype: nodes[old.ends(etype)[end == "v"]] for etype in old.relations}
    return {e: Edges(*renumber.edges(s.topology, end, at[e])) for e, s in old.relations.items()}
