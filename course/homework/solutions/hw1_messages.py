"""A solution of homework 1."""

import minidgl.function as fn


def neighbour_mean(g, x):
    """For each node, the mean of `x` over the nodes that send to it; 0 if there is none."""
    with g.local_scope():
        g.ndata["x"] = x
        g.update_all(fn.copy_u("x", "m"), fn.mean("m", "mean"))
        return g.ndata["mean"]


def largest_rise(g, x):
    """For each node v and column, the largest x[u] - x[v] over the edges u -> v; 0 without one."""
    with g.local_scope():
        g.ndata["x"] = x
        g.update_all(fn.u_sub_v("x", "x", "m"), fn.max("m", "rise"))
        return g.ndata["rise"]


def squared_length(g, x):
    """For each edge u -> v, the squared distance from x[u] to x[v], as `(edges,)`."""
    with g.local_scope():
        g.ndata["x"] = x
        g.apply_edges(fn.u_sub_v("x", "x", "step"))
        return g.edata["step"].square().sum(dim=1)
