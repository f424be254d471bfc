"""Message passing by plain loops, which share no code with minidgl, and graphs to try it on."""

import operator

import torch

import minidgl

BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "dot": lambda a, b: (a * b).sum(-1, keepdim=True) if max(a.dim(), b.dim()) else a * b,
}
REDUCE = {
    "sum": lambda m: m.sum(0),
    "mean": lambda m: m.sum(0) / len(m),
    "max": lambda m: m.max(0).values,
    "min": lambda m: m.min(0).values,
}


def awkward_graph(seed, num_src=7, num_dst=None, num_edges=20):
    """Isolated nodes, loops and repeated edges. With `num_dst` it is bipartite."""
    seeded = {"generator": torch.Generator().manual_seed(seed), "device": "cpu"}
    src = torch.randint(num_src - 1, (num_edges,), **seeded).to(torch.get_default_device())
    dst = torch.randint(1, num_dst or num_src, (num_edges,), **seeded).to(src.device)
    if num_edges >= 3:
        src[0], dst[0] = 1, 1
        src[-1], dst[-1] = src[1], dst[1]
    if num_dst is None:
        return minidgl.graph((src, dst), num_nodes=num_src)
    return minidgl.heterograph({("a", "to", "b"): (src, dst)}, {"a": num_src, "b": num_dst})


def skewed_graph(num_nodes, num_edges, seed=0):
    """A few hubs and many nodes of low degree."""
    ends = torch.rand(2, num_edges, generator=torch.Generator().manual_seed(seed), device="cpu")
    ends = ends.to(torch.get_default_device())
    return minidgl.graph(tuple((ends**3 * num_nodes).long()), num_nodes=num_nodes)


def rows(g, place):
    return {"u": g.num_src_nodes(), "v": g.num_dst_nodes(), "e": g.num_edges()}[place]


def features(g, place, shape, dtype=torch.float64):
    """Random values away from zero, so that they can divide."""
    x = torch.randn(rows(g, place), *shape, dtype=torch.float64)
    return (x + 0.5 * x.sign()).to(dtype).requires_grad_(dtype.is_floating_point)


def messages(g, op, places, operands):
    function = (lambda x: x) if op == "copy" else BINARY[op]
    src, dst = g.edges()
    at = {"u": src.tolist(), "v": dst.tolist(), "e": range(g.num_edges())}
    found = [function(*[x[at[p][e]] for p, x in zip(places, operands)]) for e in at["e"]]
    if found:
        return torch.stack(found)
    return function(*[x.sum(0) + 1 for x in operands])[None][:0]


def reduced(g, reduce, sent):
    dst = g.edges()[1]
    nothing = REDUCE[reduce](torch.cat([sent[:0], sent.new_zeros(1, *sent.shape[1:])]))
    mail = [sent[dst == v] for v in range(g.num_dst_nodes())]
    return torch.stack([REDUCE[reduce](m) if len(m) else nothing for m in mail])


def softmax(g, scores, end=1):
    ends = g.edges()[end]
    out = torch.zeros_like(scores)
    for node in ends.unique():
        out = out.index_put((ends == node,), scores[ends == node].softmax(0))
    return out


def assert_same(actual, expected, inputs, retain=True, **tolerance):
    """Equal values, and equal gradients with respect to `inputs`."""
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    upstream = torch.randn_like(expected)
    grads = [
        torch.autograd.grad(out, inputs, upstream, retain_graph=retain, materialize_grads=True)
        for out in (actual, expected)
    ]
    torch.testing.assert_close(*grads, equal_nan=True, **tolerance)
