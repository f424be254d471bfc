"""Take the smallest label in sight until nothing changes. Self-loops put a node's own in sight."""

import minidgl.function as fn


def components(g):
    g = g.add_self_loop()
    g.ndata["label"] = g.nodes()
    while True:
        before = g.ndata["label"]
        g.update_all(fn.copy_u("label", "m"), fn.min("m", "label"))
        if g.ndata["label"].equal(before):
            return before
