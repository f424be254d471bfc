"""The compiled loops, one for each way of walking the edges, built by `runtime/llvm_builder.py`.

Each is serial, over the rows `first` to `last`. A row of the result is written by one thread,
from its edges in order, so results never depend on the threads. Nothing checks bounds:
`Topology` holds only valid ids, and `kernels.choose` checks the operands.
"""

from math import inf

from minidgl.kernels.cpu.loop_writer import EIDS, INDICES, INDPTR, WINNERS, LoopWriter
from minidgl.kernels.cpu.vector import F64, I32, I64, Vector
from minidgl.runtime.llvm_builder import Int

RUN = 64  # messages added in working precision; longer rows are totalled in 64 bits


def total(k: LoopWriter, first: Int, last: Int) -> None:
    """gSpMM with `sum` or `mean`."""
    indptr, indices, eids = k.array(INDPTR), k.array(INDICES), k.array(EIDS)
    wide = k.accumulator(F64 if k.spec.dtype.is_floating_point else I64)
    value = k.accumulator(k.kind)
    for row in k.range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        for tile in k.tiles():
            value.set(k.zeros())
            for run in k.range(start, stop, RUN):
                value.set(k.zeros())
                for at in k.range(run, k.least(run + RUN, stop)):
                    k.prefetch_ahead(tile, row, at)
                    value.set(value.get().add(k.message(tile, row, indices[at], eids[at])))
                with k.when(stop - start > RUN, likely=False):
                    before = k.lanes(run == start).where(k.zeros(wide.kind), wide.get())
                    wide.set(before.add(value.get().to(wide.kind)))
                    value.set(wide.get().to(k.kind))
            if k.spec.reduce == "mean":
                count = k.either(start == stop, 1, stop - start)
                value.set(value.get().div(k.lanes(count).to(k.kind)))
            k.put(tile, row, value.get())


def extreme(k: LoopWriter, first: Int, last: Int) -> None:
    """gSpMM with `max` or `min`. Of equal messages the first wins, and NaN beats all."""
    indptr, indices, eids = k.array(INDPTR), k.array(INDICES), k.array(EIDS)
    best, total, winners = k.accumulator(k.kind), k.accumulator(k.kind), k.accumulator(I32)

    def update(wins: Vector, value: Vector, edge: Int) -> None:
        best.set(wins.where(value, best.get()))
        winners.set(wins.where(k.lanes(edge).to(I32), winners.get()))

    for row in k.range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        for tile in k.tiles():
            best.set(k.zeros())
            total.set(k.zeros())
            winners.set(k.zeros(I32).sub(1))
            with k.when(start < stop):
                best.set(k.worst())
                winners.set(k.lanes(eids[start]).to(I32))
            for at in k.range(start, stop):
                k.prefetch_ahead(tile, row, at)
                value = k.message(tile, row, indices[at], eids[at])
                update(k.beats(value, best.get()), value, eids[at])
                total.set(total.get().add(value))
            with k.when(k.has_nan(total.get()), likely=False):  # a test in that loop is slow
                for at in k.range(stop - 1, start - 1, -1):
                    value = k.message(tile, row, indices[at], eids[at])
                    update(value.eq(value).not_(), value, eids[at])
            k.put(tile, row, best.get())
            if k.spec.track:
                winners.get().store(k.address(WINNERS, I32, tile, row))


def softmax(k: LoopWriter, first: Int, last: Int) -> None:
    """Softmax over each row's edges: find the maximum, sum the exponentials, and divide."""
    indptr, eids = k.array(INDPTR), k.array(EIDS)
    peak, total = k.accumulator(k.kind), k.accumulator(F64)
    stored = k.spec.dtype is k.spec.out_dtype  # so the result can hold the weights meanwhile

    def weight(tile: Int, row: Int, edge: Int) -> Vector:
        return k.message(tile, row, row, edge).sub(peak.get()).exp()

    for row in k.range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        for tile in k.tiles():
            peak.set(k.zeros().sub(inf))
            total.set(k.zeros(F64))
            for at in k.range(start, stop):
                k.prefetch_ahead(tile, row, at)
                value = k.message(tile, row, row, eids[at])
                peak.set(peak.get().lt(value).where(value, peak.get()))
            for at in k.range(start, stop):
                value = weight(tile, row, eids[at])
                total.set(total.get().add(value.to(F64)))
                k.put(tile, eids[at], value)
            divisor = total.get().to(k.kind)
            for at in k.range(start, stop):
                value = k.result(tile, eids[at]) if stored else weight(tile, row, eids[at])
                k.put(tile, eids[at], value.div(divisor))


def map_edges(k: LoopWriter, first: Int, last: Int) -> None:
    """gSDDMM in order of edge id, from COO. Here a row is an edge."""
    src, dst = k.array(INDICES), k.array(EIDS)
    for edge in k.range(first, last):
        for tile in k.tiles():
            k.prefetch_ahead(tile, edge, edge)
            k.put(tile, edge, k.message(tile, dst[edge], src[edge], edge))
