"""Functions that make one graph from another."""

from minidgl.transforms.functional import (
    add_reverse_edges,
    add_self_loop,
    remove_self_loop,
    reverse,
    to_bidirected,
    to_networkx,
)

__all__ = [
    "add_reverse_edges",
    "add_self_loop",
    "remove_self_loop",
    "reverse",
    "to_bidirected",
    "to_networkx",
]
