"""From a plan and its operands to a compiled loop, and the words of its job."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.core.formula import SOFTMAX, Plan, Shape
from minidgl.core.reference import working_dtype
from minidgl.kernels.cpu import edge_loops
from minidgl.kernels.cpu.loop_writer import LoopWriter, Operand, Spec
from minidgl.kernels.cpu.register_tiles import tile
from minidgl.kernels.portable import check_shapes
from minidgl.runtime import llvm, private
from minidgl.runtime.llvm_builder import build
from minidgl.runtime.memory import readable

# Eight vector registers hold a tile, which leaves the rest for the operands.
AVX512 = "+avx512f" in llvm.features() and torch.backends.cpu.get_cpu_capability() == "AVX512"
TILE_BYTES = 512 if AVX512 else 256
CACHED = 2**23  # bytes that the cache serves so quickly that prefetching them only costs time


class Prepared(NamedTuple):
    """What a launch needs, cached for a plan and its operands' row shapes and dtypes."""

    loop: Any  # None if LLVM could not build it
    spec: Spec
    end: str | None  # the loop walks the edges grouped by this end, or else in order of id
    cost: int  # of one edge, in numbers handled
    scattered: list[int]  # the operands that are read out of order
    words: list[int]  # from OUT_STRIDE to TABLE
    table: Tensor


def prepare(
    plan: Plan, operands: Sequence[Tensor], track: bool, loop: Any = None
) -> tuple[Prepared, list[int], Any]:
    """The loop, the job's words from OUT_STRIDE on, and tensors to keep alive while it runs."""
    words: list[int] = []
    rows, alive = [], []
    for x in operands:
        x = readable(x)
        shape = x.shape
        rows.append((shape[1:], x.dtype))
        words += x.data_ptr(), x.stride(0) if shape[0] > 1 else 0
        alive.append(x)
    prepared, size = _prepare(plan, track, loop, *rows), 0
    for i in prepared.scattered:
        size += alive[i].nbytes
    return prepared, [*prepared.words, size > CACHED, *words], alive


@lru_cache(maxsize=1024)
def _prepare(plan: Plan, track: bool, loop: Any, *operands: tuple[Shape, torch.dtype]) -> Prepared:
    shapes, dtypes = zip(*operands)
    check_shapes(plan, shapes)
    dtype = working_dtype(plan, dtypes)
    lanes = TILE_BYTES // dtype.itemsize
    if len(operands) < 3 and plan.reduce in ("sum", "mean"):  # few registers go to the operands
        lanes += lanes // 2
    with private.outside_func_transforms():
        full, (out, *tiles), table = tile(plan.shape, [plan.out_shape, *shapes], lanes)
    extreme, width = plan.reduce in ("max", "min"), prod(plan.shape)
    if loop:  # the caller's own
        end: str | None = plan.to
    elif plan.reduce in SOFTMAX:
        end, loop = SOFTMAX[plan.reduce], edge_loops.softmax
    elif plan.to != "e":
        end, loop = plan.to, edge_loops.extreme if extreme else edge_loops.total
    else:
        end, loop = None, edge_loops.map_edges
    # Naming the ends "near" and "far" lets a pass and its backward pass share a loop.
    near, far = "uv" if plan.to == "u" else "vu"
    roles = {near: "near", far: "far", "e": "edge", "g": "global"}
    spec = Spec(
        plan.formula,
        tuple(Operand(roles[p], t, d) for p, t, d in zip(plan.places, tiles, dtypes)),
        "softmax" if plan.reduce in SOFTMAX else plan.reduce,
        tile=full,
        out_tile=out,
        dtype=dtype,
        out_dtype=plan.dtype,
        tiled=len(table) > 1,
        sums=width != prod(plan.out_shape),
        track=track,
        grouped=end is not None,
    )
    words = [prod(plan.out_shape), len(table), table.data_ptr()]
    cost = (width + 24) * (4 if loop is edge_loops.softmax else 1)
    built = build(loop, LoopWriter, spec)
    return Prepared(built, spec, end, cost, spec.scattered, words, table)
