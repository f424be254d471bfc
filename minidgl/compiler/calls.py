"""Torch calls as data: hashable, with holes where their inputs go."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

NESTED = frozenset({tuple, list, torch.Size, dict, slice})


class Hole:
    """An argument that is known only when a call is made, and is not one of its inputs."""


GRAPH = Hole()


def flattened(x: Any) -> list[Any]:
    """Everything in nested arguments, in order."""
    kind = type(x)
    if kind not in NESTED:
        return [x]
    found = []
    for item in x.values() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x:
        if type(item) not in NESTED:
            found.append(item)
        elif item:
            found += flattened(item)
    return found


def frozen(x: Any, describe: Callable[[Any], Any]) -> tuple:
    """Nested arguments as nested tuples. `describe` turns each into an input's number, a `Hole`,
    or a `literal`."""
    kind = type(x)
    items = x.items() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x
    return kind, *[frozen(y, describe) if type(y) in NESTED else describe(y) for y in items]


def literal(x: Any) -> tuple:
    """A constant, with its type, since 1, 1.0 and True are equal but mean different calls."""
    return type(x), x


def thawed(x: tuple, fill: Callable[[Any], Any]) -> Any:
    """The inverse of `frozen`, with `fill(hole)` in each hole."""
    items = [
        fill(y) if type(y) is not tuple else thawed(y, fill) if y[0] in NESTED else y[1]
        for y in x[1:]
    ]
    return slice(*items) if x[0] is slice else tuple(items) if x[0] is torch.Size else x[0](items)


def mapped(change: Callable[[Any], Any], x: Any) -> Any:
    """`change` applied to everything in nested arguments."""
    items: list[Any] = []
    shape = frozen(x, lambda y: items.append(y) or len(items) - 1)  # type: ignore[func-returns-value]
    return thawed(shape, lambda i: change(items[i]))


class Fn(NamedTuple):
    """`func(*args, **kwargs)`, or the result number `item` of that."""

    name: str  # the same for every spelling of one function
    func: Any
    args: tuple
    kwargs: tuple
    item: int | None = None

    def arguments(self, fill: Callable[[Any], Any]) -> tuple[tuple, dict[str, Any]]:
        return thawed(self.args, fill), thawed(self.kwargs, fill) if len(self.kwargs) > 1 else {}

    def run(self, graph: Any, *inputs: Any) -> Any:
        """Make the call, with all its results."""
        args, kwargs = self.arguments(lambda i: graph if i is GRAPH else inputs[i])
        return self.func(*args, **kwargs)

    def on(self, inputs: Sequence[Any]) -> tuple[tuple, dict[str, Any]]:
        """The arguments, with these inputs."""
        return self.arguments(lambda i: i if i is GRAPH else inputs[i])
