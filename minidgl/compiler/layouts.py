"""Tensors as the user's function sees them: some axes count edges, nodes or messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from minidgl.compiler.calls import Hole
from minidgl.compiler.ir import RAGGED, Op, Shape


class Axis(Hole):
    """An axis whose size depends on the graph, and the sizes that two small samples give it."""

    def __init__(self, name: str, *samples: int, window: Op | None = None) -> None:
        self.name, self.samples = name, samples
        self.window = window  # of a ragged axis: which messages it holds
        self.is_ordered = True  # or torch leaves their order open, so nothing may depend on it


EDGES, NODES, MESSAGES = Axis("edges", 2, 3), Axis("nodes", 2, 3), Axis("messages", 3, 5)
# The length of a table: a few kinds, many, or more than there are edges.
FEW, MANY, VAST = (Axis(name, 1, 1) for name in ("few", "many", "vast"))
Layout = tuple[Any, ...]  # a shape as the user sees it: ints and `Axis`


def is_lead(size: Any) -> bool:
    """Whether the IR folds this axis into the one that counts rows."""
    return size is EDGES or size is NODES or size is MESSAGES


def are_features(sizes: Sequence[Any]) -> bool:
    return all(type(n) is int for n in sizes)


def place_of(layout: Layout) -> str:
    return "e" if EDGES in layout or MESSAGES in layout else "v"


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
    def root(self) -> int:
        """The number of the value that owns its memory, which may be itself."""
        return self.number if self.base is None else self.base

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes, from the outermost in memory to the innermost; or (), if it is contiguous."""
        sizes = [n if type(n) is int else n.samples[1] for n in self.shape]
        spans = [stride or float("inf") for stride in self.strides[1]]
        moving = iter(sorted((i for i, n in enumerate(sizes) if n > 1), key=lambda i: -spans[i]))
        order = [next(moving) if n > 1 else i for i, n in enumerate(sizes)]
        return () if order == sorted(order) else tuple(order)


def dense(layout: Layout, dtype: torch.dtype, op: Op | None = None) -> Value:
    return Value(layout, dtype, strides_of(layout), op)
