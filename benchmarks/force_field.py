"""Peak memory and time of the example's PaiNN on a large crystal, against plain torch.

Plain torch runs the same message function on gathered rows, and adds them up with `index_add`.
"""

import argparse
import copy
from functools import partial
from types import SimpleNamespace

import torch

from benchmarks.harness import compare, watched
from examples.force_field import PaiNN, crystal, to_graph


def in_plain_torch(layer, g, s, v):
    (src, dst), position = g.edges(), g.ndata["position"]
    sources = {"s": s[src], "v": v[src], "position": position[src]}
    edges = SimpleNamespace(src=sources, dst={"position": position[dst]}, data=g.edata)
    sent = layer.message(edges)
    return layer.update(s.index_add(0, dst, sent["ds"]), v.index_add(0, dst, sent["dv"]))


def step(model, g):
    _, forces = model(g)
    if not model.training:
        return {"output": forces}
    parameters = list(model.parameters())
    grads = torch.autograd.grad(forces.square().mean(), parameters, materialize_grads=True)
    return {"output": forces.detach(), "parameters": grads}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--atoms", type=int, default=5000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--depth", type=int, default=3)
    args = parser.parse_args(argv)
    torch.manual_seed(0)
    atoms = crystal(round((args.atoms / 4) ** (1 / 3) + 0.5))[: args.atoms]
    atoms.rattle(0.05)
    g, ours = to_graph(atoms), PaiNN(args.width, args.depth)
    plain = copy.deepcopy(ours)
    for layer in plain.layers:
        layer.forward = partial(in_plain_torch, layer)
    print(f"{g.num_nodes():,} atoms and {g.num_edges():,} edges\n")
    print("| step | MB | plain torch's MB | ratio | s | plain torch's s |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, training in ("energy and forces", False), ("training on forces", True):
        step(ours.train(training), g)  # compiles the kernels
        found, seconds, mb = watched(partial(step, ours, g))
        expected, plain_seconds, plain_mb = watched(partial(step, plain.train(training), g))
        compare(found, expected, "plain torch")
        memory = f"{mb:.0f} | {plain_mb:.0f} | {plain_mb / max(mb, 1):.1f}"
        print(f"| {name} | {memory} | {seconds:.2f} | {plain_seconds:.2f} |")


if __name__ == "__main__":
    main()
