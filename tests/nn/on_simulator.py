"""Run by `test_second_body.py` in a process of its own, since the simulator changes torch."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import minidgl
from minidgl import nn
from tests.nn.cases import CORE, EVERY, arguments, build


def moved(value):
    return tree_map_only(torch.Tensor | minidgl.DGLGraph, lambda x: x.to("sim"), value)


def typed_calls():
    g, x = minidgl.rand_graph(300, 6000), torch.randn(300, 16)
    etype, ntype = torch.arange(6000) % 5, torch.arange(300) % 3
    for options in (), ("basis", 2), ("bdd", 4):
        yield nn.RelGraphConv(16, 16, 5, *options), (g, x, etype)
        yield nn.TypedLinear(16, 16, 3, *options), (x, ntype)
    yield nn.HGTConv(16, 4, 4, 3, 5), (g, x, ntype, etype)
    yield nn.GatedGraphConv(16, 16, 3, 5), (g, x, etype)
    relations = [(u, f"{u}{v}{i}", v) for u in "ab" for v in "ab" for i in range(2)]
    edges = {r: tuple(torch.randint(300, (2, 50))) for r in relations}
    g = minidgl.heterograph(edges, {"a": 300, "b": 300})
    for layer, *options in [nn.GraphConv], [nn.SAGEConv, "mean"], [nn.GATConv, 2]:
        mods = {r: layer(16, 4, *options) for r in relations}
        yield nn.HeteroGraphConv(mods), (g, {"a": x, "b": x})


def step(layer, args):
    sum(x.sum() for x in tree_leaves(layer(*args))).backward()


if __name__ == "__main__":
    from tests.gpu import simulator

    dtypes, on_device = set(), simulator.on_device  # which makes every tensor that it computes
    simulator.on_device = lambda x, out=None: dtypes.add(x.dtype) or on_device(x, out)
    for layer, args in typed_calls():
        layer, args = layer.to("sim"), moved(args)
        step(layer, args)
        simulator.waits.clear()
        step(layer, args)
        assert len(simulator.waits) <= 1, (layer, simulator.waits)
    for case in (EVERY | CORE).values():
        kind = case.graphs[0]
        layer, args = case.make(nn).to("sim"), moved((build(minidgl, kind), *arguments(case, kind)))
        step(layer, args)
        assert torch.float32 in dtypes and torch.float64 not in dtypes, layer
