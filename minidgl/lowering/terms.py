"""What lazy tensors are lowered to: formulas over tensors that stay where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite, prod
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from minidgl.core.formula import Formula, Shape, compact, evaluate, renumber
from minidgl.core.topology import Topology
from minidgl.ops.operands import broadcast
from minidgl.runtime.memory import empty
from minidgl.structure.traced_topology import Traced

NARROW = 4  # numbers on an edge that are cheaper to store than to compute again in each pass
LONGEST = 60  # operators in a formula; its derivatives are several times as long

T = TypeVar("T")


class once(Generic[T]):
    """`functools.cached_property`. In Python 3.11 that takes a lock which all instances share, so
    threads whose properties read one another would deadlock."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self.make = make

    def __get__(self, instance: Any, owner: Any = None) -> T:
        value = instance.__dict__[self.make.__name__] = self.make(instance)
        return value


class Rows:
    """A tensor at a place. Of nodes, work is done only on those that some edge uses.

    The log of an unused row of zeros would otherwise put NaN into a gradient.
    """

    ids: Tensor | None = None  # the nodes that are used, unless all are
    only_used = False  # `given` has only their rows
    borrowed = False  # the user can reach this memory
    pending = False  # it is a `Later` that has not been computed

    def __init__(self, topology: Topology, place: str, x: Tensor, only_used: bool = False) -> None:
        self.place, self.given = place, x
        self.shape, self.dtype, self.requires_grad = tuple(x.shape[1:]), x.dtype, x.requires_grad
        if type(topology) is Traced:  # there are no values, and torch sees to the gradients
            self.requires_grad, self.is_finite = False, True
        elif place in "uv" and (ids := topology.cached(place, _used)) is not None:
            self.ids, self.only_used, self.count = ids, only_used, topology.count(place)

    @once
    def full(self) -> Tensor:
        """A row for every node. Kernels never read the unused ones."""
        if not self.only_used or self.ids is None:
            return self.given
        return self.given.new_zeros((self.count, *self.shape)).index_copy_(0, self.ids, self.given)

    @once
    def used(self) -> Tensor:
        if self.only_used or self.ids is None:
            return self.given
        return self.given.index_select(0, self.ids)

    @property
    def own(self) -> Rows:
        """These rows for a backward pass to keep. Before that runs, the user may change a field or
        a parameter, even through NumPy, where the generic path keeps only what it made of them."""
        return self._copy if self.borrowed else self

    @once
    def _copy(self) -> Rows:
        other = object.__new__(Rows)
        other.__dict__ = {k: v for k, v in vars(self).items() if k not in ("full", "used")}
        x = self.given
        other.given = x.clone() if x.numel() < 2**20 else empty(x.shape, x.dtype, x.device).copy_(x)
        other.borrowed = False
        return other

    @once
    def is_finite(self) -> bool:
        if self.ids is not None and 2 * len(self.ids) < len(self.given):
            return is_finite(self.used)
        return is_finite(self.given) or (self.ids is not None and is_finite(self.used))


def _used(topology: Topology, end: str) -> Tensor | None:
    degrees = topology.degrees(end)
    return None if degrees.all() else degrees.nonzero().flatten()


def most_edges(topology: Topology, end: str) -> int:
    return int(topology.degrees(end).max())


class Awaited(Rows):
    """Rows that `make` gives when they are first read, so that passes can be run together."""

    def __init__(
        self, like: Rows, shape: Shape, dtype: torch.dtype, learns: bool, make: Callable[[], Tensor]
    ) -> None:
        self.place, self.ids, self.make = like.place, like.ids, make
        self.shape, self.dtype, self.requires_grad = shape, dtype, learns

    @once
    def given(self) -> Tensor:
        return self.make()


class Step:
    """A torch call that treats each edge alone, so that it can be made on any of the edges.

    `call` holds no tensor. An input is a term, with a row for each edge, or a tensor for them all.
    """

    def __init__(self, call: Callable[..., Tensor], *inputs: Term | Tensor) -> None:
        self.call, self.inputs = call, inputs
        self.terms = [x for x in inputs if type(x) is Term]


@dataclass(frozen=True)
class Piece:
    """One result of a call such as `chunk`. The pieces should share one call: the backward pass
    of each call fills all the other pieces with zeros."""

    cut: Callable[..., Sequence[Tensor]]
    number: int

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.cut(*args, **kwargs)[self.number]


class Product(NamedTuple):
    """`x.flatten() @ weight + bias` on each edge. With `kinds`, `weight` is a stack of matrices."""

    x: Term
    weight: Tensor  # (in, ...) or (kinds * in, ...), where ... is the shape of the result
    bias: Tensor | None = None  # (1, ...)
    kinds: Tensor | None = None


class Later(Rows):
    """A tensor on the edges that has not been computed, and with luck never will be."""

    place, pending = "e", True
    products: Sequence[Product] = ()  # it is their sum
    lookup: tuple[Tensor, Tensor] | None = None  # it is `table[kinds]`
    origin: tuple[str, Any] | None = None  # the name of the user's call, and its line
    cost = 0  # multiplications for each edge
    is_view = False  # its step computes nothing
    whole = False  # its step is slow on a tile
    copies = True  # made whole, it must not save the user's own tensors

    def __init__(
        self,
        step: Step,
        shape: Shape,
        dtype: torch.dtype,
        make: Callable[[Later], Tensor],
    ) -> None:
        self.step, self.shape, self.dtype, self.make = step, shape, dtype, make
        self.shapes = [shape, *[term.shape for term in step.terms]]  # its own, and its inputs'
        self.big = any([term.big for term in step.terms])  # tiles should compute it
        tracked = dtype.is_floating_point and torch.is_grad_enabled()
        self.requires_grad = tracked and any(x.requires_grad for x in step.inputs)

    @once
    def given(self) -> Tensor:
        x, self.pending = self.make(self), False
        return x

    @property
    def is_finite(self) -> bool:
        return self._inputs_are_finite if self.pending else self._is_finite

    @once
    def _is_finite(self) -> bool:
        return is_finite(self.given)

    @once
    def _inputs_are_finite(self) -> bool:
        inputs = self.step.inputs
        return all(is_finite(x) if isinstance(x, Tensor) else x.is_finite for x in inputs)


def is_finite(x: Tensor) -> bool:
    """Whether `x` surely holds no infinity or NaN. One sum is the quickest way to tell."""
    return not x.is_floating_point() or isfinite(x.detach().sum(dtype=exact(x.dtype)))


def exact(dtype: torch.dtype) -> torch.dtype:
    """What arithmetic on floats of `dtype` is done in."""
    return dtype if dtype is torch.float64 else torch.float32


def widest(device: torch.device) -> torch.dtype:
    """Apple's GPU has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


class Term(NamedTuple):
    """A value on every edge, as a formula of operands that broadcast to `shape`."""

    formula: Formula
    operands: tuple[Rows, ...]
    shape: Shape
    dtype: torch.dtype
    step: Step | None = None  # the same value as the user wrote it, which suits a tile better

    @staticmethod
    def of(rows: Rows) -> Term:
        return Term(0, (rows,), rows.shape, rows.dtype)

    @property
    def rows(self) -> Rows | None:
        """The one tensor that this is, unless it has yet to be computed."""
        first = self.operands[0]
        whole = self.formula == 0 and first.shape == self.shape and first.dtype is self.dtype
        return first if whole else None

    @property
    def places(self) -> str:
        return "".join([x.place for x in self.operands])

    @property
    def requires_grad(self) -> bool:
        return self.dtype.is_floating_point and any([x.requires_grad for x in self.operands])

    @property
    def is_finite(self) -> bool:
        return all(x.is_finite for x in self.operands)

    @property
    def pending(self) -> bool:
        return any([x.pending for x in self.operands])

    @property
    def big(self) -> bool:
        return any([x.pending and x.big for x in self.operands])  # type: ignore[attr-defined]

    def part(self, formula: Formula) -> Term:
        """Another formula of these operands."""
        formula, used = compact(formula)
        operands = tuple(self.operands[i] for i in used)
        return Term(formula, operands, broadcast([x.shape for x in operands]), self.dtype)

    def changed(
        self, change: Callable[[Tensor], Tensor], operands: Sequence[Rows], shape: Shape
    ) -> Term:
        """This term after `change`, which the same formula gives on these operands."""
        step = self.step and Step(change, self)
        return Term(self.formula, tuple(operands), shape, self.dtype, step)


class Concat(NamedTuple):
    """Terms joined along their last axis, kept apart so that a linear layer can be split."""

    parts: list[Term]


def combine(
    formula: Formula, terms: Sequence[Term], dtype: torch.dtype, step: Step | None = None
) -> Term:
    """`formula`, with each operand `i` replaced by `terms[i]`."""
    operands: dict[Rows, int] = {}
    inner = []
    for term in terms:
        numbers = [operands.setdefault(x, len(operands)) for x in term.operands]
        moved = numbers != list(range(len(numbers)))
        inner.append(renumber(term.formula, numbers.__getitem__) if moved else term.formula)
    merged = renumber(formula, inner.__getitem__)  # type: ignore[arg-type]
    return Term(merged, tuple(operands), broadcast([term.shape for term in terms]), dtype, step)


def plus(a: Term | None, b: Term) -> Term:
    return b if a is None else combine(("add", 0, 1), [a, b], b.dtype, Step(torch.add, a, b))


@lru_cache(maxsize=1024)
def length(formula: Formula) -> int:
    """How many operators `formula` has, written out."""
    return evaluate(formula, lambda _: 0, lambda _, *lengths: 1 + sum(lengths))


def uses(formula: Formula, operators: Sequence[str]) -> bool:
    return evaluate(formula, lambda _: False, lambda name, *inner: name in operators or any(inner))


def is_activation(inputs: Sequence[Term]) -> bool:
    """Whether a call on these is one on a single tensor on the edges, which fuses nothing."""
    return len(inputs) == 1 and inputs[0].rows is not None and inputs[0].places == "e"


def is_narrow(shape: Shape) -> bool:
    return prod(shape) <= NARROW
