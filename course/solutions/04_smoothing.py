"""Keep `x` apart from `h`: each step mixes in the features that the node started with."""

from minidgl.nn import GraphConv


def smooth_with_restarts(g, x, alpha, steps):
    smooth, h = GraphConv(1, 1, weight=False, bias=False), x
    for _ in range(steps):
        h = (1 - alpha) * smooth(g, h) + alpha * x
    return h
