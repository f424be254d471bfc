"""Run row-wise torch code on a few thousand edges at a time, and reduce each tile at once.

Nothing that is made on a tile outlives it, so it stays in the cache, and memory does not grow with
the edges. The backward pass computes each tile again. It is itself a pass in tiles, of the
program's derivative, and so has a derivative in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.kernels.formula import Plan
from minidgl.lowering.terms import Later, Rows, Term, exact
from minidgl.ops.autograd import run
from minidgl.ops.spmm import send
from minidgl.ops.typed import Pairs
from minidgl.runtime.memory import empty
from minidgl.runtime.private_lowering import top_hooks
from minidgl.structure.topology import Topology

# All count numbers on the CPU. Other devices need far more to keep them busy.
LARGE = 2**21  # in a tensor on the edges, from which tiles are quicker than storing it
TILE = 2**18  # in the widest tensor of a tile
DEVICE = 64
FEWEST = 256  # edges in a tile, below which matrix products are slow
DENSE = 192  # multiplications for each number that tiles save, from which doing them twice loses
HUGE = 2**29  # numbers that must not be stored, even if it were quicker
RUN = 128  # rows that are added to one row in turn; more would lose precision


def is_large(topology: Topology, width: int) -> bool:
    return topology.num_edges * width >= LARGE * (1 if topology.is_cpu else DEVICE)


class Request:
    """A pass that is wanted, and in the end its result."""

    def __init__(self, term: Term, plan: Plan, pairs: Pairs | None) -> None:
        self.term, self.plan, self.pairs = term, plan, pairs
        self.precise = plan.dtype is torch.float64 and term.dtype is torch.float32
        self.result: Tensor | None = None


# Where a tensor's rows are, for a tile


class Place(NamedTuple):
    """Each tile's rows of a tensor: a range, or ids, or None for all."""

    rows: Sequence[Tensor | slice | None]
    count: int = 0
    shared: bool = False  # several edges may have one row

    def read(self, tile: int, x: Tensor) -> Tensor:
        rows = self.rows[tile]
        return x if rows is None else x[rows] if type(rows) is slice else x.index_select(0, rows)  # type: ignore[arg-type]

    def write(self, tile: int, total: Tensor | None, x: Tensor) -> Tensor:
        rows = self.rows[tile]
        if rows is None:
            return x.to(exact(x.dtype), copy=True) if total is None else total.add_(x)
        if total is None:
            dtype = exact(x.dtype) if self.shared else x.dtype
            total = empty((self.count, *x.shape[1:]), dtype, x.device)
            total = total.zero_() if self.shared else total
        if type(rows) is slice:
            total[rows] = x
        elif self.shared:
            total.index_add_(0, rows, x.to(total.dtype))  # type: ignore[arg-type]
        else:
            total.index_copy_(0, rows, x)  # type: ignore[arg-type]
        return total


class Tiling(NamedTuple):
    """The edges in order of destination, cut into tiles.

    A tile has a *segment* for each node that it reaches, so a node that is cut in two has two.
    """

    tiles: list[Topology]  # from each edge to its segment
    order: Tensor
    edges: Place
    segments: Place
    onto: Topology  # from each segment to its node

    def by(self, ids: Tensor, count: int) -> Place:
        """The place of a tensor of `count` rows, of which each edge reads the row `ids[edge]`."""
        size = self.tiles[0].num_edges
        return Place(ids.index_select(0, self.order).long().split(size), count, shared=True)


def _tiling(topology: Topology, end: str, size: int) -> Tiling:
    indptr, _, order = topology.compressed(end)
    count, order = topology.num_edges, order.long()
    starts = torch.arange(0, count, size, device=order.device)
    ends = [order[starts], order[(starts + size).clamp(max=count) - 1]]
    tiles, segments, nodes, at = [], [], [], 0
    nobody = topology.src.new_zeros(size)
    for start, first, last in zip(starts.tolist(), *[topology.dst[x].tolist() for x in ends]):
        rows = min(size, count - start)
        offsets = (indptr[first : last + 2] - start).clamp(0, rows)
        tiles.append(Topology.from_csc(offsets, nobody[:rows], 1))
        segments.append(slice(at, at := at + last + 1 - first))
        nodes.append(torch.arange(first, last + 1, dtype=torch.int32, device=order.device))
    ids = torch.arange(at, dtype=torch.int32, device=order.device)
    onto = Topology.shared(ids, torch.cat(nodes), at, topology.num_dst)
    return Tiling(tiles, order, Place(order.split(size), count), Place(segments, at), onto)


def _slots(topology: Topology, end: str) -> tuple[Tensor, Topology | None]:
    """Each edge's row at that end. A hub has several, and then an edge leads from it to each."""
    ids, shares = topology.ends(end), (topology.degrees(end) + RUN - 1) // RUN
    if shares.max() <= 2:
        return ids, None
    nodes = torch.repeat_interleave(shares).int()
    turn = torch.arange(len(ids), device=ids.device) % shares.index_select(0, ids)
    slots = (shares.cumsum(0) - shares).index_select(0, ids) + turn
    return slots.int(), Topology.shared(nodes, nodes, len(shares), len(shares))


def _ends(topology: Topology, _: str, end: str, size: int) -> Place:
    (slots, spread), tiling = topology.cached(end, _slots), topology.cached("v", _tiling, size)
    return tiling.by(slots, spread.num_edges if spread else topology.count(end))


# The program


class Program:
    """The steps that some requests need, on numbered values: the inputs, and each step's result."""

    def __init__(
        self, topology: Topology, requests: list[Request], stored: dict[Term, Term]
    ) -> None:
        self.topology, self.requests, self.stored = topology, requests, stored
        self.inputs: dict[Any, int] = {}  # `Rows`, or whole tensors; numbered down from -1
        self.steps: list[tuple[Any, list[int]]] = []
        self.laters: list[Later] = []
        self.width, self._numbers = 1, dict[Term, int]()
        self.outputs = [self._output(request) for request in requests]

    def _output(self, request: Request) -> int:
        term, plan = request.term, request.plan
        if plan.to != "e":  # until the segments are joined
            dtype = exact(plan.dtype) if plan.dtype.is_floating_point else plan.dtype
            reduce = "sum" if plan.reduce == "mean" else plan.reduce
            plan = plan._replace(reduce=reduce, dtype=dtype)
        elif (plan.out_shape, plan.dtype) == (term.shape, term.dtype):
            return self._number(term)
        if term.step is None and term.rows is None:
            return self._pass(term, plan)
        return self._step(plan._replace(formula=0, places="e"), [self._number(term)])

    def _number(self, term: Term) -> int:
        term = self.stored.get(term, term)
        if term not in self._numbers:
            rows, self.width = term.rows, max(self.width, prod(term.shape))
            later = rows if isinstance(rows, Later) and rows.pending and not rows.whole else None
            if step := later.step if later and not later.lookup else term.step:
                inputs = [
                    self._number(x) if type(x) is Term else self._input(x) for x in step.inputs
                ]
                number = self._step(step.call, inputs)
            elif rows:
                number = self._input(rows)
            else:
                shape = term.shape
                number = self._pass(
                    term, Plan(term.formula, "", "e", "sum", shape, shape, term.dtype)
                )
            self._numbers[term] = number
            self.laters += [later] if later else []
        return self._numbers[term]

    def _pass(self, term: Term, plan: Plan) -> int:
        places = "".join("g" if x.place == "g" else "e" for x in term.operands)
        inputs = [self._number(Term.of(x)) for x in term.operands]
        return self._step(plan._replace(places=places), inputs)

    def _step(self, call: Any, inputs: list[int]) -> int:
        self.steps.append((call, inputs))
        return len(self.steps) - 1

    def _input(self, x: Any) -> int:
        return self.inputs.setdefault(x, -1 - len(self.inputs))

    def objection(self) -> str | None:
        """Why storing each step would be quicker, if it would."""
        results = [x.term for x in self.requests if x.plan.to == "e"]
        calls = [x for x in self.laters if not x.is_view]
        terms = {t for x in calls for t in (Term.of(x), *x.step.terms)} - set(results)
        on_edges = [t for t in terms if t.rows and t.rows.place == "e" and not t.pending]
        views = [t for t in terms if isinstance(t.rows, Later) and t.rows.is_view]
        saved = sum(prod(t.shape) for t in terms - {*on_edges, *views})
        if not saved:
            return "it is the result"
        again = sum(x.cost for x in calls) * any(x.requires_grad for x in calls)
        if again > DENSE * saved and saved * self.topology.num_edges < HUGE:
            return "its products are too wide to compute twice"
        return None

    def run(self) -> int:
        """Give each request its result, and return the number of tiles."""
        topology, pairs = self.topology, self.requests[0].pairs
        numbers = TILE * (1 if topology.is_cpu else DEVICE)
        size = max(FEWEST, 1 << max(numbers // self.width, 1).bit_length() - 1)
        tiling = (pairs.into if pairs else topology).cached("v", _tiling, size)
        learns = [x.term.requires_grad and torch.is_grad_enabled() for x in self.requests]
        places, tensors = zip(*[self._placed(x, tiling, size, any(learns)) for x in self.inputs])
        outs = [tiling.edges if x.plan.to == "e" else tiling.segments for x in self.requests]
        device = topology.device.type
        cast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        program = partial(_evaluate, self.steps, self.outputs, device, cast)
        results = _Tiles.apply(program, tiling.tiles, places, outs, *tensors)
        for request, out, tracked in zip(self.requests, results, learns):
            plan, out = request.plan, out if tracked else out.detach()
            if plan.to != "e":
                reduce = "sum" if plan.reduce == "mean" else plan.reduce
                out = send(tiling.onto, "copy", "u", [out], reduce)
            if plan.reduce == "mean":
                out = out / topology.degrees("v").clamp(min=1).view(-1, *[1] * (out.dim() - 1))
            request.result = out.to(plan.dtype)
        return len(tiling.tiles)

    def _placed(
        self, x: Rows | Tensor, tiling: Tiling, size: int, copy: bool
    ) -> tuple[Place, Tensor]:
        """An input. If the backward pass will read it, it is ours alone."""
        everywhere = Place([None] * len(tiling.tiles))
        if isinstance(x, Tensor):
            return everywhere, x.clone() if copy else x
        if isinstance(x, Later) and x.pending and x.lookup:
            table, kinds = x.lookup
            return tiling.by(kinds, len(table)), table.clone() if copy else table
        tensor = (x.own if copy else x).full
        if x.place in "eg":
            return tiling.edges if x.place == "e" else everywhere, tensor
        slots, spread = self.topology.cached(x.place, _slots)
        tensor = send(spread, "copy", "u", [tensor]) if spread else tensor
        if self.requests[0].pairs:
            return tiling.by(slots, len(tensor)), tensor
        return self.topology.cached("v", _ends, x.place, size), tensor


def _evaluate(
    steps: list[tuple[Any, list[int]]],
    outputs: list[int],
    device: str,
    cast: torch.dtype | None,
    tile: Topology,
    *inputs: Tensor,
) -> list[Tensor]:
    values: list[Any] = [None] * len(steps) + list(inputs[::-1])
    plain = cast is None and not torch.is_autocast_enabled(device)
    with nullcontext() if plain else torch.autocast(device, cast, cast is not None, False):
        for i, (call, numbers) in enumerate(steps):
            arguments = [values[n] for n in numbers]
            values[i] = run(call, tile, arguments) if type(call) is Plan else call(*arguments)
    return [values[n] for n in outputs]


def _derivative(
    program: Callable[..., Any],
    wanted: Sequence[bool],
    given: list[int],
    tile: Topology,
    *tensors: Tensor,
) -> list[Tensor | None]:
    """The program that takes the inputs of `program`, and the gradients of its outputs `given`."""
    again = torch.is_grad_enabled()  # this is being differentiated in turn
    inputs = [
        x.detach().requires_grad_() if wants and not x.requires_grad else x
        for x, wants in zip(tensors, wanted)
    ]
    # What a tile saves must not reach the hooks of a checkpoint.
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
    with torch.enable_grad(), hooks if top_hooks(True) else nullcontext():
        outs = program(tile, *inputs)
        pairs = [
            (outs[i], x) for i, x in zip(given, tensors[len(wanted) :]) if outs[i].requires_grad
        ]
        leaves = [x for x, wants in zip(inputs, wanted) if wants]
        if not pairs:
            return [None] * len(leaves)
        ends, grads = [y for y, _ in pairs], [grad.to(y.dtype) for y, grad in pairs]
        return list(torch.autograd.grad(ends, leaves, grads, again, again, allow_unused=True))


class _Tiles(torch.autograd.Function):
    """`program` on each tile. `ins` and `outs` are the places of its inputs and outputs."""

    @staticmethod
    def forward(ctx: Any, program: Any, tiles: Any, ins: Any, outs: Any, *inputs: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        ctx.rest = program, tiles, ins, outs
        inputs, totals = tuple(x.detach() for x in inputs), [None] * len(outs)
        for i, tile in enumerate(tiles):
            results = program(tile, *[place.read(i, x) for place, x in zip(ins, inputs)])
            totals = [
                None if x is None else place.write(i, total, x)
                for place, total, x in zip(outs, totals, results)
            ]
        return tuple(totals)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (program, tiles, ins, outs), wanted = ctx.rest, ctx.needs_input_grad[4:]
        given = [i for i, grad in enumerate(grads) if grad is not None]
        found: Iterator[Tensor | None] = iter(
            _Tiles.apply(
                partial(_derivative, program, wanted, given),
                tiles,
                [*ins, *(outs[i] for i in given)],
                [place for place, wants in zip(ins, wanted) if wants],
                *ctx.saved_tensors,
                *(grads[i] for i in given),
            )
        )
        return None, None, None, None, *[next(found) if wants else None for wants in wanted]
