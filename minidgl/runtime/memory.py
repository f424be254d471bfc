"""Memory: tensors as compiled code sees them, and how much more the process can get."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.runtime import private

T = TypeVar("T")
_CPU = torch.device("cpu")
_PLAIN = (Tensor, torch.nn.Parameter)
_HUGE = 2**22  # bytes from which huge pages pay
_SMALL = 2**28  # bytes that are not worth asking the system about
if sys.platform == "linux":
    _libc = ctypes.CDLL(None)


def readable(x: Tensor) -> Tensor:
    """`x` with each row contiguous. A broadcast axis is cut to size 1, and not copied."""
    if x.is_neg():
        return x.clone(memory_format=torch.contiguous_format)
    if x.is_contiguous():
        return x
    if x.stride(0) == 0:
        return x[:1].contiguous()
    x = x[tuple(slice(None) if stride else slice(1) for stride in x.stride())]
    return x if x[:1].is_contiguous() else x.contiguous()


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device = _CPU) -> Tensor:
    """`torch.empty`, on huge pages if it is large."""
    out = torch.empty(*shape, dtype=dtype, device=device)
    if out.nbytes >= _HUGE and out.is_cpu and sys.platform == "linux":
        # Faulting fresh memory in by 4 KiB pages takes longer than most kernels do.
        start = -(-out.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        length = out.data_ptr() + out.nbytes - start
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return out


def has_memory(x: Tensor) -> bool:
    """Whether `x` is a dense tensor whose memory is all there, as a wrapper's may not be."""
    try:
        if type(x) not in _PLAIN or (x.data_ptr() == 0 and x.numel()):
            return False
        if x.is_contiguous():
            end = x.storage_offset() + x.numel()
        else:
            end = x.storage_offset() + 1 + sum([(n - 1) * s for n, s in zip(x.shape, x.stride())])
        return end * x.element_size() <= x.untyped_storage().nbytes()
    except RuntimeError:
        return False


def check_room(size: float, what: str, advice: str, device: torch.device = _CPU) -> None:
    """Raise if `what` needs more bytes than there are, for which the process would be killed."""
    if size > _SMALL and size > (free := room(device)):
        raise DGLError(
            f"{what} needs {size / 1e9:,.1f} GB, but there is room for {free / 1e9:,.1f} GB. "
            + advice
        )


def room(device: torch.device = _CPU) -> float:
    """The most bytes that this process could still get on `device`. Asking takes 0.3 ms."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or sys.platform != "linux":  # elsewhere, swap grows as needed
        return inf
    import psutil

    process, total = psutil.Process(), psutil.virtual_memory().total
    container = Path("/sys/fs/cgroup/memory.max")  # which psutil does not read
    if container.exists() and (limit := container.read_text("ascii").strip()).isdigit():
        total = min(total, int(limit))
    used, cap = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
    free = total + psutil.swap_memory().total - (used.rss - used.shared)
    return free if cap == psutil.RLIM_INFINITY else min(free, cap - used.vms)


def lasting(make: Callable[[], T]) -> T:
    """Run `make` outside inference mode and `torch.func`, whose tensors cannot outlive them."""
    make = private.unseen(make)
    if not torch.is_inference_mode_enabled() and not private.in_func_transform():
        return make()
    with torch.inference_mode(False), private.outside_func_transforms():
        return make()


def own_ids(ids: Tensor) -> Tensor:
    """An int32 copy of `ids` that can be cached: see `lasting`."""
    return lasting(
        lambda: empty(ids.shape, torch.int32, ids.device).copy_(torch.func.debug_unwrap(ids))
    )
