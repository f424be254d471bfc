"""Initialisers: the values of rows that nothing else has written."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Initializer = Callable[[tuple[int, ...], torch.dtype, torch.device, Any], Tensor]


def zero_initializer(
    shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, id_range: Any
) -> Tensor:
    """Zeros of `shape` on the device `ctx`, for the rows in the slice `id_range`. The default."""
    return torch.zeros(shape, dtype=dtype, device=ctx)
