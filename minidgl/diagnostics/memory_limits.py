"""Tensors on the edges: record them, and refuse one that would get the process killed."""

from math import prod

import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields
from minidgl.ops.operands import check_operand
from minidgl.record import Call, Stop
from minidgl.runtime import memory, private


def check_fits(
    call: Call, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, copies: int = 1
) -> None:
    """Raise if `copies` tensors of `shape` need more memory than this process can ever get."""
    if private.tracing() or (size := copies * prod(shape) * dtype.itemsize) < 2**28:
        return
    why = f"Fusion was prevented by {call.stops[-1]}\n" if call.stops else ""
    what = f"{call.message!r}, with messages of shape {shape} on the edges"
    what += (
        "," if copies == 1 else f" of {size / copies / 1e9:,.1f} GB and as much again in buckets,"
    )
    memory.check_room(
        size, what, why + "Use operations that fuse, or fewer edges at a time.", device
    )


def check_gather(call: object, topology: Topology, x: Tensor, place: str) -> None:
    """Raise unless the field `x` can be gathered to the edges."""
    if x.shape[:1] != (topology.count(place),):  # it has been resized in place
        check_operand(topology, x, place, "A field of the nodes")
    call = call if isinstance(call, Call) else Call("The function", None)
    check_fits(call, (topology.num_edges, *x.shape[1:]), x.dtype, x.device)


def note_stored(call: Call, message: object, sent: Fields, edges: EdgeBatch) -> None:
    """Record the messages that the generic route made, unless they are fields that were read."""
    if not private.tracing():
        call.stops.append(Stop.at(message, "lowering is off, or does not apply here"))
        given = [x for frame in (edges.src, edges.dst, edges.data) for x in frame.columns.values()]
        for x in sent.values():
            if not any(x is y for y in given):
                call.on_edges(x)
