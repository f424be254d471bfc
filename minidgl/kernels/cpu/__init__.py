"""The compiled CPU back end: lays out a plan's arguments and runs its kernel on them.

`tiles` cuts a row of features into pieces that fit in registers, `loops` walks the edges,
`steps` and `vector` make the code for one piece, and `driver` compiles and threads it.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from minidgl.formula import Plan, Shape
from minidgl.kernels.cpu import driver, loops
from minidgl.kernels.cpu.steps import Operand, Spec
from minidgl.kernels.cpu.tiles import tile
from minidgl.kernels.portable import working_dtype

if TYPE_CHECKING:
    from minidgl.structure.topology import Topology

# Eight registers of accumulators leave room for the operands.
TILE_BYTES = 512 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 256
HUGE_PAGE = 2**21


class _Prepared(NamedTuple):
    kernel: driver.Kernel
    end: str | None  # the kernel walks the edges grouped by this end, or else in order of id
    table: Tensor
    words: tuple[int, ...]


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels.run`."""
    track = track and plan.reduce in ("max", "min")
    operands = [_readable(x) for x in operands]
    prepared = _prepare(plan, track, *[(x.shape[1:], x.dtype) for x in operands])
    shape = (topology.count(plan.to), *plan.out_shape)
    outs = (
        [_empty(shape, plan.dtype), _empty(shape, torch.int32)]
        if track
        else [_empty(shape, plan.dtype)]
    )
    if prepared.end:
        indptr, indices, eids = topology.compressed(prepared.end)
        rows, index = (
            topology.count(prepared.end),
            (indptr.data_ptr(), indices.data_ptr(), eids.data_ptr()),
        )
    else:
        rows, index = topology.num_edges, (0, topology.src.data_ptr(), topology.dst.data_ptr())
    words = [
        rows,
        topology.num_edges,
        *index,
        outs[0].data_ptr(),
        outs[-1].data_ptr(),
        *prepared.words,
    ]
    for x in operands:
        words += x.data_ptr(), x.stride(0) if x.shape[0] > 1 else 0
    driver.launch(prepared.kernel, words, (topology.num_edges + shape[0]) * (prod(plan.shape) + 16))
    return outs


@lru_cache(maxsize=1024)
def _prepare(plan: Plan, track: bool, *operands: tuple[Shape, torch.dtype]) -> _Prepared:
    shapes, dtypes = zip(*operands)
    dtype = working_dtype(plan, dtypes)
    full, (out, *tiles), table = tile(
        plan.shape, [plan.out_shape, *shapes], TILE_BYTES // dtype.itemsize
    )
    if plan.to != "e":
        end, loop = plan.to, loops.extreme if plan.reduce in ("max", "min") else loops.total
    else:
        # A dot product reads far more than it writes: grouped, it reads one end's rows once.
        wide = {
            place
            for place, shape in zip(plan.places, shapes)
            if prod(shape) >= 8 * prod(plan.out_shape)
        }
        end, loop = ("v", loops.map_grouped) if wide == {"u", "v"} else (None, loops.map_edges)
    # Naming ends "near" and "far" lets a pass and its backward pass share a kernel.
    roles = {"u": "far", "v": "far", end or "v": "near", "e": "edge", "g": "global"}
    described = (Operand(roles[p], t, d) for p, t, d in zip(plan.places, tiles, dtypes))
    spec = Spec(plan.formula, tuple(described), plan.reduce, full, out, dtype, plan.dtype,
                tiled=len(table) > 1, sums=prod(plan.shape) != prod(plan.out_shape), track=track,
                grouped=end is not None)  # fmt: skip
    words = (prod(plan.out_shape), len(table), table.data_ptr())
    return _Prepared(driver.compiled(loop, spec), end, table, words)


def _readable(x: Tensor) -> Tensor:
    """`x` with each row contiguous. What was expanded is cut back and not copied out."""
    if x.is_neg() or x._is_zerotensor():
        return x.clone(memory_format=torch.contiguous_format)
    if x.is_contiguous():
        return x
    if x.stride(0) == 0:
        return x[:1].contiguous()
    x = x[tuple(slice(None) if stride else slice(1) for stride in x.stride())]
    return x if x[:1].is_contiguous() else x.contiguous()


def _empty(shape: Shape, dtype: torch.dtype) -> Tensor:
    out = torch.empty(shape, dtype=dtype, device="cpu")
    if out.nbytes >= 2 * HUGE_PAGE and sys.platform == "linux":
        # Faulting fresh memory in by 4 KiB pages takes longer than most kernels do.
        start = -(-out.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        length = out.data_ptr() + out.nbytes - start
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return out


if sys.platform == "linux":
    _libc = ctypes.CDLL(None)


def sort_edges(keys: Tensor, values: Tensor, indptr: Tensor) -> tuple[Tensor, Tensor]:
    """See `kernels.sort_edges`."""
    slots, indices, eids = (
        indptr.clone(),
        _empty(keys.shape, torch.int32),
        _empty(keys.shape, torch.int32),
    )
    words = [len(keys), len(keys), *[x.data_ptr() for x in (slots, indices, eids, keys, values)]]
    driver.launch(driver.compiled(loops.counting_sort, None), words, 0)
    return indices, eids
