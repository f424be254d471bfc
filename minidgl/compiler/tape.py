"""`Tape`: the torch calls that a function made, in order, and what each returned.

The function runs on every call, but is translated only once. Calls are kept in a trie, so the
last `Step` of a tape stands for the whole program, and holds the schedules that were made for it.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from minidgl.compiler import costs, ir
from minidgl.compiler.calls import Fn, Hole
from minidgl.compiler.ir import RAGGED, Op, Shape, make


class Axis(Hole):
    """An axis whose size depends on the graph, and the sizes that two small samples give it."""

    window: Op | None = None  # of a ragged axis: which messages it holds

    def __init__(self, name: str, *samples: int) -> None:
        self.name, self.samples = name, samples


EDGES, NODES, MESSAGES = Axis("edges", 2, 3), Axis("nodes", 2, 3), Axis("messages", 3, 5)
# The length of a table: a few kinds, many, or more than there are edges.
FEW, MANY, VAST = (Axis(name, 1, 1) for name in ("few", "many", "vast"))
Layout = tuple[Any, ...]  # a shape as the user sees it: ints and `Axis`


def is_lead(size: Any) -> bool:
    """Whether the IR folds this axis into the one that counts rows."""
    return size is EDGES or size is NODES or size is MESSAGES


def row_of(layout: Layout) -> Shape:
    return tuple(n if type(n) is int else RAGGED for n in layout if not is_lead(n))


def strides_of(layout: Layout, order: Iterable[int] | None = None) -> tuple[Shape, ...]:
    """The strides of each sample of a dense tensor, whose axes lie in memory in `order`."""
    shapes = [[n if type(n) is int else n.samples[i] for n in layout] for i in range(2)]
    order = list(order or range(len(layout)))
    return tuple(torch.empty_permuted(shape, order, device="meta").stride() for shape in shapes)


@dataclass(eq=False)
class Value:
    """The type of a tensor or a number that the function handled, and its meaning in the IR."""

    shape: Layout
    dtype: Any  # for a Python number, its type
    strides: tuple[Shape, ...]
    op: Any = None  # once it is on a tape, an input that stands for `definition`
    base: int | None = None  # the value whose memory it shares
    role: Any = None  # what else later calls must know; see `rules.selection`
    device: torch.device | None = None  # of a weight
    definition: Any = None
    step: Any = None

    @property
    def number(self) -> int:
        return self.op.attr[0]

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes, from the outermost in memory to the innermost."""
        sizes = [n if type(n) is int else n.samples[1] for n in self.shape]
        spans = [stride or float("inf") for stride in self.strides[1]]
        moving = iter(sorted((i for i, n in enumerate(sizes) if n > 1), key=lambda i: -spans[i]))
        return tuple(next(moving) if n > 1 else i for i, n in enumerate(sizes))


@dataclass(eq=False, slots=True)
class Step:
    """One call, whose holes are the numbers of earlier values. An input has no call."""

    fn: Fn | None = None
    inputs: tuple[int, ...] = ()
    values: tuple[Value, ...] = ()
    pack: Any = None  # the type of its result, if that has several tensors
    window: Op | None = None  # of a selection
    has_product: bool = False  # it or an earlier one
    next: dict[Any, "Step | None"] = field(default_factory=dict)
    schedules: dict[Any, Any] = field(default_factory=dict)


class PerBucket:
    """An input that has a value for each degree bucket; `formula` computes it from degrees."""

    def __init__(self, values: Any, formula: Callable | None = None) -> None:
        self.values, self.formula = values, formula


class _Cache:
    roots: dict[Any, Step] = {}  # noqa: RUF012
    size = 0


def remember(table: dict, key: Any, entry: Any) -> Any:
    """Add an entry to the trie. When that is full, later tapes start a new one."""
    _Cache.size += 1
    if _Cache.size > costs.PROGRAMS:
        forget()
    return table.setdefault(key, entry)


def forget() -> None:
    """Empty the cache of programs and schedules."""
    _Cache.roots, _Cache.size, ir.interned = {}, 0, {}


class Tape:
    """What one run of a function did. `modes` is all else that its translation depends on."""

    def __init__(self, modes: Any) -> None:
        self.last = _Cache.roots.get(modes) or remember(_Cache.roots, modes, Step())
        self.values: list[Value] = []
        self.data: list[Any] = []  # each value's tensor or number, if there is one yet
        self.lines: dict[int, tuple[str, int]] = {}
        self.labels: dict[int, str] = {}  # the names of fields

    def branch(self) -> "Tape":
        """A tape that goes on from here, and leaves this one as it is."""
        other = object.__new__(Tape)
        other.last, other.values, other.data = self.last, self.values[:], self.data[:]
        other.lines, other.labels = dict(self.lines), dict(self.labels)
        return other

    def append(self, key: Any, translate: Callable[..., Step | None], *args: Any) -> Step | None:
        """Add the step that `key` identifies, which `translate(*args)` makes if it is new."""
        if (step := self.last.next.get(key, ...)) is ...:
            step = remember(self.last.next, key, self._numbered(translate(*args)))
        if step is not None:
            self.last = step
            self.values += step.values
            self.data += [None] * len(step.values)
        return step

    def add_input(self, x: Any, key: Any, describe: Callable[..., Value]) -> int:
        """Add `x`, whose type is `describe(*key)`, and return its number."""
        self.append(key, _input, describe, key)
        self.data[-1] = x
        return len(self.data) - 1

    def truncate(self, last: Step, count: int) -> None:
        """Go back to when the tape had `count` values."""
        self.last = last
        del self.values[count:], self.data[count:]

    def _numbered(self, step: Step | None) -> Step | None:
        for number, value in enumerate(step.values if step else (), len(self.values)):
            op, kind = value.op, "number" if value.op.kind == "number" else "input"
            value.op = make(kind, (), (number, op.grad), op.place, op.shape, op.dtype)
            value.definition, value.step = op if step.fn else value.op, step  # type: ignore[union-attr]
        if step:
            step.has_product |= self.last.has_product
        return step

    def needed(self, wanted: Iterable[int], known: Container[int]) -> list[int]:
        """`wanted` and what they are computed from, oldest first, as far back as what is known."""
        found, waiting = set(), list(wanted)
        while waiting:
            if (i := waiting.pop()) not in found:
                found.add(i)
                waiting += () if i in known else self.values[i].step.inputs
        return sorted(found)


def _input(describe: Callable[..., Value], key: Any) -> Step:
    return Step(values=(describe(*key),))


def tensor_input(
    place: str, shape: Layout, dtype: torch.dtype, grad: bool, order: Any, device: Any = None
) -> Value:
    """The type of a real tensor. Unless it is a weight, `shape` is that of a row."""
    layout = shape if place == "w" else (EDGES if place == "e" else NODES, *shape)
    op = make("input", (), (None, grad), place, row_of(layout), dtype)
    strides = ((0,) * len(shape),) * 2 if place == "w" else strides_of(layout, order)
    return Value(tuple(layout), dtype, strides, op, device=device)


def number_input(kind: Any, may_vary: bool) -> Value:
    """The type of a Python number. One that `may_vary` can differ between degree buckets."""
    return Value((), kind, (), make("number", (), None, "w", (), None), role=may_vary)
