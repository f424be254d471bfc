"""Tensors as the compiled kernels see them: addresses of rows."""

import ctypes
import mmap
import sys

import torch
from torch import Tensor

_CPU = torch.device("cpu")
_HUGE = 2**22  # bytes from which huge pages pay
if sys.platform == "linux":
    _libc = ctypes.CDLL(None)


def readable(x: Tensor) -> Tensor:
    """`x` with each row contiguous. What was expanded is cut back and not copied out."""
    if x.is_neg() or x._is_zerotensor():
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
    """Whether `x` is a dense tensor with an address. Wrappers and subclasses may have none."""
    try:
        return type(x) in _PLAIN and x.data_ptr() != 0
    except RuntimeError:
        return False


_PLAIN = (Tensor, torch.nn.Parameter)
