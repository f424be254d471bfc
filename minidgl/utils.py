"""Helpers for layers that work on ordinary graphs, bipartite graphs and blocks alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from minidgl.base import DGLError


def is_mapping(x: object) -> bool:
    """Whether `x` works as a dict. Torch's `ParameterDict` does, but is no `Mapping`."""
    return isinstance(x, (Mapping, nn.ParameterDict))


def expand_as_pair(input_: Any, g: Any = None) -> tuple[Any, Any]:
    """Features, or sizes, for the sources and for the destinations.

    A tuple is that already. On a block, the destinations are the first sources.
    """
    if isinstance(input_, tuple):
        return input_
    if g is not None and g.is_block:
        if is_mapping(input_):
            return input_, {ntype: x[: g.num_dst_nodes(ntype)] for ntype, x in input_.items()}
        return input_, input_[: g.num_dst_nodes()]
    return input_, input_


def check_eq_shape(input_: Any) -> None:
    """Raise unless the rows of the source and destination features have one shape."""
    src, dst = (tuple(x.shape[1:]) for x in expand_as_pair(input_))
    if src != dst:
        raise DGLError(
            f"Source features have rows of shape {src} and destination features {dst}; "
            "they must match."
        )


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn(x, *args, **kwargs)` for each value of a dict, each item of a list, or `data` itself.

    >>> apply_each({"user": -1, "item": 2}, abs)
    {'user': 1, 'item': 2}
    """
    if is_mapping(data):
        return {key: fn(x, *args, **kwargs) for key, x in data.items()}
    if isinstance(data, Sequence) and not isinstance(data, str):
        return [fn(x, *args, **kwargs) for x in data]
    return fn(data, *args, **kwargs)
