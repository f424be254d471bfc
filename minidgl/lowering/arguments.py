"""Walks over the nested arguments of a torch call."""

from collections.abc import Callable
from typing import Any

import torch


def mapped(change: Callable[[Any], Any], x: Any) -> Any:
    """`change` applied to everything in the arguments of a torch call."""
    if type(x) is tuple or type(x) is list:
        return type(x)([mapped(change, item) for item in x])
    if type(x) is torch.Size:
        items = tuple(map(change, x))
        return torch.Size(items) if all(type(item) is int for item in items) else items
    if type(x) is dict:
        return {name: mapped(change, item) for name, item in x.items()}
    if type(x) is slice:
        return slice(*mapped(change, (x.start, x.stop, x.step)))
    return change(x)


def flattened(x: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, x)  # which also opens a torch.Size
    return found
