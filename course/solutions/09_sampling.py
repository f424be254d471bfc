"""A sum is the mean times the degree: the sample's mean, and the degree in the whole graph."""

import minidgl.function as fn
from minidgl import NID


def estimate_sum(g, block, h):
    with block.local_scope():
        block.srcdata["h"] = h
        block.update_all(fn.copy_u("h", "m"), fn.mean("m", "mean"))
        return block.dstdata["mean"] * g.in_degrees(block.dstdata[NID]).unsqueeze(1)
