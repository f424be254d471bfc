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
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.core.autograd import run
from minidgl.core.formula import Plan
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.lowering.terms import (
    Later,
    Piece,
    Rows,
    Step,
    Term,
    exact,
    is_narrow,
    length,
    most_edges,
    widest,
)
from minidgl.ops.typed_products import Pairs
from minidgl.runtime.memory import empty
from minidgl.runtime.private import top_hooks

# All count numbers on the CPU. Other devices need far more to keep them busy.
LARGE = 2**23  # in a tensor on the edges, from which its memory comes fresh from the system
LIGHT = 1.5  # tiles pay this many times sooner if they need not repeat any product
TILE = 2**19  # in the widest tensor of a tile
FEWEST = 256  # edges in a tile, below which matrix products are slow
DENSE = 128  # multiplications for each number that tiles save, from which doing them twice loses
HUGE = 2**29  # numbers that must not be stored, even if it were quicker
RUN = 128  # rows that are added to one row in turn; more would lose precision

SMALL = "storing it is quicker than tiles at this size"


def is_large(topology: Topology, width: float) -> bool:
    return topology.num_edges * width >= LARGE * (1 if topology.is_cpu else 16)


def is_small(topology: Topology, width: int) -> bool:
    """Whether an MLP on the edges takes so little time that lowering's own would show."""
    return topology.num_edges * width < LARGE // 8


class Request:
    """A pass that is wanted, and in the end its result."""

    def __init__(self, term: Term, plan: Plan, pairs: Pairs | None) -> None:
        self.term, self.plan, self.pairs = term, plan, pairs
        self.precise = plan.dtype is torch.float64 and term.dtype is torch.float32
        self.result: Tensor | None = None


# Where a tensor's rows are. `write` gives the total, which starts as None.


class _Whole:
    """Every tile reads all of it."""

    def read(self, tile: int, x: Tensor) -> Tensor:
        return x

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        return x.to(exact(x.dtype), copy=True) if total is None else total.add_(x)


class _Indexed(_Whole):
    """Each edge reads one of `count` rows. Unless they are `shared`, each has its own."""

    def __init__(self, ids: Tensor, size: int, count: int, shared: bool = True) -> None:
        self.ids, self.count, self.shared = ids.long().split(size), count, shared

    def read(self, tile: int, x: Tensor) -> Tensor:
        return x.index_select(0, self.ids[tile])

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        shape = (self.count, *x.shape[1:])
        if not self.shared:
            total = empty(shape, x.dtype, x.device) if total is None else total
            return total.index_copy_(0, self.ids[tile], x)
        total = empty(shape, exact(x.dtype), x.device).zero_() if total is None else total
        return total.index_add_(0, self.ids[tile], x.to(total.dtype))


class _Segments(_Whole):
    """A row for each segment. With `tiles`, the program has one for each of its edges instead."""

    def __init__(self, rows: list[slice], tiles: Any = None, dtype: Any = None) -> None:
        self.rows, self.tiles, self.dtype = rows, tiles, dtype

    def read(self, tile: int, x: Tensor) -> Tensor:
        x = x[self.rows[tile]]
        return x.index_select(0, self.tiles[tile].dst) if self.tiles else x

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        shape = tuple(x.shape[1:])
        if self.tiles:
            plan = Plan(0, "e", "v", "sum", shape, shape, self.dtype or exact(x.dtype))
            x = run(plan, self.tiles[tile], [x])
        total = empty((self.rows[-1].stop, *shape), x.dtype, x.device) if total is None else total
        total[self.rows[tile]] = x
        return total


class _BothEnds(_Whole):
    """The sum of a source's row and a segment's. The tensor holds those of `sources` first."""

    def __init__(self, sources: _Indexed, tiling: Tiling) -> None:
        self.sources, self.segments = sources, _Segments(tiling.segments, tiling.tiles)
        self.ids = [
            torch.stack([u, tile.dst + (sources.count + rows.start)], 1).flatten()
            for u, tile, rows in zip(sources.ids, tiling.tiles, tiling.segments)
        ]
        self.starts = torch.arange(0, len(self.ids[0]), 2, device=tiling.order.device)

    def read(self, tile: int, x: Tensor) -> Tensor:
        ids = self.ids[tile]
        return torch.embedding_bag(x, ids, self.starts[: len(ids) // 2])[0]

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        count = self.sources.count
        if total is None:
            total = empty(
                (count + self.segments.rows[-1].stop, x.shape[1]), x.dtype, x.device
            ).zero_()
        self.sources.write(tile, total[:count], x)
        self.segments.write(tile, total[count:], x)
        return total


class Tiling(NamedTuple):
    """The edges in order of destination, cut into tiles.

    A tile has a *segment* for each node that it reaches, so a node that is cut in two has two.
    """

    tiles: list[Topology]  # from each edge to its segment
    order: Tensor
    edges: _Indexed
    spans: list[slice]  # of `order`
    sorter: Topology  # edge i starts at `order[i]`
    segments: list[slice]
    onto: Topology  # from each segment to its node

    def by(self, ids: Tensor, count: int) -> _Indexed:
        """The place of a tensor of `count` rows, of which each edge reads the row `ids[edge]`."""
        return _Indexed(ids.index_select(0, self.order), self.tiles[0].num_edges, count)


def _tiling(topology: Topology, end: str, size: int) -> Tiling:
    indptr, _, eids = topology.compressed(end)
    count, order = topology.num_edges, eids.long()
    starts = torch.arange(0, count, size, device=order.device)
    ends = [order[starts], order[(starts + size).clamp(max=count) - 1]]
    tiles, spans, segments, nodes, at = [], [], [], [], 0
    numbers = torch.arange(size, dtype=torch.int32, device=order.device)
    nobody = torch.zeros_like(numbers)
    for start, first, last in zip(starts.tolist(), *[topology.dst[x].tolist() for x in ends]):
        rows = min(size, count - start)
        offsets = (indptr[first : last + 2] - start).clamp(0, rows)
        dst = torch.repeat_interleave(offsets.diff(), output_size=rows)
        csc = offsets, nobody[:rows], numbers[:rows]
        tiles.append(Topology.shared(csc[1], dst, 1, last + 1 - first, csc))
        spans.append(slice(start, start + rows))
        segments.append(slice(at, at := at + last + 1 - first))
        nodes.append(torch.arange(first, last + 1, dtype=torch.int32, device=order.device))
    ids = torch.arange(at, dtype=torch.int32, device=order.device)
    onto = Topology.shared(ids, torch.cat(nodes), at, topology.num_dst)
    edges = _Indexed(order, size, count, shared=False)
    sorter = Topology.shared(eids, eids, count, count, has_zero_in_degree=False)
    return Tiling(tiles, order, edges, spans, sorter, segments, onto)


def _slots(topology: Topology, end: str) -> tuple[Tensor, Topology | None]:
    """Each edge's row at that end. A hub has several, and then an edge leads from it to each."""
    ids, shares = topology.ends(end), (topology.degrees(end) + RUN - 1) // RUN
    if shares.max() <= 2:
        return ids, None
    nodes = torch.repeat_interleave(shares).int()
    turn = torch.arange(len(ids), device=ids.device) % shares.index_select(0, ids)
    slots = (shares.cumsum(0) - shares).index_select(0, ids) + turn
    return slots.int(), Topology.shared(nodes, nodes, len(shares), len(shares))


def _sources(topology: Topology, end: str, size: int) -> _Indexed:
    (slots, spread), tiling = topology.cached("u", _slots), topology.cached(end, _tiling, size)
    return tiling.by(slots, spread.num_edges if spread else topology.num_src)


def _both_ends(topology: Topology, end: str, size: int) -> _BothEnds:
    return _BothEnds(topology.cached(end, _sources, size), topology.cached(end, _tiling, size))


# The program


class Program:
    """The steps that some requests need, on numbered values: the inputs, and each step's result."""

    def __init__(
        self, topology: Topology, requests: list[Request], stored: dict[Term, Term]
    ) -> None:
        self.topology, self.requests, self.stored = topology, requests, stored
        self.inputs: dict[Any, int] = {}  # numbered down from -1
        self.steps: list[tuple[Any, list[int]]] = []
        self.laters: list[Later] = []
        self.width, self._numbers = 1, dict[Term, int]()
        self.outputs = [self._output(request) for request in requests]

    def _output(self, request: Request) -> tuple[int, bool]:
        """The number of its value, and whether that has a row for each segment."""
        term, plan, reduces = request.term, _in_tile(request.plan), request.plan.to != "e"
        if _step_of(term) is None and term.rows is None and not self._adds_ends(term):
            return self._pass(term, plan), reduces
        plain = plan.reduce == "sum" and plan.out_shape == term.shape
        if plain and (reduces or plan.dtype is term.dtype):
            return self._number(term), False
        return self._step(plan._replace(formula=0, places="e"), [self._number(term)]), reduces

    def _number(self, term: Term) -> int:
        term = self.stored.get(term, term)
        if term not in self._numbers:
            rows, self.width = term.rows, max(self.width, prod(term.shape))
            later = rows if isinstance(rows, Later) and rows.pending and not rows.whole else None
            if self._adds_ends(term):
                number = self._input(term)
            elif step := later.step if later and not later.lookup else _step_of(term):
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

    def _adds_ends(self, term: Term) -> bool:
        """Whether this is `u + v`, as after a split linear layer. It is gathered in one go."""
        plain = term.dtype is exact(term.dtype) and len(term.shape) == 1
        alike = all(x.shape == term.shape and x.dtype is term.dtype for x in term.operands)
        adds = term.formula == ("add", 0, 1) and term.places in ("uv", "vu")
        return adds and plain and alike and not self.requests[0].pairs

    def _pass(self, term: Term, plan: Plan) -> int:
        places = "".join("g" if x.place == "g" else "e" for x in term.operands)
        inputs = [self._number(Term.of(x)) for x in term.operands]
        return self._step(plan._replace(places=places), inputs)

    def _step(self, call: Any, inputs: list[int]) -> int:
        if type(call) is Piece:
            cut = call.cut, inputs
            whole = self.steps.index(cut) if cut in self.steps else self._step(*cut)
            call, inputs = itemgetter(call.number), [whole]
        self.steps.append((call, inputs))
        return len(self.steps) - 1

    def _input(self, x: Any) -> int:
        return self.inputs.setdefault(x, -1 - len(self.inputs))

    def objection(self) -> str | None:
        """Why storing each step would be quicker, if it would."""
        results = [x.term for x in self.requests if x.plan.to == "e"]
        calls = [x for x in self.laters if x.lookup or not x.is_view]
        terms = {t for x in calls for t in (Term.of(x), *x.step.terms)} - set(results)
        on_edges = [t for t in terms if t.rows and t.rows.place == "e" and not t.pending]
        views = [t for t in terms if isinstance(t.rows, Later) and t.rows not in calls]
        saved = sum(prod(t.shape) for t in terms - {*on_edges, *views})
        if not saved:
            return "nothing else would be stored"
        again = sum(x.cost for x in calls) * any(x.requires_grad for x in calls)
        if again and not is_large(self.topology, self.width):
            return SMALL
        if again > DENSE * saved and saved * self.topology.num_edges < HUGE:
            return "its products are too wide to compute twice"
        return None

    def run(self) -> int:
        """Give each request its result, and return the number of tiles."""
        topology, pairs = self.topology, self.requests[0].pairs
        numbers = TILE * (1 if topology.is_cpu else 64)
        size = max(FEWEST, 1 << max(numbers // self.width, 1).bit_length() - 1)
        tiling = (pairs.into if pairs else topology).cached("v", _tiling, size)
        learns = [x.term.requires_grad and torch.is_grad_enabled() for x in self.requests]
        places, tensors = zip(*[self._placed(x, tiling, size, any(learns)) for x in self.inputs])
        outs = [
            _Segments(tiling.segments, None if reduced else tiling.tiles, _in_tile(x.plan).dtype)
            if x.plan.to != "e"
            else tiling.edges
            for x, (_, reduced) in zip(self.requests, self.outputs)
        ]
        device = topology.device.type
        cast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        outputs = [number for number, _ in self.outputs]
        last = {
            n: i for i, (_, inputs) in enumerate(self.steps) for n in inputs if n not in outputs
        }
        steps = [(*step, [n for n in last if last[n] == i]) for i, step in enumerate(self.steps)]
        program = partial(_evaluate, steps, outputs, device, cast)
        results = _Tiles.apply(program, tiling.tiles, places, outs, *tensors)
        for request, out, tracked in zip(self.requests, results, learns):
            plan, out = request.plan, out if tracked else out.detach()
            if plan.to != "e":
                out = _across(tiling.onto, "u", out, _in_tile(plan).reduce)
            if plan.reduce == "mean":
                out = out / topology.degrees("v").clamp(min=1).view(-1, *[1] * (out.dim() - 1))
            request.result = out.to(plan.dtype)
        return len(tiling.tiles)

    def _placed(
        self, x: Rows | Tensor | Term, tiling: Tiling, size: int, copy: bool
    ) -> tuple[_Whole, Tensor]:
        """An input. If the backward pass will read it, it is ours alone."""
        if isinstance(x, Tensor):
            return _Whole(), x.clone() if copy else x
        if isinstance(x, Term):
            ends = sorted(x.operands, key=lambda rows: rows.place)
            both = torch.cat([self._placed(rows, tiling, size, False)[1] for rows in ends])
            return self.topology.cached("v", _both_ends, size), both
        if isinstance(x, Later) and x.pending and x.lookup:
            table, kinds = x.lookup
            return tiling.by(kinds, len(table)), table.clone() if copy else table
        if x.place == "e" and (is_narrow(x.shape) or (copy and x.borrowed and not x.requires_grad)):
            return _Segments(tiling.spans), send(tiling.sorter, "copy", "u", [x.full])
        tensor = (x.own if copy and (x.place != "v" or self.requests[0].pairs) else x).full
        if x.place in "eg":
            return tiling.edges if x.place == "e" else _Whole(), tensor
        pairs = self.requests[0].pairs
        if x.place == "v" and not pairs:
            return _Segments(tiling.segments, tiling.tiles), _across(tiling.onto, "v", tensor)
        slots, spread = self.topology.cached(x.place, _slots)
        tensor = _across(spread, "v", tensor) if spread else tensor
        if pairs:
            return tiling.by(slots, len(tensor)), tensor
        return self.topology.cached("v", _sources, size), tensor


def _across(parts: Topology, place: str, x: Tensor, reduce: str | None = None) -> Tensor:
    """From nodes to their segments or slots, or back. A hub's many are summed in float64."""
    exactly = x.dtype is torch.float32 and parts.cached("v", most_edges) > 4
    wide = x.to(widest(x.device)) if exactly else x
    return send(parts, "copy", place, [wide], reduce).to(x.dtype)


def _step_of(term: Term) -> Step | None:
    """None where one kernel is quicker than torch's calls: a long formula of one wide row."""
    wide = [x for x in term.operands if x.place != "g" and not is_narrow(x.shape)]
    long = len(wide) <= 1 and length(term.formula) >= 4
    return None if long and term.is_finite else term.step


def _in_tile(plan: Plan) -> Plan:
    """What a tile does of a pass: until the segments are joined, a mean is an exact sum."""
    if plan.to == "e":
        return plan
    dtype = exact(plan.dtype) if plan.dtype.is_floating_point else plan.dtype
    return plan._replace(reduce="sum" if plan.reduce == "mean" else plan.reduce, dtype=dtype)


def _evaluate(
    steps: list[tuple[Any, list[int], list[int]]],
    outputs: list[int],
    device: str,
    cast: torch.dtype | None,
    tile: Topology,
    *inputs: Tensor,
) -> list[Tensor]:
    values: list[Any] = [None] * len(steps) + list(inputs[::-1])
    plain = cast is None and not torch.is_autocast_enabled(device)
    with nullcontext() if plain else torch.autocast(device, cast, cast is not None, False):
        for i, (call, numbers, spent) in enumerate(steps):
            arguments = [values[n] for n in numbers]
            values[i] = run(call, tile, arguments) if type(call) is Plan else call(*arguments)
            for n in spent:  # the next step then gets memory that is still in the cache
                values[n] = None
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
        ends, grads = [y for y, _ in pairs], [grad for _, grad in pairs]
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
            ctx.dtypes = [None if x is None else x.dtype for x in results]
            del results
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
                *(grads[i].to(ctx.dtypes[i]) for i in given),  # type: ignore[union-attr]
            )
        )
        return None, None, None, None, *[next(found) if wants else None for wants in wanted]
