"""Tall, thin matrix products in float32: a row for each node or edge, times a small weight.

BLAS is made for large matrices, and copies both factors before it starts. Here they are read where
they lie, and a block of the result stays in registers.
"""

from functools import partial

from llvmlite import ir
from torch import Tensor

from minidgl.kernels.cpu.prepare import WIDE
from minidgl.kernels.cpu.steps import Running
from minidgl.kernels.cpu.vector import F32, Vector
from minidgl.runtime.llvm_builder import Code, Int, build, launch
from minidgl.runtime.memory import empty

ROWS, DEPTH, A, A_ROW, A_STEP, B, BIAS, OUT, PARTS, SHARE = range(2, 12)
COLUMNS = 64 if WIDE else 16  # six rows of these fill three quarters of the registers
RUN = 128  # terms that are added in turn. More would leave the cache, and lose precision.
BAND = 48  # rows that a thread takes at a time


def product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """`a @ b + bias`. `a` is tall; or it is flat and `b` is tall, as for a weight's gradient."""
    (rows, depth), width = a.shape, b.shape[1]
    b, bias = b.contiguous(), b.new_zeros(width) if bias is None else bias.contiguous()
    # The number of partial sums depends on shapes alone, so that threads change no bit.
    parts = min(16, depth // max(4 * RUN, 2 * rows)) & ~1
    out = a.new_zeros((parts, rows, width)) if parts else empty((rows, width), a.dtype)
    words = [parts or -(-rows // BAND), 0, rows, depth, a.data_ptr(), *a.stride(), b.data_ptr()]
    words += bias.data_ptr(), out.data_ptr(), parts, -(-depth // parts) if parts else BAND
    work = rows * (depth + 16) * (width + 16) // 16
    launch(build(_product, _Blocks, width), words, work, (a, b, bias))
    return out.sum(0) if parts else out


def _product(k: "_Blocks", first: Int, last: Int) -> None:
    """A share is a stretch of the depth, with a result of its own; or else a band of the rows."""
    rows, depth, size = k.word(ROWS), k.word(DEPTH), k.word(SHARE)
    either, whole = partial(k.either, k.word(PARTS) > 0), k.width - k.width % COLUMNS
    for share in k.range(first, last):
        low, high = share * size, (share + 1) * size
        top, bottom = either(0, low), either(rows, k.least(high, rows))
        start, stop = either(low, 0), either(k.least(high, depth), depth)
        for run in k.range(start, stop, RUN):
            add = partial(
                k.add, either(share * rows, 0), top, bottom, run, k.least(run + RUN, stop)
            )
            for column in k.range(0, whole, COLUMNS) if whole else ():
                add(column, COLUMNS)
            if whole < k.width:
                add(whole, k.width - whole)


class _Blocks(Code):
    def __init__(self, function: ir.Function, width: int) -> None:
        super().__init__(function)
        self.width = width

    def add(
        self,
        shift: Int,
        top: Int,
        bottom: Int,
        start: Int,
        stop: Int,
        column: Int | int,
        lanes: int,
    ) -> None:
        """Add the terms `start` to `stop`, for some rows and columns, to the bias or the result."""
        a, b, bias, out = (self.array(word, F32) for word in (A, B, BIAS, OUT))
        builder, tile = self.builder, (1, lanes)
        sums = [Running(self, F32, tile) for _ in range(6 if 2 * lanes > COLUMNS else 8)]
        for block in self.range(top, bottom, len(sums)):
            rows = [self.least(block + i, bottom - 1) for i in range(len(sums))]  # the last repeats
            for total in sums:
                total.set(Vector.constant(builder, F32, 0))
            for step in self.range(start, stop):
                weights = Vector.load(builder, b.at(step * self.width + column), tile)
                for row, total in zip(rows, sums):
                    at = a.at(row * self.word(A_ROW) + step * self.word(A_STEP))
                    total.set(weights.mul_add(Vector.load(builder, at, (1, 1)), total.get()))
            targets = [out.at((row + shift) * self.width + column) for row in rows]
            for target, total in zip(targets, sums):
                before = builder.select(start == 0, bias.at(column), target)
                total.set(total.get().add(Vector.load(builder, before, tile, constant=False)))
            for target, total in zip(targets, sums):
                total.get().store(target)
