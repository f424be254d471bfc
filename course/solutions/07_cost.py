r"""$\sum_u (h_u - h_v) W = (\sum_u h_u - d_v h_v) W$: one fused sum, and the rest on the nodes."""

import minidgl.function as fn


def cheap_differences(g, h, W):
    with g.local_scope():
        g.ndata["h"] = h
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
        return (g.ndata["total"] - g.in_degrees().unsqueeze(1) * h) @ W
