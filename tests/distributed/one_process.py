"""The reference: the same function on the whole graph, which every rank can compute by itself."""

import torch
import torch.distributed as dist

import minidgl
from minidgl import EID, NID, distributed
from minidgl.distributed.exchange import together

NODES = 24


def small_graph():
    """Parallel edges, loops, a hub, and six nodes that have out-edges but no in-edges."""
    random = torch.Generator().manual_seed(1)
    src = torch.randint(NODES, (90,), generator=random)
    dst = torch.randint(NODES - 6, (90,), generator=random)
    dst[::7] = 3
    return minidgl.graph((src.repeat(2)[:100], dst.repeat(2)[:100]), num_nodes=NODES)


def owners(layout):
    """`scattered`; or with a last rank that has `no edges` or `no nodes`."""
    count, ids = dist.get_world_size(), torch.arange(NODES)
    if layout == "scattered":
        return ids * 7 % 11 % count
    last = (ids >= NODES - 6) & (layout == "no edges")
    return torch.where(last, count - 1, ids % max(count - 1, 1))


def noise(rows, *shape, seed=0):
    random = torch.Generator().manual_seed(seed)
    return torch.randn(rows, *shape, generator=random, dtype=torch.float64)


@together()  # so that a difference on one rank ends the others too
def compare(g, part, function, place="nodes", parameters=(), order=2):
    """`function(graph, x, w)` has one process's values and derivatives. `x` is on the nodes, `w`
    on the edges, and the result at `place`: on the `nodes`, the `edges` or the `graphs`."""
    rows = {"nodes": part.ndata[NID], "edges": part.edata[EID], "graphs": slice(None)}
    inputs = noise(g.num_nodes(), 4), noise(g.num_edges(), 4, seed=1)
    own = inputs[0][rows["nodes"]], inputs[1][rows["edges"]]
    weights = []

    def derivatives(graph, x, w, at, total, grad):
        leaves = x.clone().requires_grad_(), w.clone().requires_grad_(), *parameters
        with graph.local_scope():
            found = [function(graph, *leaves[:2])]
        if graph is g:
            weights.append(noise(*found[0].shape, seed=2))
        loss = (found[0] * weights[0][at]).sin()
        loss = loss.sum() if place == "graphs" else total(loss)
        for _ in range(order):
            found += (grads := grad(loss, leaves, create_graph=True, materialize_grads=True))
            loss = total(grads[0].sin()) + total(grads[1].sin())
        return found

    expected = derivatives(g, *inputs, slice(None), torch.sum, torch.autograd.grad)
    found = derivatives(part, *own, rows[place], distributed.sum, distributed.grad)
    places = [place, *["nodes", "edges", *[None] * len(parameters)] * order]
    found = [x.detach().clone(memory_format=torch.contiguous_format) for x in found]
    for x, at in zip(found, places):
        if at is None:  # each rank has a share of a parameter's gradient
            dist.all_reduce(x)
    for i, (x, y, at) in enumerate(zip(found, expected, places, strict=True)):
        y = y if at is None else y[rows[at]]
        torch.testing.assert_close(x, y, msg=lambda text, i=i: f"result {i}: {text}")
