"""Pass messages in the order of a search."""

from minidgl.core.udf import MessageFn, NodeFn
from minidgl.graph import Graph
from minidgl.methods.as_function import as_function
from minidgl.transforms.searches import (
    bfs_edges_generator,
    bfs_nodes_generator,
    dfs_edges_generator,
    dfs_labeled_edges_generator,
    topological_nodes_generator,
)
from minidgl.typing import Ids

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
prop_nodes = as_function(Graph.prop_nodes, __name__, "graph")
prop_edges = as_function(Graph.prop_edges, __name__, "graph")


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
