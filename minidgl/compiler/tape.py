"""`Tape`: the torch calls that a function made, in order, and what each returned.

The function runs on every call, but is translated only once. Calls are kept in a trie, so the
last `Step` of a tape stands for the whole program, and holds the schedules that were made for it.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from minidgl.compiler import costs, ir
from minidgl.compiler.calls import Fn
from minidgl.compiler.ir import Op, make
from minidgl.compiler.layouts import EDGES, NODES, Layout, Value, row_of, strides_of

NUMBER = make("number", (), None, "w", (), None)  # until a tape gives it a number of its own


@dataclass(eq=False, slots=True)
class Step:
    """One call, whose holes are the numbers of earlier values. An input has no call."""

    fn: Fn | None = None
    inputs: tuple[int, ...] = ()
    values: tuple[Value, ...] = ()
    pack: Any = None  # the type of its result, if that has several tensors
    window: Op | None = None  # of a selection
    has_product: bool = False  # it or an earlier one
    end: int = 0  # the number of values on the tape, up to its own
    next: dict[Any, "Step | None"] = field(default_factory=dict)
    schedules: dict[Any, Any] = field(default_factory=dict)


class PerBucket:
    """An input that has a value for each degree bucket; `formula` computes it from degrees."""

    def __init__(self, values: Any, formula: Callable | None = None) -> None:
        self.values, self.formula = values, formula


def in_bucket(x: Any, bucket: int) -> Any:
    return x.values[bucket] if type(x) is PerBucket else x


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
            step = translate(*args)
            step = remember(self.last.next, key, step and self._numbered(step))
        if step is not None:
            self.last = step
            self.values += step.values
            self.data += [None] * len(step.values)
        return step

    def add_input(self, x: Any, key: Any, describe: Callable[..., Value]) -> int:
        """Add `x`, whose type is `describe(*key)`, and return its number."""
        self.append(key, lambda: Step(values=(describe(*key),)))
        self.data[-1] = x
        return len(self.data) - 1

    def _numbered(self, step: Step) -> Step:
        """Make each of its values an input, in the IR of later calls."""
        for number, value in enumerate(step.values, self.last.end):
            op, kind = value.op, "number" if value.op.kind == "number" else "input"
            value.op = make(kind, (), (number, op.grad), op.place, op.shape, op.dtype)
            value.definition, value.step = op if step.fn else value.op, step
        step.end = self.last.end + len(step.values)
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


def tensor_input(
    place: str, shape: Layout, dtype: torch.dtype, grad: bool, order: Any, device: torch.device
) -> Value:
    """The type of a real tensor. Unless it is a weight, `shape` is that of a row."""
    layout = shape if place == "w" else (EDGES if place == "e" else NODES, *shape)
    op = make("input", (), (None, grad), place, row_of(layout), dtype)
    strides = ((0,) * len(shape),) * 2 if place == "w" else strides_of(layout, order)
    return Value(tuple(layout), dtype, strides, op, device=device)


def number_input(kind: Any, may_vary: bool) -> Value:
    """The type of a Python number. One that `may_vary` can differ between degree buckets."""
    return Value((), kind, (), NUMBER, role=may_vary)
