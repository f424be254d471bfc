"""Walks over the nested arguments of a torch call. They are most of what tracing costs."""

from collections.abc import Callable
from typing import Any

import torch

_NESTED = frozenset({tuple, list, torch.Size, dict, slice})


def mapped(change: Callable[[Any], Any], x: Any) -> Any:
    """`change` applied to everything in `x`."""
    kind = type(x)
    if kind is dict:
        return {name: mapped(change, item) for name, item in x.items()} if x else {}
    if kind is slice:
        return slice(change(x.start), change(x.stop), change(x.step))
    if kind not in _NESTED:
        return change(x)
    items = [mapped(change, item) if type(item) in _NESTED else change(item) for item in x]
    if kind is torch.Size and not all(type(item) is int for item in items):
        kind = tuple
    return kind(items)


def flattened(x: Any) -> list[Any]:
    """Everything in `x`, in order."""
    kind = type(x)
    if kind not in _NESTED:
        return [x]
    found = []
    for item in x.values() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x:
        if type(item) not in _NESTED:
            found.append(item)
        elif item:
            found += flattened(item)
    return found


def outline(describe: Callable[[Any], Any], x: Any) -> Any:
    """A key that is equal for arguments that are nested alike and described alike."""
    kind = type(x)
    items = x.items() if kind is dict else (x.start, x.stop, x.step) if kind is slice else x
    return kind, *[outline(describe, y) if type(y) in _NESTED else describe(y) for y in items]
