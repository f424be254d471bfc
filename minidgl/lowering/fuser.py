"""`Fuser`: runs terms, on the kernels or in tiles, and keeps the record of the call."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import isfinite, prod
from typing import Any

import torch
from torch import Tensor

from minidgl import kernels
from minidgl.core.autograd import Pass, run
from minidgl.core.formula import ONE, Formula, Plan, Shape, compact, derivative, evaluate
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.diagnostics.memory_limits import check_fits
from minidgl.lowering import tiles
from minidgl.lowering.advice import advice_for
from minidgl.lowering.terms import Awaited, Later, Piece, Rows, Step, Term, is_activation, is_narrow
from minidgl.lowering.tiles import Request
from minidgl.ops.typed_products import Pairs
from minidgl.record import Call, Stop
from minidgl.structure.traced_topology import Traced

Change = Callable[[Tensor], Tensor]
Origin = tuple[str, Any]  # the name of the user's call, and its line


class Fuser:
    """One for each call."""

    def __init__(self, topology: Topology, call: Call) -> None:
        self.topology, self.call = topology, call
        self.exporting = type(topology) is Traced
        self.requests: list[Request] = []  # passes in tiles that have yet to run
        self._stored: dict[Term, Term] = {}
        self._cuts: dict[tuple[Any, Rows], Sequence[Tensor]] = {}
        self._why_whole = tiles.SMALL

    def close(self) -> None:
        """Break the cycles that would keep large tensors alive."""
        self.requests, self._stored, self._cuts = [], {}, {}

    # Making terms

    def term(self, place: str, x: Tensor, only_used: bool = False) -> Term:
        return Term.of(Rows(self.topology, place, x, only_used))

    def field(self, place: str, x: Tensor) -> Term:
        """A tensor of the user's."""
        term = self.term(place, x)
        term.operands[0].borrowed = not self.exporting
        return term

    def number(self, value: float, dtype: torch.dtype) -> Term:
        """An operand and not a constant, or each new value would compile a new kernel."""
        make = _number.__wrapped__ if self.exporting else _number
        term = self.term("g", make(value, repr(value), dtype, self.topology.device))
        term.operands[0].is_finite = isfinite(value)
        return term

    def is_large(self, shape: Shape, light: bool = False) -> bool:
        """Whether tiles are quicker than a tensor with such a row for each edge."""
        factor = tiles.LIGHT if light or not torch.is_grad_enabled() else 1
        if self.exporting or is_narrow(shape):
            return False
        return tiles.is_large(self.topology, factor * prod(shape))

    def later(
        self, step: Step, shape: Shape, dtype: torch.dtype, origin: Origin | None = None
    ) -> Later:
        """The result of `step`. If that must be stored after all, its `origin` is a stop."""
        later = Later(step, shape, dtype, self._make)
        later.big = later.big or any(map(self.is_large, later.shapes))
        later.origin = origin
        return later

    def awaited(self, place: str, like: Any, make: Callable[[], Tensor]) -> Term:
        """`make()`, put off if there are requests, since more may come to share their tiles."""
        if not self.requests:
            return self.term(place, make())
        empty = Rows(self.topology, place, self.topology.src)
        return Term.of(Awaited(empty, like.shape, like.dtype, like.requires_grad, make))

    def single(self, term: Term) -> Term:
        """`term` as one operand."""
        if term.rows is None and (term.big or self.is_large(term.shape)):
            return Term.of(self.later(Step(_same, term), term.shape, term.dtype))
        return term if term.rows else self.stored(term)

    def joined(self, parts: list[Term]) -> Term:
        """`parts`, joined along their last axis."""
        places = {part.rows.place if part.rows else "e" for part in parts}
        if places in ({"u"}, {"v"}):
            return self.term(places.pop(), _join(*[x.operands[0].used for x in parts]), True)
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        later = self.later(Step(_join, *parts), shape, parts[0].dtype)
        later.copies = False
        return Term.of(later) if later.big else self.term("e", later.given)

    def rearranged(self, rows: Rows, change: Change) -> Rows:
        """`change`, which computes nothing, applied to each row."""
        if not (isinstance(rows, Later) and rows.pending):
            other = Rows(self.topology, rows.place, self._changed(rows, change), rows.only_used)
            other.borrowed = rows.borrowed
            return other
        shape = change(torch.empty((2, *rows.shape), device="meta")).shape[1:]
        later = Later(Step(change, Term.of(rows)), tuple(shape), rows.dtype, self._make)
        later.is_view, later.lookup = True, rows.lookup and (change(rows.lookup[0]), rows.lookup[1])
        if change is Tensor.detach:
            later.requires_grad = False
        else:
            later.products = [
                p._replace(weight=change(p.weight), bias=None if p.bias is None else change(p.bias))
                for p in rows.products
            ]
        return later

    def _changed(self, rows: Rows, change: Change) -> Tensor:
        if type(change) is not Piece:
            return change(rows.given)
        if (change.cut, rows) not in self._cuts:
            self._cuts[change.cut, rows] = change.cut(rows.given)
        return self._cuts[change.cut, rows][change.number][...]  # a view that may be given away

    def detached(self, term: Term) -> Term:
        operands = [
            self.rearranged(x, Tensor.detach) if x.requires_grad else x for x in term.operands
        ]
        return term.changed(Tensor.detach, operands, term.shape)

    def reshaped(self, rows: Rows, shape: Shape) -> Rows:
        return rows if rows.shape == shape else self.rearranged(rows, partial(reshape, shape))

    # Running them

    def run(self, term: Term, to: str, reduce: str = "sum", **options: Any) -> Tensor:
        """One pass over the edges; see `request`."""
        return self.request(term, to, reduce, **options)()

    def request(
        self,
        term: Term,
        to: str,
        reduce: str = "sum",
        shape: Shape | None = None,
        dtype: torch.dtype | None = None,
        pairs: Pairs | None = None,
    ) -> Callable[[], Tensor]:
        """A function that gives the result of a pass. Passes in tiles wait for it, and run as one.

        `shape` is the result's, if it sums some feature axes. `pairs` stand for the destinations.
        """
        shape, dtype = term.shape if shape is None else shape, dtype or term.dtype
        plan = Plan(term.formula, term.places, to, reduce, term.shape, shape, dtype)
        if to == "e":
            check_fits(self.call, (self.topology.num_edges, *shape), dtype, self.topology.device)
        if not term.big:
            return partial(self._whole, Request(term, plan, pairs))
        self.requests.append(request := Request(term, plan, pairs))
        return partial(self._answer, request)

    def stored(self, term: Term) -> Term:
        """`term` as one tensor on the edges, which is made once."""
        if term.rows is not None and term.rows.place == "e":
            term.rows.given  # noqa: B018
            return term
        if term not in self._stored:
            self._stored[term] = self.term("e", self.run(term, "e"))
        return self._stored[term]

    def computed(self, terms: dict[Any, Term]) -> dict[Any, Term]:
        """`terms`, with every operand made."""
        for term in terms.values():
            for x in term.operands:
                x.given  # noqa: B018
        return terms

    def on_edges(self, step: Step, copy: bool = True) -> Tensor:
        """`step` on all the edges at once. With `copy`, it may save its inputs."""
        copy = copy and torch.is_grad_enabled() and any(x.requires_grad for x in step.inputs)
        rows = [self.stored(x).operands[0] if type(x) is Term else x for x in step.inputs]
        return step.call(*[(x.own if copy else x).full if isinstance(x, Rows) else x for x in rows])

    def _make(self, later: Later) -> Tensor:
        if later.big and not later.whole:
            return self.run(Term.of(later), "e")
        if type(later.step.call) is Piece:
            return self._changed(self.stored(later.step.terms[0]).operands[0], later.step.call)
        if later.is_view or later.step.call is _same:
            return self.on_edges(later.step, copy=False)
        if later.origin and not all(map(is_narrow, later.shapes)):
            self.note(f"{later.origin[0]}: {self._why_whole}", later.origin[1])
        shape = (self.topology.num_edges, *later.shape)
        check_fits(self.call, shape, later.dtype, self.topology.device)
        return self.call.on_edges(self.on_edges(later.step, later.copies))

    def _answer(self, request: Request) -> Tensor:
        if request.result is None and request in self.requests:
            batch = [x for x in self.requests if x.pairs is request.pairs]
            self.requests = [x for x in self.requests if x not in batch]
            program = tiles.Program(self.topology, batch, self._stored)
            if why := program.objection():
                self._why_whole = why
                for later in program.laters:
                    later.big = False
            else:
                self.call.tiles += program.run()
                for x in batch:
                    self.call.kernels.append(_describe(x.plan._replace(formula=("const", "tiles"))))
                    x.plan.to == "e" and self.call.on_edges(x.result)  # type: ignore[arg-type]
        if request.result is not None:
            return request.result
        rows = request.term.rows
        return rows.given if rows and request.plan.to == "e" else self._whole(request)

    def _whole(self, request: Request) -> Tensor:
        """A pass on the kernels."""
        term, plan, pairs = request.term, request.plan, request.pairs
        tracked = term.requires_grad and torch.is_grad_enabled()
        saved = tracked and _read_again(term.formula, *[x.requires_grad for x in term.operands])
        stores = plan[2:4] == ("e", "sum") and plan[5:] == (term.shape, term.dtype)
        if (
            stores
            and term.step
            and is_activation(term.step.terms)
            and not self.is_large(term.shape)
        ):
            return self.call.on_edges(self.on_edges(term.step))  # torch's own is quicker
        # What has a step may not have been checked; see `rowwise.risky`.
        if saved and term.step and not self.computed({0: term})[0].is_finite:
            term = self.term("e", self.call.on_edges(self.on_edges(term.step)))
            plan, saved = plan._replace(formula=0, places="e"), False
        operands = [
            (x.own if saved and i in saved else x).full for i, x in enumerate(term.operands)
        ]
        if plan.formula != 0 or plan.to != "e" or plan.reduce != "sum":  # a gather fuses nothing
            self.call.kernels.append(_describe(plan))
        if not plan.dtype.is_floating_point:
            operands = [x.detach() for x in operands]
        topology = pairs.into if pairs else self.topology
        for i, place in enumerate(plan.places) if pairs else ():
            if place == "v":
                operands[i] = send(pairs.onto, "copy", "v", [operands[i]])  # type: ignore[union-attr]
        if tracked and request.precise:
            return _Precise.apply(
                kernels.choose(plan, topology, operands), plan, topology, *operands
            )
        out = run(plan, topology, operands)
        return self.call.on_edges(out) if plan.to == "e" else out

    def note(self, reason: str, where: Any, in_reducer: bool = False) -> None:
        """Add a stop, at a line or a function."""
        new, stops = Stop.at(where, reason, advice_for(reason, in_reducer)), self.call.stops
        if not any(stop[1:3] == new[1:3] for stop in stops):
            stops.append(new)


class _Precise(Pass):
    """A sum in float64 whose backward pass, which sums nothing more, is in float32."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return Pass.backward(ctx, grad.float())


@lru_cache(maxsize=256)
def _number(value: float, spelling: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`spelling` tells 0.0 from -0.0."""
    kind = torch.float64 if dtype.is_floating_point else dtype
    with torch.inference_mode(False):
        return torch.tensor([value], dtype=kind, device="cpu").to(dtype).to(device)


def _same(x: Tensor) -> Tensor:
    return x


def _join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, -1)


def reshape(shape: Shape, x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], *shape)


@lru_cache(maxsize=1024)
def _read_again(formula: Formula, *differentiated: bool) -> set[int]:
    """The operands that a backward pass of `formula` reads."""
    slopes = [derivative(formula, i, ONE) for i, wanted in enumerate(differentiated) if wanted]
    return {i for slope in slopes if slope is not None for i in compact(slope)[1]}


@lru_cache(maxsize=1024)
def _describe(plan: Plan) -> str:
    """Such as `sum(u0 * e1)`: operands are named by their place and number."""
    signs = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}

    def show(name: str, *args: str) -> str:
        return (
            f"({args[0]} {signs[name]} {args[1]})"
            if name in signs
            else f"{name}({', '.join(map(_bare, args))})"
        )

    text = evaluate(
        plan.formula, lambda x: f"{plan.places[x]}{x}" if isinstance(x, int) else str(x[1]), show
    )
    text = text if plan.shape == plan.out_shape else show("dot", text)
    return _bare(text if plan[2:4] == ("e", "sum") else show(plan.reduce.removesuffix("_v"), text))


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
