"""The Triton kernels: one that maps over edges and one that reduces them.

A block has three axes: edges or rows, the features that are kept, and those that are summed.
`MESSAGE` evaluates the formula on a block; see `formula_source.py`. Each row of a result is
added up by one program, in order of edge id and with no atomics, so results repeat bit for bit.
"""

import triton
import triton.language as tl

# A new graph must not make Triton compile another kernel, which would not have been checked.
_OF_GRAPH = ["count", "src", "dst", "offsets", "indices", "eids", "ends", "degrees"]


@triton.jit
def _axes(ROWS: tl.constexpr, KEPT: tl.constexpr):
    """This program's rows and kept features. Rows are 64-bit, since offsets are made from them."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return rows[:, None, None], (tl.program_id(1) * KEPT + tl.arange(0, KEPT))[None, :, None]


@triton.jit
def _summed(
    MESSAGE: tl.constexpr, operands, strides, near, far, edge, kept, mask,
    DEPTH: tl.constexpr, SUMMED: tl.constexpr,
):  # fmt: skip
    """The formula on one edge per row, summed over the `DEPTH` features that the result lacks."""
    summed = tl.arange(0, SUMMED)[None, None, :]
    value = MESSAGE(operands, strides, near, far, edge, kept, summed, mask & (summed < DEPTH))
    for start in range(SUMMED, DEPTH, SUMMED):
        at = start + summed
        value += MESSAGE(operands, strides, near, far, edge, kept, at, mask & (at < DEPTH))
    if SUMMED > 1:
        value = tl.sum(value, 2, keep_dims=True)
    return value


@triton.jit
def widen(x, DTYPE: tl.constexpr):
    # bfloat16 goes by its bits, here and below, because the interpreter converts it wrongly.
    if x.dtype == tl.bfloat16:
        x = (x.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    return x.to(DTYPE)


@triton.jit
def _to_bfloat16(x):
    """The top half of a float32, rounded to even."""
    bits = x.to(tl.float32).to(tl.int32, bitcast=True)
    bits = tl.where(x == x, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
    return bits.to(tl.int16).to(tl.bfloat16, bitcast=True)


@triton.jit
def _store(out, value, mask):
    if out.dtype.element_ty == tl.int1:
        value = value != 0
    if out.dtype.element_ty == tl.bfloat16:
        value = _to_bfloat16(value)
    tl.store(out, value.to(out.dtype.element_ty), mask)


@triton.jit(do_not_specialize=_OF_GRAPH)
def map_edges(
    out, count, operands, strides, src, dst,
    MESSAGE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr, KEPT: tl.constexpr, SUMMED: tl.constexpr,
):  # fmt: skip
    """gSDDMM, from COO."""
    edge, kept = _axes(ROWS, KEPT)
    near, far = tl.load(dst + edge, edge < count, 0), tl.load(src + edge, edge < count, 0)
    mask = (edge < count) & (kept < WIDTH)
    value = _summed(MESSAGE, operands, strides, near, far, edge, kept, mask, DEPTH, SUMMED)
    _store(out + edge * WIDTH + kept, value, mask)


@triton.jit(do_not_specialize=_OF_GRAPH)
def reduce_runs(
    out, count, operands, strides, winners, offsets, indices, eids, ends, degrees,
    REDUCE: tl.constexpr, DTYPE: tl.constexpr,
    MESSAGE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr, KEPT: tl.constexpr, SUMMED: tl.constexpr,
):  # fmt: skip
    """gSpMM over the runs of edges that `offsets` marks. Without `eids`, over an operand's rows."""
    row, kept = _axes(ROWS, KEPT)
    start = tl.load(offsets + row, row < count, 0)
    length = tl.load(offsets + row + 1, row < count, 0) - start
    near = start
    if eids is not None:  # a run may be part of a node's edges, so its first edge names the node
        near = tl.load(ends + tl.load(eids + start, length > 0, 0), length > 0, 0)
    total = tl.zeros((ROWS, KEPT, 1), DTYPE)
    best = tl.full((ROWS, KEPT, 1), -1, tl.int32)
    step, longest = 0, tl.max(length)
    while step < longest:
        active, far, edge = step < length, start, start + step
        if eids is not None:
            far = tl.load(indices + start + step, active, 0)
            edge = tl.load(eids + start + step, active, 0)
        reads = active & (kept < WIDTH)
        value = _summed(MESSAGE, operands, strides, near, far, edge, kept, reads, DEPTH, SUMMED)
        if REDUCE == "sum":
            total += value
        else:  # a NaN wins and stays; a tie changes nothing
            loses = value <= total if REDUCE == "max" else value >= total
            wins = active & ((step == 0) | (~loses & (total == total)))
            total, best = tl.where(wins, value, total), tl.where(wins, edge, best)
        step += 1
    mask = (row < count) & (kept < WIDTH)
    if degrees is not None:
        total = div(total, tl.maximum(tl.load(degrees + row, row < count, 1), 1).to(DTYPE))
    _store(out + row * WIDTH + kept, total, mask)
    if winners is not None:
        tl.store(winners + row * WIDTH + kept, best, mask)


# Operators that Triton lacks, or by default only approximates. libdevice has them, but its
# functions do not run under the interpreter.


@triton.jit
def div(a, b):
    a, b = tl.broadcast(a, b)
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def sqrt(x):
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@triton.jit
def expm1(x):
    u = tl.exp(x)  # near 0, dividing by log u cancels the rounding of u
    return tl.where(u == 1, x, tl.where(tl.abs(x) < 1, (u - 1) * (x / tl.log(u)), u - 1))


@triton.jit
def log1p(x):
    u = 1 + x
    return tl.where(u == 1, x, tl.where(tl.abs(x) < 1, tl.log(u) * (x / (u - 1)), tl.log(u)))


@triton.jit
def tanh(x):
    t = expm1(2 * tl.where(x > 20, 20, x))
    return t / (t + 2)


@triton.jit
def float16(x):
    return x.to(tl.float16).to(x.dtype)


@triton.jit
def bfloat16(x):
    return widen(_to_bfloat16(x), x.dtype)
