"""Functions that make one graph from another."""

from minidgl.transforms.functional import (
    add_reverse_edges,
    add_self_loop,
    edge_subgraph,
    in_subgraph,
    khop_in_subgraph,
    khop_out_subgraph,
    node_subgraph,
    out_subgraph,
    remove_self_loop,
    reverse,
    to_bidirected,
    to_networkx,
)

__all__ = [
    "add_reverse_edges",
    "add_self_loop",
    "edge_subgraph",
    "in_subgraph",
    "khop_in_subgraph",
    "khop_out_subgraph",
    "node_subgraph",
    "out_subgraph",
    "remove_self_loop",
    "reverse",
    "to_bidirected",
    "to_networkx",
]
