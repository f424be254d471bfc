"""Time and memory from 1M to 10M edges, at ten edges a node. DGL checks the results."""

from functools import partial

from benchmarks import layers, ops


def with_dgl_only(runners, graph, width):
    return {name: r for name, r in runners(graph, width).items() if name in ("minidgl", "dgl")}


def cases():
    table = [
        ("graph + copy_u sum", ops.first_call, "1M:16 10M:16"),
        ("copy_u sum", partial(ops.copy, "sum"), "1M:32 5M:32 10M:32"),
        ("copy_u max", partial(ops.copy, "max"), "1M:16 10M:16"),
        ("u_mul_e sum, scalar", partial(ops.weighted, "scalar"), "1M:16 10M:16"),
        ("GATConv", partial(layers.layer, "GATConv"), "1M:16 10M:16"),
    ]
    return [
        case
        for name, runners, where in table
        for case in ops.rows(
            "scaling",
            name,
            partial(with_dgl_only, runners),
            where,
            kinked=name == "GATConv",
            memory=True,
        )
    ]
