"""The tensor helpers of `dgl.backend`. There is one back end, and it is torch.

Those that take torch's own arguments are torch's functions.
"""

import builtins
from collections.abc import Sequence
from numbers import Number
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.types import Device

backend_name = "pytorch"
bfloat16, float16, float32, float64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
uint8, int8, int16, int32, int64 = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
bool = torch.bool

is_tensor, no_grad, clone = torch.is_tensor, torch.no_grad, torch.clone
reshape, squeeze, unsqueeze = torch.reshape, torch.squeeze, torch.unsqueeze
zeros_like, swapaxes = torch.zeros_like, torch.swapaxes
exp, sqrt, inverse, clamp, cumsum = torch.exp, torch.sqrt, torch.inverse, torch.clamp, torch.cumsum
equal, logical_not, logical_and = torch.eq, torch.logical_not, torch.logical_and
mean, reduce_mean, reduce_sum = torch.mean, torch.mean, torch.sum
reduce_max, reduce_min, floor_div = torch.max, torch.min, torch.floor_divide
sort_1d, repeat = torch.sort, torch.repeat_interleave
zerocopy_from_numpy, as_scalar = torch.as_tensor, methodcaller("item")
cat, stack, split, sum, argsort = torch.cat, torch.stack, torch.split, torch.sum, torch.argsort
astype, copy_to = Tensor.type, Tensor.to
shape, ndim, dtype, context = map(attrgetter, ["shape", "ndim", "dtype", "device"])


def tensor(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`data` as a tensor, shared where it can be. One number becomes a vector."""
    if isinstance(data, list) and data and is_tensor(data[0]) and data[0].ndim == 0:
        data = torch.stack(data)  # keeps their gradients
    return torch.as_tensor([data] if isinstance(data, Number) else data, dtype=dtype)


def asnumpy(input: Tensor) -> np.ndarray:
    """The values of a tensor as a NumPy array, whatever its device or layout."""
    return input.to_dense().numpy(force=True)


zerocopy_to_numpy = asnumpy


def cpu() -> torch.device:
    """The device of that name."""
    return torch.device("cpu")


def device_type(ctx: str | torch.device) -> str:
    """Such as `"cpu"` or `"cuda"`."""
    return torch.device(ctx).type


def max(input: Tensor, dim: int) -> Tensor:
    """The largest values along `dim`, without their places."""
    return input.max(dim).values


def min(input: Tensor, dim: int) -> Tensor:
    """The smallest values along `dim`, without their places."""
    return input.min(dim).values


def softmax(input: Tensor, dim: int = -1) -> Tensor:
    """The softmax along `dim`."""
    return input.softmax(dim)


def topk(input: Tensor, k: int, dim: int, descending: builtins.bool = True) -> Tensor:
    """The `k` largest values along `dim`, or the smallest."""
    return input.topk(k, dim, descending).values


def argtopk(input: Tensor, k: int, dim: int, descending: builtins.bool = True) -> Tensor:
    """The places of the values that `topk` gives."""
    return input.topk(k, dim, descending).indices


def allclose(x: Tensor, y: Tensor, rtol: float = 1e-4, atol: float = 1e-4) -> builtins.bool:
    """`torch.allclose`, with wider tolerances."""
    return x.allclose(y, rtol, atol)


def unique(
    input: Tensor, return_inverse: builtins.bool = False, return_counts: builtins.bool = False
) -> Any:
    """The distinct values, sorted."""
    return input.unique(return_inverse=return_inverse, return_counts=return_counts)


def nonzero_1d(input: Tensor) -> Tensor:
    """The places in a vector that are not zero."""
    return input.nonzero().flatten()


def gather_row(data: Tensor, row_index: Tensor) -> Tensor:
    """The rows of `data` that `row_index` lists."""
    return data.index_select(0, row_index)


def scatter_row(data: Tensor, row_index: Tensor, value: Tensor) -> Tensor:
    """A copy of `data`, with `value` in those rows."""
    return data.index_copy(0, row_index.long(), value)


def boolean_mask(input: Tensor, mask: Any) -> Tensor:
    """The rows where `mask` is true."""
    return input[torch.as_tensor(mask).bool()]


def slice_axis(data: Tensor, axis: int, begin: int, end: int) -> Tensor:
    """The part `begin:end` of one axis."""
    return data.narrow(axis, begin, end - begin)


def zeros(shape: Sequence[int], dtype: torch.dtype, ctx: Device) -> Tensor:
    """Zeros on the device `ctx`."""
    return torch.zeros(shape, dtype=dtype, device=ctx)


def ones(shape: Sequence[int], dtype: torch.dtype, ctx: Device) -> Tensor:
    """Ones on the device `ctx`."""
    return torch.ones(shape, dtype=dtype, device=ctx)


def full_1d(length: int, fill_value: float, dtype: torch.dtype, ctx: Device) -> Tensor:
    """A vector that repeats one value."""
    return torch.full([length], fill_value, dtype=dtype, device=ctx)


def randint(shape: Sequence[int], dtype: torch.dtype, ctx: Device, low: int, high: int) -> Tensor:
    """Integers drawn from `low` up to `high`."""
    return torch.randint(low, high, shape, dtype=dtype, device=ctx)


def uniform(
    shape: Sequence[int], dtype: torch.dtype, ctx: Device, low: float, high: float
) -> Tensor:
    """Numbers drawn uniformly between `low` and `high`."""
    return torch.empty(shape, dtype=dtype, device=ctx).uniform_(low, high)


def arange(start: int, stop: int, dtype: torch.dtype = int64, ctx: Device = None) -> Tensor:
    """The integers from `start` up to `stop`."""
    return torch.arange(start, stop, dtype=dtype, device=ctx)


def rand_shuffle(arr: Tensor) -> Tensor:
    """The rows in a random order."""
    return arr[torch.randperm(arr.shape[0])]


def pad_packed_tensor(
    input: Tensor, lengths: Any, value: float, l_min: int | None = None
) -> Tensor:
    """Runs of rows of these `lengths`, as `(runs, longest or l_min, ...)`, padded with `value`."""
    lengths = torch.as_tensor(lengths, device=input.device)
    used = _used(lengths, builtins.max(int(lengths.max()), l_min or 0))
    return input.new_full((*used.shape, *input.shape[1:]), value).index_put((used,), input)


def pack_padded_tensor(input: Tensor, lengths: Any) -> Tensor:
    """The inverse of `pad_packed_tensor`."""
    return input[_used(torch.as_tensor(lengths, device=input.device), input.shape[1])]


def _used(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=lengths.device) < lengths[:, None]
