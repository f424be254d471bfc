"""Reducers that built-ins cannot express, against degree buckets written in plain torch.

DGL is left out: its buckets take minutes on a graph with hubs. PyG's aggregations pad every
mailbox to the largest, so those that do are skipped where that would not fit.
"""

from functools import partial

import torch
from torch_geometric.nn import aggr
from torch_geometric.utils import scatter, to_dense_batch

import minidgl
import minidgl.function as fn
from benchmarks import report
from benchmarks.harness import Runner, forward_backward
from benchmarks.ops import rows, untied

K = 4


# Each takes a mailbox, `(nodes, degree, width)`.


def top_k(m):
    return m.topk(min(K, m.shape[1]), dim=1).values.mean(1)


def sliced_sort(m):
    return m.sort(dim=1, descending=True).values[:, :K].mean(1)


def best_row(m):
    return m[torch.arange(m.shape[0]), m[:, :, 0].argmax(1)]


def median(m):
    return m.median(1).values


def last(m):
    return m[:, -1]


def recurrent(module, m):
    state = module(m)[1]
    return (state[0] if isinstance(state, tuple) else state)[0]


def self_attention(m):
    return (torch.softmax(m @ m.transpose(1, 2), -1) @ m).mean(1)


def product(m):
    return (1 + m / 64).prod(1)


# PyG's forms take the messages sorted by destination, and those destinations.


def pyg_top_k(m, index):
    padded, real = to_dense_batch(m, index, fill_value=-torch.inf)
    top, real = padded.topk(min(K, padded.shape[1]), dim=1).values, real[:, :K, None]
    return torch.where(real, top, 0).sum(1) / real.sum(1)


def pyg_best_row(m, index):
    return scatter(m * (m[:, 0] == scatter(m[:, 0], index, reduce="max")[index])[:, None], index)


def plain_buckets(graph, reduce):
    """One gather in bucket order, a split, and a call for each degree."""
    degrees = graph.dst.bincount(minlength=graph.n)
    nodes = degrees.argsort(stable=True)
    src = graph.src[nodes.argsort()[graph.dst].argsort(stable=True)]
    distinct, sizes = (x.tolist() for x in degrees.unique(return_counts=True))
    lengths = [degree * size for degree, size in zip(distinct, sizes)]

    def forward(x):
        pieces = zip(x.index_select(0, src).split(lengths), sizes, distinct)
        out = torch.cat([reduce(m.unflatten(0, shape)) for m, *shape in pieces])
        return torch.zeros_like(x).index_copy(0, nodes, out)

    return forward


def runners(reduce, pyg, graph, width, module=None):
    x, g, buckets = untied(graph.n, width), graph.of(minidgl), plain_buckets(graph, reduce)

    def ours():
        with g.local_scope():
            g.ndata["x"] = x
            g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": reduce(nodes.mailbox["m"])})
            return g.ndata["y"]

    largest = int(graph.dst.bincount().max())
    found = {
        "minidgl": Runner(forward_backward(ours, {"x": x}, module)),
        "buckets": Runner(forward_backward(partial(buckets, x), {"x": x}, module)),
    }
    if pyg:
        index, order = graph.dst.sort(stable=True)
        src, padded = graph.src[order], graph.n * largest * (pyg is pyg_top_k or bool(module))
        step = forward_backward(lambda: pyg(x.index_select(0, src), index), {"x": x}, module)
        found["pyg"] = Runner(step, floats=(16 if module else 6) * padded * width)
    return found


def recurrent_runners(kind, graph, width):
    module = kind(width, width, batch_first=True)

    def pyg(m, index):  # as its GRUAggregation, but stopping at each node's last real message
        padded, real = to_dense_batch(m, index)
        return module(padded)[0][torch.arange(len(real)), real.sum(1) - 1]

    return runners(partial(recurrent, module), pyg, graph, width, module)


TABLE = {  # family: its target, and its cases
    "selection": (
        "≥ 3",
        {
            "top k": partial(runners, top_k, pyg_top_k),
            "sliced sort": partial(runners, sliced_sort, pyg_top_k),
            "row of the best score": partial(runners, best_row, pyg_best_row),
        },
    ),
    "median": ("≥ 2", {"median": partial(runners, median, aggr.MedianAggregation())}),
    "position": ("≥ 10", {"last message": partial(runners, last, None)}),
    "GRU": ("≥ 3", {"GRU": partial(recurrent_runners, torch.nn.GRU)}),
    "LSTM": ("≥ 1", {"LSTM": partial(recurrent_runners, torch.nn.LSTM)}),
    "other reducers": (
        "≥ 1",
        {
            "attention within a mailbox": partial(runners, self_attention, None),
            "product": partial(runners, product, None),
        },
    ),
}


def cases():
    where = "380k:24 380k:64 tolokers:32 molecules:64"
    return [
        case
        for family, (_, named) in TABLE.items()
        for name, make in named.items()
        for case in rows(family, name, make, where)
    ]


def targets(rows):
    for family, (goal, _) in TABLE.items():
        chosen = [row for row in rows if row["family"] == family and row["graph"] == "380k"]
        yield (
            f"{family}, over plain buckets",
            goal,
            chosen,
            partial(report.ratio, top=["buckets"]),
            min,
        )
