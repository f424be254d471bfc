"""Initialisers: the values of rows that nothing else has written."""

import torch
from torch import Tensor

from minidgl.core.frame import Initializer

__all__ = ["Initializer", "zero_initializer"]


def zero_initializer(
    shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, id_range: slice
) -> Tensor:
    """Zeros of `shape` on the device `ctx`, for the rows in the slice `id_range`. The default."""
    return torch.zeros(shape, dtype=dtype, device=ctx)
