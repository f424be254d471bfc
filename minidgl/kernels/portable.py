"""The back end made of torch's own primitives: any device, and nothing to compile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.kernels.formula import OPERATORS, Formula, Plan, Shape, evaluate
from minidgl.runtime import private

if TYPE_CHECKING:
    from minidgl.structure.topology import Topology

Placed = tuple[Tensor, str]  # a tensor, and where its rows live

PIECE = 2**20  # numbers that a dot product puts on edges at once; on a GPU, 64 times as many
RUN = 128  # messages added one after another; longer runs would lose precision


def working_dtype(plan: Plan, dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """What a kernel computes in: never half precision, and integers without rounding."""
    floats = [dtype for dtype in dtypes if dtype.is_floating_point]
    if not floats:
        return torch.float64 if plan.dtype.is_floating_point else torch.int64
    return torch.float64 if torch.float64 in (plan.dtype, *floats) else torch.float32


def run(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool, reuse: bool
) -> list[Tensor]:
    """See `kernels.run`."""
    edges = _Edges(plan, topology, operands)
    if plan.to == "e":
        return [_map(plan, edges)]
    if plan.reduce in ("max", "min"):
        return _extreme(plan, edges, track)
    out = _sum_to(_sum(plan, edges), plan)
    if plan.reduce == "mean":
        out = out / _aligned(topology.degrees(plan.to).clamp(min=1), out.dim())
    return [_result(out, plan, operands)]


class _Edges:
    """Evaluates formulas on a range of edges. Values stay on nodes until two places meet."""

    def __init__(self, plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> None:
        self.topology, self.operands, self.places = topology, operands, plan.places
        self.dtype = working_dtype(plan, [x.dtype for x in operands])
        self.rank = len(plan.shape) + 1
        self.part: slice | None = None

    def evaluate(self, formula: Formula) -> Placed:
        return evaluate(formula, self._leaf, self._apply)

    def gather(self, x: Tensor, place: str) -> Tensor:
        """`x` with a row for each edge, or its one row if it is global."""
        return x if place in "eg" else x.index_select(0, self._cut(self.topology.ends(place)))

    def ids(self) -> Tensor:
        ids = torch.arange(self.topology.num_edges, dtype=torch.int32, device=self.topology.device)
        return _aligned(self._cut(ids), self.rank)

    def _cut(self, x: Tensor) -> Tensor:
        return x if self.part is None else x[self.part]

    def _operand(self, i: int) -> Placed:
        x, place = _aligned(self.operands[i], self.rank), self.places[i]
        return self._cut(x) if place == "e" else x, place

    def _leaf(self, leaf: Any) -> Placed:
        if isinstance(leaf, int):
            x, place = self._operand(leaf)
            return x if x.dtype is self.dtype else x.to(self.dtype), place
        if leaf[0] == "const":
            return torch.full(
                (1,) * self.rank, leaf[1], dtype=self.dtype, device=self.topology.device
            ), "g"
        return self.gather(*self._operand(leaf[1])) == self.ids(), "e"

    def _apply(self, name: str, *values: Placed) -> Placed:
        places = {place for _, place in values if place != "g"} or {"g"}
        if len(places) == 1:
            return OPERATORS[name].forward(*[x for x, _ in values]), places.pop()
        return OPERATORS[name].forward(*[self.gather(*value) for value in values]), "e"


def _map(plan: Plan, edges: _Edges) -> Tensor:
    """gSDDMM. A wide value that is summed to a narrow one is made a piece at a time."""
    count, width = edges.topology.num_edges, prod(plan.shape)
    step = (
        count
        if prod(plan.out_shape) == width
        else max(1, PIECE * (1 if edges.topology.src.is_cpu else 64) // width)
    )
    pieces = []
    for start in range(0, count, step):
        edges.part = slice(start, start + step) if step < count else None
        values = edges.gather(*edges.evaluate(plan.formula))
        pieces.append(_sum_to(_expanded(values, min(step, count - start), plan.shape), plan))
    return _result(pieces[0] if len(pieces) == 1 else torch.cat(pieces), plan, edges.operands)


def _sum(plan: Plan, edges: _Edges) -> Tensor:
    """gSpMM with a sum. Rows of the far end, weighted or not, are read in place."""
    topology, formula, weights = edges.topology, plan.formula, None
    far = "u" if plan.to == "v" else "v"
    _, indices, eids = topology.compressed(plan.to)
    if isinstance(formula, tuple) and formula[0] == "mul" and edges.dtype is not torch.int64:
        factors = [edges.evaluate(factor) for factor in formula[1:]]
        (w, w_place), (x, place) = sorted(
            factors, key=lambda f: (prod(f[0].shape[1:]), f[1] == far)
        )
        if prod(w.shape[1:]) == 1 and place == far and w_place not in (far, "g"):
            weights = edges.gather(w, w_place).reshape(-1).index_select(0, eids)
        else:
            x, place = edges._apply("mul", *factors)
    else:
        x, place = edges.evaluate(formula)
    if place != far:
        x, indices = _expanded(edges.gather(x, place), topology.num_edges, x.shape[1:]), eids
    out = x if x.dim() == 2 else x.reshape(x.shape[0], -1)
    for offsets in topology.cached(plan.to, runs):
        out, indices, weights = _bag_sum(out, indices, offsets, weights), None, None  # type: ignore[assignment]
    out = out if x.dim() == 2 else out.view(out.shape[0], *x.shape[1:])
    return _expanded(out, out.shape[0], plan.shape)


def _bag_sum(x: Tensor, rows: Tensor | None, offsets: Tensor, weights: Tensor | None) -> Tensor:
    """Row `i` of the result sums `x[rows[offsets[i]:offsets[i + 1]]]`: a CSR product."""
    if rows is None:
        rows = torch.arange(x.shape[0], dtype=torch.int32, device=x.device)
    if x.dtype is torch.int64:
        totals = torch.cat([x.new_zeros(1, x.shape[1]), x.index_select(0, rows).cumsum(0)])
        return totals.index_select(0, offsets).diff(dim=0)
    x = x.detach() if x.requires_grad else x  # or torch would prepare a backward pass
    return torch.embedding_bag(x.contiguous(), rows, offsets, False, 0, False, weights, True)[0]


def runs(topology: Topology, end: str) -> list[Tensor]:
    """Offsets for summing in rounds: runs of at most `RUN` edges, then runs of their sums."""
    offsets, rounds = topology.compressed(end).indptr, []
    while (lengths := offsets.diff()).max() > RUN:
        counts = (lengths + RUN - 1) // RUN
        firsts = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=torch.int32)])
        node = torch.repeat_interleave(counts)
        nth = torch.arange(len(node), dtype=torch.int32, device=node.device) - firsts[node]
        rounds.append(torch.cat([offsets[node] + RUN * nth, offsets[-1:]]))
        offsets = firsts
    return [*rounds, offsets]


def _extreme(plan: Plan, edges: _Edges, track: bool) -> list[Tensor]:
    """gSpMM with `max` or `min`. NaN wins, and of equal messages the first."""
    topology, count = edges.topology, edges.topology.num_edges
    messages = _expanded(edges.gather(*edges.evaluate(plan.formula)), count, plan.shape)
    index = _aligned(topology.ends(plan.to).long(), edges.rank).expand_as(messages)
    out = messages.new_zeros((topology.count(plan.to), *plan.shape))
    out.scatter_reduce_(0, index, messages, "a" + plan.reduce, include_self=False)
    if not track:
        return [out.to(plan.dtype)]
    best = (messages == edges.gather(out, plan.to)) | messages.isnan()
    winners = torch.full_like(out, -1, dtype=torch.int32)
    winners.scatter_reduce_(
        0, index, torch.where(best, edges.ids(), count), "amin", include_self=False
    )
    return [out.to(plan.dtype), winners]


def _aligned(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of size 1 added after the rows, so that features align from the right."""
    return x if x.dim() == rank else x.reshape(x.shape[0], *(1,) * (rank - x.dim()), *x.shape[1:])


def _expanded(x: Tensor, rows: int, shape: Shape) -> Tensor:
    return x if x.shape == (rows, *shape) else x.expand(rows, *shape)


@cache
def _summed_axes(shape: Shape, out_shape: Shape) -> list[int]:
    padded = (1,) * (len(shape) - len(out_shape)) + out_shape
    return [axis + 1 for axis, (size, kept) in enumerate(zip(shape, padded)) if size != kept]


def _sum_to(x: Tensor, plan: Plan) -> Tensor:
    if plan.shape == plan.out_shape:
        return x
    axes = _summed_axes(plan.shape, plan.out_shape)
    x = x.sum(axes, keepdim=True) if axes else x
    return x if len(plan.shape) == len(plan.out_shape) else x.reshape(x.shape[0], *plan.out_shape)


def _result(x: Tensor, plan: Plan, operands: Sequence[Tensor]) -> Tensor:
    """`x` in the plan's dtype, and no view: autograd forbids changing one in place."""
    shared = private.is_view(x) or any(x is operand for operand in operands)
    if x.dtype is plan.dtype and not shared:
        return x
    return x.to(plan.dtype, copy=True, memory_format=torch.contiguous_format)


def count(keys: Tensor, rows: int) -> Tensor:
    """See `kernels.count`."""
    return torch.bincount(keys, minlength=rows)


def sort_edges(keys: Tensor, values: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `kernels.sort_edges`."""
    keys, eids = keys.sort(stable=True)
    starts = torch.arange(rows + 1, dtype=torch.int32, device=keys.device)
    return (
        torch.searchsorted(keys, starts, out_int32=True),
        values.index_select(0, eids),
        eids.int(),
    )
