"""Blocks: bipartite graphs that compute one layer for a few destinations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph
from minidgl.hetero.graph import graph_of
from minidgl.structure import Array, extract, numpy_view
from minidgl.structure.typed_state import Typed
from minidgl.typing import IdsByType


def to_block(
    g: Graph,
    dst_nodes: IdsByType | None = None,
    include_dst_in_src: bool = True,
    src_nodes: IdsByType | None = None,
) -> Graph:
    """The edges of `g` as a block into `dst_nodes`, by default the nodes that have in-edges.

    Fields are gathered when first read; `NID` and `EID` hold the ids in `g`. With several types,
    nodes are dicts by type, and the block has every type on both sides; a relation into a type
    without destinations is left empty.

    Args:
        g: The graph, such as one that `sample_neighbors` gave.
        dst_nodes: The destinations, in order. Every edge must end at one.
        include_dst_in_src: Make the destinations the first sources, as layers expect.
        src_nodes: The sources, in order. By default the other nodes come as their edges do.

    >>> import minidgl
    >>> block = to_block(minidgl.graph(([7, 3], [5, 5])))
    >>> block.srcdata[minidgl.NID], block.dstdata[minidgl.NID], block.edges()
    (tensor([5, 7, 3]), tensor([5]), (tensor([1, 2]), tensor([0, 0])))
    """
    old = checked_graph(g)._not_a_block("to_block")
    ends = {etype: numpy_view.ends(state.topology) for etype, state in old.relations.items()}
    if isinstance(dst_nodes, Mapping) and len(old.nodes) > 1:
        wanted = old.node_ids(dst_nodes, "dst_nodes")
        ends |= {e: (numpy_view.NONE, numpy_view.NONE) for e in ends if not len(wanted[e[2]])}
    sources, targets = ([(e[2 * i], pair[i]) for e, pair in ends.items()] for i in (0, 1))
    if dst_nodes is None:
        dst_nodes = {key: np.sort(ids) for key, ids in extract.numbered(old, targets)[0].items()}
    dst, v = _placed(old, targets, dst_nodes, "dst_nodes")
    if src_nodes is None:
        src, u = extract.numbered(old, sources, dst if include_dst_in_src else None)
    else:
        src, u = _placed(old, sources, src_nodes, "src_nodes")
    edges = {e: extract.Edges(a, b, np.arange(len(a))) for e, a, b in zip(ends, u, v)}
    return graph_of(extract.block(old, src, dst, edges))


def _placed(
    old: Typed, ends: list[tuple[str, Array]], nodes: Any, name: str
) -> tuple[extract.Nodes, list[Array]]:
    """`nodes`, checked, and the place of each of `ends` among them."""
    nodes = old.node_ids(old.only_type(nodes, ends[0][0]), name)
    found, places = extract.numbered(old, ends, nodes)
    for key, ids in nodes.items():
        ranked = np.sort(ids)
        if len(twice := ranked[1:][ranked[1:] == ranked[:-1]]):
            raise DGLError(f"{name} names node {twice[0]} more than once.")
        if len(found[key]) > len(ids):
            raise DGLError(
                f"An edge has node {found[key][len(ids)]} at one end, but {name} lacks it"
                f"{f' under {key!r}' * (len(nodes) > 1)}. Add the node, or first keep only the "
                "edges that you want, as sample_neighbors and in_subgraph do."
            )
    return nodes, places
