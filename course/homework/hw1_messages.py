"""Homework 1, after lessons 1 and 2: messages and reducers.

`x` is `(nodes, width)`. Leave `g` and `x` as they were: `with g.local_scope():` helps.
"""

import minidgl.function as fn  # noqa: F401


def neighbour_mean(g, x):
    """For each node, the mean of `x` over the nodes that send to it; 0 if there is none."""
    raise NotImplementedError


def largest_rise(g, x):
    """For each node v and column, the largest x[u] - x[v] over the edges u -> v; 0 without one."""
    raise NotImplementedError


def squared_length(g, x):
    """For each edge u -> v, the squared distance from x[u] to x[v], as `(edges,)`."""
    raise NotImplementedError
