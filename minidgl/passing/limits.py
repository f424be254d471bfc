"""Refuse a tensor of messages that cannot fit, before the system kills the process for it."""

import os
import sys
from math import inf, prod
from pathlib import Path

import torch

from minidgl.base import DGLError
from minidgl.record import Call

_SMALL = 2**28  # bytes that are not worth asking the system about


def check_fits(
    call: Call, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, copies: int = 1
) -> None:
    """Raise if `copies` tensors of `shape` need more memory than this process can ever get."""
    if torch.compiler.is_compiling() or (size := prod(shape) * dtype.itemsize) < _SMALL:
        return
    if copies * size > (room := _room(device)):
        why = f"Fusion was prevented by {call.stops[-1]}\n" if call.stops else ""
        raise DGLError(
            f"{call.message!r} needs messages of shape {shape} on the edges: {size / 1e9:,.1f} GB"
            f"{'' if copies == 1 else ', and as much again in buckets'}, but there is room for "
            f"{room / 1e9:,.1f} GB. {why}Use operations that fuse, or fewer edges at a time."
        )


def _room(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or sys.platform != "linux":  # elsewhere, swap grows as needed
        return inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    mapped, resident, shared = (
        int(n) * page for n in Path("/proc/self/statm").read_text().split()[:3]
    )
    swap = int(Path("/proc/meminfo").read_text().split("SwapTotal:")[1].split()[0]) * 1024
    limits = [os.sysconf("SC_PHYS_PAGES") * page]
    if (container := Path("/sys/fs/cgroup/memory.max")).exists() and (
        text := container.read_text().strip()
    ).isdigit():
        limits.append(int(text))
    room = min(limits) + swap - (resident - shared)
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return room if cap == resource.RLIM_INFINITY else min(room, cap - mapped)
