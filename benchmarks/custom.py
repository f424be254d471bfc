"""Custom functions: the zoo against DGL and against built-ins, and lowering on against off."""

from functools import partial

import dgl

import minidgl
from benchmarks.harness import Runner, forward_backward
from benchmarks.ops import features, rows, untied
from benchmarks.zoo import ZOO


def scoped(call, g, *args):
    with g.local_scope():
        return call(g, *args)


def zoo_layer(cls, graph, width):
    layer, inputs = cls(width), {"h": features(graph.n, width)}
    if cls.edge_features:
        inputs["e"] = features(graph.m, width)

    def runner(call, lib):
        forward = partial(scoped, call, graph.of(lib), inputs["h"], inputs.get("e"))
        return Runner(forward_backward(forward, inputs, layer), floats=8 * graph.m * width)

    runners = {"minidgl": runner(layer, minidgl), "dgl": runner(layer, dgl)}
    return runners | ({"built-in": runner(layer.builtin, minidgl)} if layer.builtin else {})


def total(nodes):
    return {"y": nodes.mailbox["m"].sum(1)}


def product(nodes):
    return {"y": nodes.mailbox["m"].prod(1)}


def on_and_off(reduce, graph, width, with_dgl):
    x = untied(graph.n, width)

    def runner(lib, lowering="on"):
        g = graph.of(lib)

        def forward():
            with minidgl.config.using(lowering=lowering), g.local_scope():
                g.ndata["x"] = x
                g.update_all(lambda edges: {"m": edges.src["x"]}, reduce)
                return g.ndata["y"]

        return Runner(forward_backward(forward, {"x": x}), floats=4 * graph.m * width)

    runners = {"minidgl": runner(minidgl), "off": runner(minidgl, "off")}
    return runners | ({"dgl": runner(dgl)} if with_dgl else {})


def cases():
    found = []
    for name, cls in ZOO.items():
        where = " ".join(f"{graph}:{cls.width}" for graph in ("cora", "100k", "1M"))
        found += rows("zoo", name, partial(zoo_layer, cls), where, kinked=True)
    fusable = partial(on_and_off, total, with_dgl=True)
    unfusable = partial(on_and_off, product, with_dgl=False)
    found += rows("fusable", "copy and sum", fusable, "cora:32 100k:32 1M:32")
    return found + rows("unfusable", "copy and prod", unfusable, "100k:16 1M:16", effort=15)
