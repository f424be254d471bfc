"""When a layer may run a quicker rearrangement of its formula in place of the formula itself."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from minidgl import config
from minidgl.nn.layer import RowFn
from minidgl.runtime import private


def may_skip(parts: Iterable[nn.Module], *kinds: type) -> bool:
    """Whether a second body may use the weights of these `parts` and not call them.

    Each must be exactly one of `kinds`: no subclass, hook, pruning or weight norm.
    """
    stock = (type(part) in kinds and not private.has_hooks(part) for part in parts)
    return config.backend != "reference" and all(stock)


def can_read_values() -> bool:
    """Whether a layer may branch on the values in a tensor."""
    return not (private.tracing() or private.transforming())


def all_finite(values: Iterable[object]) -> bool:
    """Whether no rearrangement can move a NaN or an infinity. It waits for the device once."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    totals = [x.detach().sum(dtype=torch.promote_types(x.dtype, torch.float32)) for x in tensors]
    return not totals or bool(torch.stack(totals).isfinite().all())


class RelationForm(NamedTuple):
    """A layer as σ(Σⱼ cⱼᵢ hⱼ `weight`ᵀ + `bias`), for `batched_relations`.

    With attention, hᵢ `weight_dst`ᵀ goes into the scores. Without, it is added to the result.
    """

    settings: tuple  # for c: the degrees' two powers; or attention's heads, slope and dropout
    activation: RowFn | None
    weight: Tensor
    bias: Tensor | None
    weight_dst: Tensor | None = None
    attn_src: Tensor | None = None
    attn_dst: Tensor | None = None


def drop_rate(dropout: nn.Module) -> float:
    """The share that a stock dropout drops now."""
    return dropout.p if isinstance(dropout, nn.Dropout) and dropout.training else 0.0
