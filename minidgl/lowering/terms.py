"""What lazy tensors are lowered to: formulas over tensors that stay where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import isfinite, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.kernels.formula import (
    ONE,
    Formula,
    Plan,
    Shape,
    compact,
    derivative,
    evaluate,
    renumber,
)
from minidgl.ops.autograd import run
from minidgl.ops.checks import broadcast
from minidgl.passing.limits import check_fits
from minidgl.record import Call
from minidgl.runtime.memory import empty
from minidgl.structure.topology import Topology

NARROW = 4  # numbers on an edge that are cheaper to store than to compute again in each pass
LONGEST = 60  # operators in a formula; its derivatives are several times as long


class Rows:
    """A tensor at a place. Of nodes, work is done only on those that some edge uses.

    The log of an unused row of zeros would otherwise put NaN into a gradient.
    """

    def __init__(self, topology: Topology, place: str, x: Tensor, only_used: bool = False) -> None:
        self.place, self.count = place, topology.count(place)
        self.ids = topology.cached(place, _used) if place in "uv" else None
        self.shape, self.dtype, self.requires_grad = tuple(x.shape[1:]), x.dtype, x.requires_grad
        self.only_used = only_used and self.ids is not None
        self.given = x
        self.borrowed = False  # the user can reach this memory

    @cached_property
    def full(self) -> Tensor:
        """A row for every node. Kernels never read the unused ones."""
        if not self.only_used or self.ids is None:
            return self.given
        return self.given.new_zeros((self.count, *self.shape)).index_copy_(0, self.ids, self.given)

    @cached_property
    def used(self) -> Tensor:
        return (
            self.given
            if self.only_used or self.ids is None
            else self.given.index_select(0, self.ids)
        )

    @property
    def own(self) -> Rows:
        """These rows for a backward pass to keep. Before that runs, the user may change a field or
        a parameter, even through NumPy, where the generic path keeps only what it made of them."""
        return self._copy if self.borrowed else self

    @cached_property
    def _copy(self) -> Rows:
        other = object.__new__(Rows)
        other.__dict__ = {k: v for k, v in vars(self).items() if k not in ("full", "used")}
        x = self.given
        other.given = x.clone() if x.numel() < 2**20 else empty(x.shape, x.dtype, x.device).copy_(x)
        other.borrowed = False
        return other

    @cached_property
    def is_finite(self) -> bool:
        return is_finite(self.given) or (self.ids is not None and is_finite(self.used))


def _used(topology: Topology, end: str) -> Tensor | None:
    degrees = topology.degrees(end)
    return None if degrees.all() else degrees.nonzero().flatten()


def is_finite(x: Tensor) -> bool:
    """Whether `x` surely holds no infinity or NaN. One sum is the quickest way to tell."""
    return not x.is_floating_point() or isfinite(x.detach().sum(dtype=exact(x.dtype)))


def exact(dtype: torch.dtype) -> torch.dtype:
    """What arithmetic on floats of `dtype` is done in."""
    return torch.promote_types(dtype, torch.float32)


class Term(NamedTuple):
    """A value on every edge, as a formula of operands that broadcast to `shape`."""

    formula: Formula
    operands: tuple[Rows, ...]
    shape: Shape
    dtype: torch.dtype

    @staticmethod
    def of(rows: Rows) -> Term:
        return Term(0, (rows,), rows.shape, rows.dtype)

    @property
    def rows(self) -> Rows | None:
        """The one tensor that this is, unless it has yet to be computed."""
        first = self.operands[0]
        return first if self.formula == 0 and (first.shape, first.dtype) == self[2:] else None

    @property
    def places(self) -> str:
        return "".join(x.place for x in self.operands)

    @property
    def requires_grad(self) -> bool:
        return self.dtype.is_floating_point and any(x.requires_grad for x in self.operands)


class Concat(NamedTuple):
    """Terms joined along their last axis, kept apart so that a linear layer can be split."""

    parts: list[Term]


def combine(formula: Formula, terms: Sequence[Term], dtype: torch.dtype) -> Term:
    """`formula`, with each operand `i` replaced by `terms[i]`."""
    operands = list(dict.fromkeys(x for term in terms for x in term.operands))
    inner = [renumber(t.formula, lambda i, t=t: operands.index(t.operands[i])) for t in terms]  # type: ignore[misc]
    merged = renumber(formula, inner.__getitem__)  # type: ignore[arg-type]
    return Term(merged, tuple(operands), broadcast([term.shape for term in terms]), dtype)


@lru_cache(maxsize=1024)
def _read_again(formula: Formula, *differentiated: bool) -> set[int]:
    """The operands that a backward pass of `formula` reads."""
    slopes = [derivative(formula, i, ONE) for i, wanted in enumerate(differentiated) if wanted]
    return {i for slope in slopes if slope is not None for i in compact(slope)[1]}


def length(formula: Formula) -> int:
    """How many operators `formula` has, written out."""
    return evaluate(formula, lambda _: 0, lambda _, *lengths: 1 + sum(lengths))


class Fuser:
    """Runs terms on the kernels, for one call, and keeps that call's record."""

    def __init__(self, topology: Topology, call: Call) -> None:
        self.topology, self.call = topology, call
        self._stored: dict[Term, Term] = {}

    def term(self, place: str, x: Tensor, only_used: bool = False) -> Term:
        return Term.of(Rows(self.topology, place, x, only_used))

    def field(self, place: str, x: Tensor) -> Term:
        """A tensor of the user's."""
        term = self.term(place, x)
        term.operands[0].borrowed = True
        return term

    def number(self, value: float, dtype: torch.dtype) -> Term:
        """An operand and not a constant, or each new value would compile a new kernel."""
        x = torch.tensor(
            [value], dtype=torch.float64 if dtype.is_floating_point else dtype, device="cpu"
        )
        return self.term("g", x.to(self.topology.device, dtype))

    def run(
        self,
        term: Term,
        to: str,
        reduce: str = "sum",
        shape: Shape | None = None,
        dtype: Any = None,
    ) -> Tensor:
        """One pass over the edges. `shape` is the result's, if it sums some feature axes."""
        shape, dtype = term.shape if shape is None else shape, dtype or term.dtype
        plan = Plan(term.formula, term.places, to, reduce, term.shape, shape, dtype)
        if plan.to == "e":
            check_fits(self.call, (self.topology.num_edges, *shape), dtype, self.topology.device)
        if term.rows is None or to != "e" or reduce != "sum":  # a plain gather fuses nothing
            self.call.kernels.append(_describe(plan))
        tracked = term.requires_grad and torch.is_grad_enabled()
        saved = tracked and _read_again(term.formula, *[x.requires_grad for x in term.operands])
        operands = [
            (x.own if saved and i in saved else x).full for i, x in enumerate(term.operands)
        ]
        operands = operands if dtype.is_floating_point else [x.detach() for x in operands]
        out = run(plan, self.topology, operands)
        return self.call.on_edges(out) if to == "e" else out

    def stored(self, term: Term) -> Term:
        """`term` as one tensor on the edges, which is made once."""
        if term.rows is not None and term.rows.place == "e":
            return term
        if term not in self._stored:
            self._stored[term] = self.term("e", self.run(term, "e"))
        return self._stored[term]

    def rearranged(self, rows: Rows, change: Callable[[Tensor], Tensor]) -> Rows:
        """`change`, which computes nothing, applied to each row."""
        other = Rows(self.topology, rows.place, change(rows.given), rows.only_used)
        other.borrowed = rows.borrowed
        return other

    def detached(self, term: Term) -> Term:
        operands = (
            self.rearranged(x, Tensor.detach) if x.requires_grad else x for x in term.operands
        )
        return term._replace(operands=tuple(operands))

    def reshaped(self, rows: Rows, shape: Shape) -> Rows:
        return (
            rows
            if rows.shape == shape
            else self.rearranged(rows, lambda x: x.reshape(len(x), *shape))
        )


def is_narrow(shape: Shape) -> bool:
    return prod(shape) <= NARROW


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
