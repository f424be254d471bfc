"""Tensors on the edges: record them, and refuse one that would get the process killed."""

from math import prod

import torch

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.record import Call, Stop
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


def note_stored(call: Call, message: object, sent: Frame, read: list[Frame]) -> None:
    """Record the messages that the generic route made, unless they are fields that were read."""
    if not private.tracing():
        call.stops.append(Stop.at(message, "lowering is off, or does not apply here"))
        given = [x for frame in read for x in frame.columns.values()]
        for x in sent.values():
            if not any(x is y for y in given):
                call.on_edges(x)
