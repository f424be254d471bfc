"""The IR: a graph of `Op`s. It holds no tensor and no number of nodes or edges.

An op's `place` says what its leading axis counts, and its `shape` is that of one row.

    u  sources    v  destinations    e  edges    k  the messages that a selection picks
    t  the rows of a table    g  one row, shared by all    w  no such axis: weights and numbers

Its `kind` is one of these.

    input    a tensor; attr is its number, and whether it needs a gradient
    number   a Python number, or one for each degree; attr is its number
    gather   the row of each edge's source or destination
    lookup   table[ids]; attr says how long the table is
    reshape  the same numbers in another shape
    view     attr, a call that moves numbers within a row and computes nothing
    map      attr, an element-wise call
    rows     attr, any other call that treats each row alone
    linear   x @ weight.T + bias
    typed    x @ weights[ids]
    cat      rows joined along their last axis
    dot      one argument, or the product of two, summed to this shape
    reduce   attr (sum, mean, max or min) of each destination's messages
    softmax  over each destination's messages
    rank     the positions in each mailbox of the messages that have given ranks
    edge_at  the ids of the edges at such positions
    pick     the rows of those edges
    whole    attr, a call that needs all rows at once
    keep     its argument, computed once because it is read several times
    copy     its argument, in memory of its own
    store    a result, which the user may change; attr is its number and order of axes
    kernel   attr, a Plan: one pass over the edges
    tiles    attr, a program that runs on a few thousand edges at a time
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from minidgl.compiler.calls import Fn

Shape = tuple[int, ...]
RAGGED = -1  # the size of an axis that holds up to k messages of each node, padded to the most

VIEWS = ("reshape", "view")
ROW_WISE = (*VIEWS, "map", "rows", "linear", "typed", "lookup", "cat", "dot")


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One value. Make it with `make`, so that equal ops are one object."""

    kind: str
    args: tuple["Op", ...]
    attr: Any
    place: str
    shape: Shape
    dtype: Any  # the one that torch would give it; None for what is not a tensor
    origin: int | None  # the number of the user's call that it came from
    grad: bool

    @property
    def name(self) -> str:
        return self.attr.name if type(self.attr) is Fn else self.kind

    @property
    def width(self) -> int:
        return abs(prod(self.shape))

    @property
    def base(self) -> "Op":
        """The op whose memory this one may share."""
        return self.args[0].base if self.kind in (*VIEWS, "keep") else self

    def replace(self, **changes: Any) -> "Op":
        return make(**{name: getattr(self, name) for name in self.__slots__[:-1]} | changes)


interned: dict[tuple, Op] = {}


def make(
    kind: str,
    args: Iterable[Op],
    attr: Hashable,
    place: str,
    shape: Shape,
    dtype: torch.dtype | None,
    origin: int | None = None,
) -> Op:
    key: Any = kind, tuple(args), attr, place, tuple(shape), dtype, origin
    if key not in interned:
        grad = key[2][1] if kind == "input" else any(x.grad for x in key[1])
        grad &= dtype is not None and dtype.is_floating_point
        interned.setdefault(key, Op(*key, grad=grad and getattr(attr, "name", "") != "detach"))  # type: ignore[misc]
    return interned[key]


def ordered(outputs: Iterable[Op], enter: Callable[[Op], Any] = lambda _: True) -> list[Op]:
    """All that `outputs` need, each after its arguments. Those of an op not entered are skipped."""
    done: dict[Op, None] = {}
    stack = [(op, False) for op in reversed(list(outputs))]
    while stack:
        op, ready = stack.pop()
        if ready or not enter(op):
            done[op] = None
        elif op not in done:
            stack += [(op, True), *[(x, False) for x in reversed(op.args)]]
    return list(done)


def uses(outputs: Sequence[Op]) -> Counter[Op]:
    """How often each op is read."""
    return Counter([*outputs, *[x for op in ordered(outputs) for x in op.args]])


def rewrite(outputs: Sequence[Op], rule: Callable[[Op], Op | None]) -> tuple[Op, ...]:
    """Replace each op by `rule(op)`, unless that is None. Its arguments are rewritten first."""
    new: dict[Op, Op] = {}
    for op in ordered(outputs):
        args = tuple(new[x] for x in op.args)
        updated = op if args == op.args else op.replace(args=args)
        new[op] = rule(updated) or updated
    return tuple(new[op] for op in outputs)


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """What rows of these shapes broadcast to."""
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    axes = [set(sizes) - {1} for sizes in zip(*[padded(shape, rank) for shape in shapes])]
    if any(len(sizes) > 1 for sizes in axes):
        raise ValueError(f"{shapes} do not broadcast")
    return tuple(sizes.pop() if sizes else 1 for sizes in axes)


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def verify(outputs: Sequence[Op]) -> None:
    """Raise if an op's place, shape or dtype cannot follow from those of its arguments."""
    for op in ordered(outputs):
        if not _is_valid(op):
            args = [(x.kind, x.place, x.shape, x.dtype) for x in op.args]
            raise ValueError(f"{op.name} cannot make {op.place, op.shape, op.dtype} from {args}")


def _is_valid(op: Op) -> bool:
    x, rows = op.args[0] if op.args else op, [x for x in op.args if x.place not in "wt"]
    if op.kind in ROW_WISE and any(y.place not in (op.place, "g") for y in rows):
        return False
    match op.kind:
        case "gather" | "softmax" | "reduce":
            allowed = {"gather": ("ue", "ve"), "softmax": ("ee",), "reduce": ("ev",)}[op.kind]
            return x.place + op.place in allowed and x.shape == op.shape
        case "keep" | "copy" | "store":
            return (x.place, x.shape, x.dtype) == (op.place, op.shape, op.dtype)
        case "reshape":
            return prod(x.shape) == prod(op.shape) and x.dtype is op.dtype
        case "map":
            ranks = {len(y.shape) for y in rows}
            return ranks <= {len(op.shape)} and broadcast(y.shape for y in rows) == op.shape
        case "linear":
            return op.args[1].shape == (op.shape[-1], x.shape[-1]) and x.shape[:-1] == op.shape[:-1]
        case "cat":
            alike = all(y.shape[:-1] == op.shape[:-1] and y.dtype is op.dtype for y in op.args)
            return alike and sum(y.shape[-1] for y in op.args) == op.shape[-1]
        case "kernel":
            fits = broadcast([op.attr.shape, *[y.shape for y in rows]]) == op.attr.shape
            return fits and op.attr.places == "".join(y.place for y in rows)
    return True
