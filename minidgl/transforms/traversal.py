"""Pass messages in the order of a search."""

from collections.abc import Iterable
from typing import Any

from minidgl.core.udf import MessageFn, NodeFn
from minidgl.graph import Graph, checked_graph
from minidgl.structure.ids import Ids
from minidgl.transforms.searches import (
    bfs_edges_generator,
    bfs_nodes_generator,
    dfs_edges_generator,
    dfs_labeled_edges_generator,
    topological_nodes_generator,
)

__all__ = [
    "bfs_edges_generator",
    "bfs_nodes_generator",
    "dfs_edges_generator",
    "dfs_labeled_edges_generator",
    "prop_edges",
    "prop_edges_dfs",
    "prop_nodes",
    "prop_nodes_bfs",
    "prop_nodes_topo",
    "topological_nodes_generator",
]
DEFAULT: Any = "default"  # as in DGL's signatures


def prop_nodes(
    graph: Graph,
    nodes_generator: Iterable[Ids],
    message_func: MessageFn = DEFAULT,
    reduce_func: NodeFn = DEFAULT,
    apply_node_func: NodeFn | None = DEFAULT,
) -> None:
    """`pull` for each set of nodes in turn: `Graph.prop_nodes`."""
    update = None if apply_node_func == DEFAULT else apply_node_func
    checked_graph(graph).prop_nodes(nodes_generator, message_func, reduce_func, update)


def prop_edges(
    graph: Graph,
    edges_generator: Iterable[Ids],
    message_func: MessageFn = DEFAULT,
    reduce_func: NodeFn = DEFAULT,
    apply_node_func: NodeFn | None = DEFAULT,
) -> None:
    """`send_and_recv` for each set of edges in turn: `Graph.prop_edges`."""
    update = None if apply_node_func == DEFAULT else apply_node_func
    checked_graph(graph).prop_edges(edges_generator, message_func, reduce_func, update)


def prop_nodes_topo(
    graph: Graph,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_nodes` in topological order, as a Tree-LSTM goes from the leaves to the root."""
    levels = topological_nodes_generator(graph, reverse)
    graph.prop_nodes(levels, message_func, reduce_func, apply_node_func)


def prop_nodes_bfs(
    graph: Graph,
    source: Ids,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_nodes` over the levels of `bfs_nodes_generator`."""
    levels = bfs_nodes_generator(graph, source, reverse)
    graph.prop_nodes(levels, message_func, reduce_func, apply_node_func)


def prop_edges_dfs(
    graph: Graph,
    source: Ids,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_edges` over the steps of `dfs_labeled_edges_generator`."""
    steps = dfs_labeled_edges_generator(
        graph, source, reverse, has_reverse_edge, has_nontree_edge, return_labels=False
    )
    graph.prop_edges(steps, message_func, reduce_func, apply_node_func)
