"""The back end made of torch's own primitives: any device, and nothing to compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import reference
from minidgl.core.formula import OPERATORS, SOFTMAX, Formula, Plan, Shape, evaluate
from minidgl.core.reference import aligned, sum_to, working_dtype
from minidgl.core.topology import Topology
from minidgl.runtime import private

Placed = tuple[Tensor, str]  # a tensor, and where its rows live

PIECE = 2**20  # numbers that a dot product puts on edges at once; on a GPU, 64 times as many
RUN = 128  # messages added one after another; longer runs would lose precision


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`."""
    if plan.reduce in SOFTMAX:
        return softmax(run, plan, topology, operands)
    if plan.reduce in ("max", "min"):
        return reference.run(plan, topology, operands, track)
    if plan.to == "e":
        return [_map(plan, _Edges(plan, topology, operands))]
    x, place, weights = operands[0], plan.places[0], None
    if plan.formula != 0 or x.dtype is not working_dtype(plan, [x.dtype]) or place in plan.to + "g":
        x, place, weights = _factors(plan, _Edges(plan, topology, operands))
    (_, indices, eids), out = topology.compressed(plan.to), x.reshape(x.shape[0], -1)
    rows: Tensor | None = eids if place == "e" else indices
    for offsets in topology.cached(plan.to, runs):
        out, rows, weights = _bag_sum(out, rows, offsets, weights), None, None
    if x.dim() != 2 or x.shape[1:] != plan.shape:
        out = aligned(out.view(out.shape[0], *x.shape[1:]), len(plan.shape) + 1)
    out = sum_to(_expanded(out, out.shape[0], plan.shape), plan)
    if plan.reduce == "mean":
        out = out / aligned(topology.degrees(plan.to).clamp(min=1), out.dim())
    return [_result(out, plan, operands)]


def softmax(
    kernel: Callable,
    plan: Plan,
    topology: Topology,
    operands: Sequence[Tensor],
    track: bool = False,
) -> list[Tensor]:
    """Softmax over the edges of each node. With the maximum subtracted, `exp` cannot overflow."""
    end, exact = SOFTMAX[plan.reduce], torch.promote_types(plan.dtype, torch.float32)
    [scores], shapes = operands, (plan.shape, plan.shape)
    [peak] = kernel(Plan(0, "e", end, "max", *shapes, exact), topology, [scores.detach()], False)
    less = Plan(("sub", 0, 1), "e" + end, "e", "sum", *shapes, exact)
    weights = kernel(less, topology, [scores, peak], False)[0].exp_()
    [total] = kernel(Plan(0, "e", end, "sum", *shapes, exact), topology, [weights], False)
    divide = Plan(("div", 0, 1), "e" + end, "e", "sum", *shapes, plan.dtype)
    return kernel(divide, topology, [weights, total], False)


class _Edges:
    """Evaluates formulas on a range of edges. Values stay on nodes until two places meet."""

    def __init__(self, plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> None:
        self.topology, self.operands, self.places = topology, operands, plan.places
        self.dtype = working_dtype(plan, [x.dtype for x in operands], topology.device.type)
        self.rank = len(plan.shape) + 1
        self.part: slice | None = None

    def evaluate(self, formula: Formula) -> Placed:
        return evaluate(formula, self._leaf, self._apply)

    def gather(self, x: Tensor, place: str) -> Tensor:
        """`x` with a row for each edge, or its one row if it is global."""
        return x if place in "eg" else x.index_select(0, self._cut(self.topology.ends(place)))

    def ids(self) -> Tensor:
        ids = torch.arange(self.topology.num_edges, dtype=torch.int32, device=self.topology.device)
        return aligned(self._cut(ids), self.rank)

    def _cut(self, x: Tensor) -> Tensor:
        return x if self.part is None else x[self.part]

    def _operand(self, i: int) -> Placed:
        x, place = aligned(self.operands[i], self.rank), self.places[i]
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
        pieces.append(sum_to(_expanded(values, min(step, count - start), plan.shape), plan))
    return _result(pieces[0] if len(pieces) == 1 else torch.cat(pieces), plan, edges.operands)


def _factors(plan: Plan, edges: _Edges) -> tuple[Tensor, str, Tensor | None]:
    """The messages as rows of the far end or of the edges, and perhaps a weight for each slot."""
    topology, formula, far = edges.topology, plan.formula, "u" if plan.to == "v" else "v"
    if isinstance(formula, tuple) and formula[0] == "mul" and edges.dtype is not torch.int64:
        factors = [edges.evaluate(factor) for factor in formula[1:]]
        (w, w_place), (x, place) = sorted(
            factors, key=lambda f: (prod(f[0].shape[1:]), f[1] == far)
        )
        if prod(w.shape[1:]) == 1 and place == far and w_place not in (far, "g"):
            eids = topology.compressed(plan.to).eids
            return x, far, edges.gather(w, w_place).reshape(-1).index_select(0, eids)
        x, place = edges._apply("mul", *factors)
    else:
        x, place = edges.evaluate(formula)
    if place == far:
        return x, far, None
    return _expanded(edges.gather(x, place), topology.num_edges, x.shape[1:]), "e", None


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


def check_shapes(plan: Plan, shapes: Sequence[Shape]) -> None:
    """Raise unless rows of these shapes still suit `plan`. Compiled code would read past them."""
    for shape in shapes:
        fits = all(n in (1, size) for n, size in zip(shape[::-1], plan.shape[::-1]))
        if not fits or len(shape) > len(plan.shape):
            raise DGLError(
                f"A tensor now has rows of shape {tuple(shape)}, where the call had {plan.shape}. "
                "Do not resize a field, or replace its .data, before backward()."
            )


def _expanded(x: Tensor, rows: int, shape: Shape) -> Tensor:
    return x if x.shape == (rows, *shape) else x.expand(rows, *shape)


def _result(x: Tensor, plan: Plan, operands: Sequence[Tensor]) -> Tensor:
    """`x` in the plan's dtype, and no view: autograd forbids changing one in place."""
    shared = private.is_view(x) or any(x is operand for operand in operands)
    if x.dtype is plan.dtype and not shared:
        return x
    return x.to(plan.dtype, copy=True, memory_format=torch.contiguous_format)
