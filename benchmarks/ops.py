"""Single operators through `update_all`, `apply_edges` and `edge_softmax`; building a graph."""

from functools import partial

import dgl
import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import is_sparse, softmax, spmm

import minidgl
from benchmarks import HEADS
from benchmarks.harness import Case, Runner, forward_backward, upstream

LIBS = {"minidgl": minidgl, "dgl": dgl}


def features(*shape):
    return torch.randn(shape, requires_grad=True)


def untied(n, width):
    """Features with no value twice in a column: the libraries break ties in different ways."""
    ranks = torch.rand(width, n).argsort().T.contiguous()
    return ((ranks + 0.25) * 2 / n - 1).requires_grad_()  # never 0, which ties with PyG's zeros


def update_all(lib, g, reduce, x, w=None):
    fn = lib.function
    with g.local_scope():
        g.ndata["x"] = x
        if w is not None:
            g.edata["w"] = w
        message = fn.copy_u("x", "m") if w is None else fn.u_mul_e("x", "w", "m")
        g.update_all(message, getattr(fn, reduce)("m", "y"))
        return g.ndata["y"]


def apply_edges(lib, g, op, a, b):
    with g.local_scope():
        for side, name, x in (op[0], "a", a), (op[-1], "b", b):
            (g.edata if side == "e" else g.ndata)[name] = x
        g.apply_edges(getattr(lib.function, op)("a", "b", "y"))
        return g.edata["y"]


class Propagate(MessagePassing):
    """PyG's `update_all`."""

    SUPPORTS_FUSED_EDGE_INDEX = True

    def __init__(self, reduce):
        super().__init__(aggr=reduce, node_dim=0)

    def forward(self, adjacency, x, w=None):
        return self.propagate(adjacency, x=x, w=w)

    def message(self, x_j, w):
        return x_j if w is None else x_j * w

    def message_and_aggregate(self, edge_index, x, w):
        if is_sparse(edge_index):
            return spmm(edge_index, x, self.aggr)
        return edge_index.matmul(x, w if w is None else w[:, 0], reduce=self.aggr, transpose=True)


def aggregate(graph, reduce, x, w=None):
    """Runners that reduce `x`, or `x * w`, over each node's in-edges."""
    inputs = {"x": x} if w is None else {"x": x, "w": w}
    runners = {
        name: Runner(
            forward_backward(partial(update_all, lib, graph.of(lib), reduce, x, w), inputs)
        )
        for name, lib in LIBS.items()
    }
    pyg = Propagate(reduce)
    step = forward_backward(partial(pyg, graph.edge_index, x, w), inputs)
    runners["pyg"] = Runner(step, floats=4 * graph.m * x[0].numel())
    # PyG has no sparse kernel for wide weights, and makes the gradient of a CSR matrix dense.
    if w is None or not w.requires_grad:
        adjacency = graph.sorted_index if reduce in ("sum", "mean") else graph.csr
        forward = partial(pyg, adjacency, x, w if w is None else w[graph.order])
        runners["pyg sparse"] = Runner(forward_backward(forward, inputs))
    return runners


def copy(reduce, graph, width):
    make = features if reduce in ("sum", "mean") else untied
    return aggregate(graph, reduce, make(graph.n, width))


def weighted(kind, graph, width):
    if kind == "per-head":
        x, w = features(graph.n, HEADS, max(width // HEADS, 1)), features(graph.m, HEADS, 1)
    else:
        x, w = features(graph.n, width), features(graph.m, width if kind == "full" else 1)
    return aggregate(graph, "sum", x, w.requires_grad_(kind != "fixed scalar"))


def per_edge(op, graph, width, heads=None):
    """Runners for a built-in such as "u_add_v" in `apply_edges`."""
    left, name, right = op.split("_")
    shape = (heads, max(width // heads, 1)) if heads else (width,)
    a, b = (features(graph.m if side == "e" else graph.n, *shape) for side in (left, right))
    inputs, size = {"a": a, "b": b}, graph.m * width

    def gather(side, x):
        return x if side == "e" else x.index_select(0, graph.src if side == "u" else graph.dst)

    def pyg():
        u, v = gather(left, a), gather(right, b)
        return (u * v).sum(-1, keepdim=True) if name == "dot" else getattr(torch, name)(u, v)

    runners = {
        who: Runner(
            forward_backward(partial(apply_edges, lib, graph.of(lib), op, a, b), inputs),
            floats=0 if name == "dot" else 3 * size,
        )
        for who, lib in LIBS.items()
    }
    return runners | {"pyg": Runner(forward_backward(pyg, inputs), floats=5 * size)}


def edge_softmax(graph, heads):
    scores = features(graph.m, heads)
    forwards = {
        name: partial(lib.ops.edge_softmax, graph.of(lib), scores) for name, lib in LIBS.items()
    }
    forwards["pyg"] = partial(softmax, scores, graph.dst, num_nodes=graph.n)
    runners = {
        name: Runner(forward_backward(forward, {"scores": scores}), floats=5 * scores.numel())
        for name, forward in forwards.items()
    }
    # PyG again, on edges that were sorted beforehand.
    order, rank = graph.order, graph.order.argsort()
    ordered, gradient = scores.detach()[order].requires_grad_(), upstream(scores.shape)[order]
    forward = partial(softmax, ordered, ptr=graph.sorted_index.get_indptr())
    runners["pyg sparse"] = Runner(
        forward_backward(forward, {"scores": ordered}, gradient=lambda shape: gradient),
        restore=lambda results: {name: x[rank] for name, x in results.items()},
        floats=5 * scores.numel(),
    )
    return runners


def forward_only(graph, width):
    x = torch.randn(graph.n, width)
    calls = {name: partial(update_all, lib, graph.of(lib), "sum", x) for name, lib in LIBS.items()}
    calls["pyg"] = partial(Propagate("sum"), graph.edge_index, x)
    return {name: Runner(lambda call=call: {"output": call()}) for name, call in calls.items()}


def first_call(graph, width):
    """Runners that start from two tensors of ids at every step."""
    x, pyg = features(graph.n, width), Propagate("sum")

    def fresh(lib):
        return update_all(lib, graph.build(lib), "sum", x)

    def stacked():
        return torch.stack([graph.src, graph.dst])

    def pyg_sparse():
        index = EdgeIndex(stacked(), sparse_size=(graph.n, graph.n))
        return pyg(index.sort_by("col").values, x)

    forwards = {name: partial(fresh, lib) for name, lib in LIBS.items()}
    forwards |= {"pyg": lambda: pyg(stacked(), x), "pyg sparse": pyg_sparse}
    runners = {name: Runner(forward_backward(f, {"x": x})) for name, f in forwards.items()}
    runners["pyg"].floats = 4 * graph.m * width
    return runners


def rows(family, name, runners, where, **options):
    """One case for each "graph:width" in `where`."""
    places = [place.split(":") for place in where.split()]
    return [Case(family, name, graph, int(width), runners, **options) for graph, width in places]


def cases():
    # Widths rotate over the graphs: the full product would take hours of the peers' time.
    table = {
        "copy, sum or mean": [
            ("copy_u sum", partial(copy, "sum"), "cora:16 cora:512 tolokers:256 gowalla:1"),
            ("copy_u sum", partial(copy, "sum"), "sparse:128 dense:80 1M:33 5M:16"),
            ("copy_u mean", partial(copy, "mean"), "cora:7 100k:64 gowalla:64"),
        ],
        "copy, max or min": [
            ("copy_u max", partial(copy, "max"), "cora:1 cora:64 100k:512 sparse:64 dense:80 5M:4"),
            ("copy_u min", partial(copy, "min"), "cora:33 tolokers:17 gowalla:32"),
        ],
        "weighted sum": [
            ("u_mul_e sum, scalar", partial(weighted, "scalar"), "cora:256 sparse:128 5M:1"),
            ("u_mul_e sum, fixed scalar", partial(weighted, "fixed scalar"), "cora:16 gowalla:64"),
            ("u_mul_e sum, per-head", partial(weighted, "per-head"), "cora:64 dense:32"),
            ("u_mul_e sum, full", partial(weighted, "full"), "cora:7 tolokers:33"),
        ],
        "dot": [
            ("u_dot_v", partial(per_edge, "u_dot_v"), "cora:16 cora:512 tolokers:129 gowalla:64"),
            ("u_dot_v", partial(per_edge, "u_dot_v"), "dense:48 5M:3"),
            ("u_dot_v, per-head", partial(per_edge, "u_dot_v", heads=HEADS), "cora:64 sparse:32"),
        ],
        "other gSDDMM": [
            ("u_add_v", partial(per_edge, "u_add_v"), "cora:8 100k:256 sparse:8 5M:1"),
            ("u_mul_v", partial(per_edge, "u_mul_v"), "cora:127 tolokers:32"),
            ("u_sub_v", partial(per_edge, "u_sub_v"), "gowalla:17"),
            ("e_mul_v", partial(per_edge, "e_mul_v"), "cora:1 dense:4"),
        ],
        "edge softmax": [
            ("edge_softmax", edge_softmax, "cora:1 cora:3 cora:8 tolokers:8 gowalla:3"),
            ("edge_softmax", edge_softmax, "sparse:4 dense:2 5M:1"),
        ],
    }
    found = [case for family, lines in table.items() for ln in lines for case in rows(family, *ln)]
    tiny = {"copy_u sum": partial(copy, "sum"), "copy_u sum, forward only": forward_only}
    for name, runners in tiny.items():
        found += rows("tiny call", name, runners, "tiny:8", fixed=True)
    return found


def build_cases():
    where = "cora:16 100k:32 gowalla:64 sparse:32 dense:16 5M:8"
    return rows("build", "graph + copy_u sum", first_call, where)
