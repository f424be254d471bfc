"""Products whose weight depends on the kind of a row or an edge. None is copied to the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.builtins import Reduce
from minidgl.core.reference import aligned
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields
from minidgl.ops import traced
from minidgl.ops.definition import Definition, defined_by, selection
from minidgl.ops.operands import Edges, as_float, check_operand, check_tensor, topology_of
from minidgl.runtime import private
from minidgl.structure import numpy_view
from minidgl.structure.ids import as_ids, as_kinds
from minidgl.structure.traced_topology import run_of_each
from minidgl.typing import Ids

T = TypeVar("T")
RUN = 16  # rows summed before their product. Longer sums lose more if the product cancels.


def segment_mm(a: Tensor, b: Tensor, seglen_a: Ids) -> Tensor:
    """Multiply the first `seglen_a[0]` rows of `a` by `b[0]`, the next `seglen_a[1]` by `b[1]`, ...

    `(rows, in)` and `(kinds, in, out)` give `(rows, out)`. With heads, `(rows, heads, in)` and
    `(kinds, heads, in, out)` give `(rows, heads, out)`.

    >>> import torch
    >>> segment_mm(torch.ones(3, 1), torch.tensor([[[2.0]], [[5.0]]]), torch.tensor([2, 1]))
    tensor([[2.],
            [2.],
            [5.]])
    """
    _check_factors(a, b, "a", "b")
    if private.tracing():
        seglen_a = torch.as_tensor(seglen_a, device=a.device)
        return _each_row(a, b, run_of_each(seglen_a, a.shape[0]))
    lengths = numpy_view.array(as_ids(seglen_a, "seglen_a")).tolist()
    if len(lengths) != len(b) or sum(lengths) != len(a) or min(lengths, default=0) < 0:
        raise DGLError(
            f"seglen_a must hold a length for each of the {len(b)} matrices of b, and they must "
            f"add up to the {len(a)} rows of a, but it is {seglen_a}."
        )
    return by_segments(a, b, lengths)


def gather_mm(a: Tensor, b: Tensor, *, idx_b: Tensor) -> Tensor:
    """`a[i] @ b[idx_b[i]]` for each row `i`. Shapes are as for `segment_mm`.

    >>> import torch
    >>> gather_mm(torch.ones(2, 1), torch.tensor([[[2.0]], [[5.0]]]), idx_b=torch.tensor([1, 0]))
    tensor([[5.],
            [2.]])
    """
    _check_factors(a, b, "a", "b")
    kinds = idx_b if private.tracing() else as_kinds(idx_b, "idx_b", len(a), a.device)
    return by_kinds(a, b, kinds, "idx_b")


def _definition(
    g: Edges, x: Tensor, weight: Tensor, kinds: "Tensor | Pairs", scale: Tensor | None, reduce: str
) -> Definition:
    if isinstance(kinds, Pairs):
        kinds = torch.repeat_interleave(kinds.into.dst.new_tensor(kinds.lengths))[kinds.into.dst]
    fields = [("u", "x", x), ("e", "kind", torch.as_tensor(kinds, device=x.device).flatten())]
    on = selection(g, fields + ([] if scale is None else [("e", "w", scale)]))

    def by_kind(edges: EdgeBatch) -> Fields:
        rows = edges.src["x"] * (1 if scale is None else aligned(edges.data["w"], x.dim()))
        return {"m": gather_mm(rows, weight, idx_b=edges.data["kind"])}

    return Definition("ops.typed_spmm", on, by_kind, Reduce(reduce, "m", "out"))


@defined_by(_definition)
def typed_spmm(
    g: Edges,
    x: Tensor,
    weight: Tensor,
    kinds: "Tensor | Pairs",
    edge_weight: Tensor | None = None,
    reduce_op: str = "sum",
) -> Tensor:
    """The `sum` or `mean` of `edge_weight[e] * x[u] @ weight[kinds[e]]` over the edges `e = u → v`.

    `x` has a row per source, and with `weight` is shaped as for `segment_mm`. `edge_weight` has
    one number per edge, or broadcasts against a row of `x`. Returns a row per destination.
    What `typed_pairs` made of `kinds` may stand in for it, and spares a look at its values.

    >>> import minidgl, torch
    >>> g, weight = minidgl.graph(([0, 1], [1, 1])), torch.tensor([[[2.0]], [[5.0]]])
    >>> typed_spmm(g, torch.tensor([[1.0], [10.0]]), weight, torch.tensor([0, 1]))
    tensor([[ 0.],
            [52.]])
    """
    check_option("reduce_op", reduce_op, ("sum", "mean"))
    topology, operands = topology_of(g), [x]
    check_operand(topology, x, "u", "x")
    _check_factors(x, weight, "x", "weight")
    if edge_weight is not None:
        check_operand(topology, edge_weight, "e", "edge_weight")
        operands.append(edge_weight)
    message = ("copy", "u") if edge_weight is None else ("mul", "ue")
    if private.tracing() and isinstance(kinds, Tensor):
        rows = _each_row(send(topology, *message, operands), weight, kinds.reshape(-1))
        return send(topology, "copy", "e", [rows], reduce_op)
    pairs = kinds if isinstance(kinds, Pairs) else typed_pairs(topology, kinds, len(weight))
    sums = send(pairs.into, *message, operands, "sum")
    if sums.shape[1:] != x.shape[1:]:
        raise DGLError(
            f"edge_weight has shape {tuple(operands[1].shape)}, which is wider than the rows of "
            f"x, {tuple(x.shape[1:])}. Give it one number per edge."
        )
    out = send(pairs.onto, "copy", "u", [by_segments(sums, weight, pairs.lengths)], "sum")
    if reduce_op == "mean":
        degrees = traced.degrees(topology, "v").clamp(min=1)
        out = (out / degrees.view(-1, *[1] * (out.dim() - 1))).to(as_float(out.dtype))
    return out


class Pairs(NamedTuple):
    """The edges grouped by kind and destination. Every op takes `into` and `onto` for a graph."""

    into: Topology
    """The same edges, each from its source to its pair. Pairs are sorted by kind."""
    onto: Topology
    """An edge from each pair to its destination."""
    lengths: list[int]
    """How many pairs each kind has."""


def typed_pairs(g: Edges, kinds: Tensor, num_kinds: int, name: str = "kinds") -> Pairs:
    """The (kind, destination) pairs that occur; one with many edges is listed several times.

    `kinds` is `(num_edges,)`, and errors call it `name`. The graph keeps the result, for as long
    as it is given equal kinds.
    """
    if private.compiling():  # the pairs depend on values
        return torch.compiler.disable(typed_pairs)(g, kinds, num_kinds, name)
    topology = topology_of(g)
    kinds = as_kinds(kinds, name, topology.num_edges, topology.device)
    return remembered(topology, kinds, grouped, num_kinds, RUN, name)


def pairs_of(topology: Topology, kinds: Tensor, num_kinds: int, run: int = RUN) -> Pairs:
    """`typed_pairs`, with at most `run` edges in a pair."""
    return remembered(topology, kinds, grouped, num_kinds, run, "kinds")


def remembered(topology: Topology, kinds: Tensor, make: Callable[..., T], *args: object) -> T:
    """`make(topology, kinds, *args)`, which the topology keeps for the last three `kinds`.

    They are compared by value, so no change is missed. That waits for a device.
    """

    def find() -> T:
        recent = topology.cached("v", numpy_view.new_cache, make, *args).setdefault("recent", [])
        entry = next((entry for entry in recent[:] if torch.equal(entry[0], kinds)), None)
        if entry is None:
            with torch.inference_mode(False), private.outside_func_transforms():
                copy = torch.func.debug_unwrap(kinds).clone()
                entry = copy, make(topology, copy, *args)
        recent[:] = [entry, *(other for other in recent if other is not entry)][:3]
        return entry[1]

    return private.unseen(find)()


def grouped(
    topology: Topology, kinds: Tensor, num_kinds: int, run: int, name: str = "kinds"
) -> Pairs:
    """`pairs_of`, computed afresh."""
    if local := getattr(topology, "local", None):  # a part's sources come from other ranks
        pairs = grouped(local, kinds, num_kinds, run, name)
        return pairs._replace(into=topology.with_edges(pairs.into))  # type: ignore[attr-defined]
    check_range(kinds, name, num_kinds)
    by_node = topology.compressed("v").eids  # two stable sorts: by destination, and then by kind
    keys = kinds.index_select(0, by_node).int()
    starts, order, _ = Topology.shared(by_node, keys, len(keys), num_kinds).compressed("v")
    nodes = topology.dst.index_select(0, order)
    first = torch.ones(len(order) + 1, dtype=torch.bool, device=order.device)
    first[1:-1] = nodes[1:] != nodes[:-1]
    first[starts] = True
    bounds = first.nonzero().flatten()
    if len(order) and (runs := bounds.diff()).max() > run:
        begun = torch.repeat_interleave(bounds[:-1], runs, output_size=len(order))
        first[:-1] = (torch.arange(len(order), device=order.device) - begun) % run == 0
        bounds = first.nonzero().flatten()
    number = first.cumsum(0, dtype=torch.int32) - 1
    pair = torch.empty_like(order).scatter_(0, order.long(), number[:-1])
    count, csc = len(bounds) - 1, (bounds.int(), topology.src.index_select(0, order), order)
    ids = torch.arange(count, dtype=torch.int32, device=order.device)
    into = Topology.shared(topology.src, pair, topology.num_src, count, csc)
    onto = Topology.shared(ids, nodes.index_select(0, bounds[:-1]), count, topology.num_dst)
    return Pairs(into, onto, number.index_select(0, starts).diff().tolist())


class Segments(NamedTuple):
    """Rows grouped by kind."""

    lengths: list[int]
    order: Tensor | None = None  # what sorts the rows, unless they are sorted


def segments_of(kinds: Tensor, num_kinds: int, name: str) -> Segments:
    """The rows of each kind. One copy to the host brings the counts, the range and the order."""
    bins = kinds.long().clamp(-1, num_kinds) + 1  # the first and the last are out of range
    counts = bins.new_zeros(num_kinds + 2).scatter_add(0, bins, bins.new_ones(1).expand_as(bins))
    falls = (kinds[1:] < kinds[:-1]).any()[None]
    below, *lengths, above, unsorted = numpy_view.array(torch.cat([counts, falls])).tolist()
    if below or above:
        check_range(kinds, name, num_kinds)
    return Segments(lengths, kinds.argsort(stable=True) if unsorted else None)


def by_kinds(a: Tensor, b: Tensor, kinds: Tensor | Segments, name: str = "kinds") -> Tensor:
    """`gather_mm`, with no check on the shapes."""
    if isinstance(kinds, Tensor) and private.tracing():
        return _each_row(a, b, kinds)
    lengths, order = segments_of(kinds, len(b), name) if isinstance(kinds, Tensor) else kinds
    if order is None:
        return by_segments(a, b, lengths)
    out = by_segments(a.index_select(0, order), b, lengths)
    return out.index_copy(0, order, out)


def by_segments(a: Tensor, b: Tensor, lengths: list[int]) -> Tensor:
    """`segment_mm`, unchecked."""
    dtype = private.autocast(torch.promote_types(a.dtype, b.dtype), a.device)
    pieces = a.to(dtype).movedim(0, -2).split_with_sizes(lengths, -2)  # any heads go in front
    return torch.cat([(x @ w).movedim(-2, 0) for x, w in zip(pieces, b.to(dtype))])


def _each_row(a: Tensor, b: Tensor, kinds: Tensor) -> Tensor:
    """For torch to trace. Its compiler fuses this, so that the weights are not copied there."""
    return (a.unsqueeze(-1) * b.index_select(0, kinds)).sum(-2)


def _check_factors(a: Any, b: Any, a_name: str, b_name: str) -> None:
    check_tensor(b, b_name, None)
    check_tensor(a, a_name, b.device, b_name)
    if a.dim() not in (2, 3) or b.shape[1:-1] != a.shape[1:] or b.shape[0] == 0:
        raise DGLError(
            f"{a_name} and {b_name} must have shapes (rows, in) and (kinds, in, out), or (rows, "
            f"heads, in) and (kinds, heads, in, out), with at least one kind, but have "
            f"{tuple(a.shape)} and {tuple(b.shape)}."
        )


def check_range(kinds: Tensor, name: str, count: int) -> None:
    """Raise unless `kinds` runs from 0 to `count - 1`. It waits for a device, once."""
    if not private.tracing() and len(kinds):
        for kind in numpy_view.array(torch.stack(kinds.aminmax())).tolist():
            if not 0 <= kind < count:
                raise DGLError(f"{name} holds {kind}, but the {count} kinds are 0 to {count - 1}.")
