"""Refuse a tensor of messages that cannot fit, before the system kills the process for it."""

from math import prod

import torch

from minidgl.base import DGLError
from minidgl.record import Call
from minidgl.runtime import memory, private

_SMALL = 2**28  # bytes that are not worth asking the system about


def check_fits(
    call: Call, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, copies: int = 1
) -> None:
    """Raise if `copies` tensors of `shape` need more memory than this process can ever get."""
    if private.tracing() or (size := prod(shape) * dtype.itemsize) < _SMALL:
        return
    if copies * size > (room := memory.room(device)):
        why = f"Fusion was prevented by {call.stops[-1]}\n" if call.stops else ""
        raise DGLError(
            f"{call.message!r} needs messages of shape {shape} on the edges: {size / 1e9:,.1f} GB"
            f"{'' if copies == 1 else ', and as much again in buckets'}, but there is room for "
            f"{room / 1e9:,.1f} GB. {why}Use operations that fuse, or fewer edges at a time."
        )
