"""The dense layers inside the convolutions, which users may hook, wrap or replace."""

from typing import Any

from torch import Tensor, nn

from minidgl import ops, record
from minidgl.runtime import private

Linear = nn.Linear  # models that 0.1.0 pickled name it here


def is_plain(*layers: nn.Module, kind: type = nn.Linear) -> bool:
    """Whether each is a `kind` and no more: no subclass, hook, pruning or weight norm."""
    globally = not record.is_watched()  # `explain` has hooks on all modules, which only look
    return all(type(x) is kind and not private.has_hooks(x, globally) for x in layers)


def dense(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`, by the quicker `ops.linear` where nothing could tell."""
    return ops.linear(x, layer.weight, layer.bias) if is_plain(layer) else layer(x)


def width_of(layer: nn.Module) -> int | None:
    """How many features `layer` takes, unless it was replaced by a module that does not say."""
    return getattr(layer, "in_features", getattr(layer, "in_size", None))
