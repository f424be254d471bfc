"""The loops that numba compiles: one for each way of walking the edges.

Each is serial, over the rows `first` to `last`. A row of the result is written by one thread,
from its edges in order, so results never depend on the threads. Nothing checks bounds:
`Topology` holds only valid ids, and `ops` checks the shapes.
"""

from typing import Any

from minidgl.kernels.cpu import steps
from minidgl.kernels.cpu.steps import (
    CHUNKS,
    EDGES,
    EIDS,
    INDICES,
    INDPTR,
    OPERANDS,
    OUT,
    OUT_STRIDE,
    ROWS,
    WINNERS,
    ints,
    word,
)

RUN = 64  # messages added in working precision; longer rows are totalled in 64 bits


def total(job: Any, first: int, last: int) -> None:
    """gSpMM with `sum` or `mean`."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    carried = steps.zeros(job)
    for row in range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        for tile in range(steps.tiles(job)):
            value, wide, at = steps.zeros(job), steps.wide_zeros(job), start + 0
            while at < stop:
                value, pause = steps.zeros(job), min(at + RUN, stop)
                while at < pause:
                    steps.prefetch(job, tile, row, at)
                    value = steps.add(
                        job, value, steps.message(job, tile, row, indices[at], eids[at])
                    )
                    at += 1
                if stop - start > RUN:
                    wide = steps.wide_add(job, wide, value)
                    value = steps.narrow(job, wide)
            carried = steps.put(job, tile, row, steps.average(job, value, stop - start), carried)


def extreme(job: Any, first: int, last: int) -> None:
    """gSpMM with `max` or `min`."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    for row in range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        for tile in range(steps.tiles(job)):
            best, winners = steps.zeros(job), steps.every_lane(job, -1)
            if start < stop:
                best, winners = steps.worst(job), steps.every_lane(job, eids[start])
            total = steps.zeros(job)
            for at in range(start, stop):
                steps.prefetch(job, tile, row, at)
                value = steps.message(job, tile, row, indices[at], eids[at])
                best, winners = steps.contest(job, best, winners, value, eids[at])
                total = steps.add(job, total, value)
            if steps.has_nan(job, total):  # rare, and minding it above would slow every edge
                for at in range(stop - 1, start - 1, -1):
                    value = steps.message(job, tile, row, indices[at], eids[at])
                    best, winners = steps.nan_wins(job, best, winners, value, eids[at])
            steps.put(job, tile, row, best, best)
            steps.put_winners(job, tile, row, winners)


def map_edges(job: Any, first: int, last: int) -> None:
    """gSDDMM in order of edge id, from COO. Here a row is an edge."""
    src, dst = ints(job, INDICES), ints(job, EIDS)
    carried = steps.zeros(job)
    for edge in range(first, last):
        for tile in range(steps.tiles(job)):
            steps.prefetch(job, tile, edge, edge)
            value = steps.message(job, tile, dst[edge], src[edge], edge)
            carried = steps.put(job, tile, edge, value, carried)


def map_grouped(job: Any, first: int, last: int) -> None:
    """gSDDMM by destination, from CSC."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    carried = steps.zeros(job)
    for row in range(first, last):
        for at in range(indptr[row], indptr[row + 1]):
            for tile in range(steps.tiles(job)):
                steps.prefetch(job, tile, row, at)
                value = steps.message(job, tile, row, indices[at], eids[at])
                carried = steps.put(job, tile, eids[at], value, carried)


def scatter(job: Any, first: int, last: int) -> None:
    """gSpMM from COO, for narrow rows. Each share of the edges has a result of its own."""
    far, near = ints(job, INDICES), ints(job, EIDS)
    edges, shares, rows = word(job, EDGES), word(job, ROWS), word(job, WINNERS)
    for share in range(first, last):
        for edge in range(edges * share // shares, edges * (share + 1) // shares):
            value = steps.message(job, 0, near[edge], far[edge], edge)
            steps.accumulate(job, share * rows + near[edge], value)


def unpick(job: Any, first: int, last: int) -> None:
    """The gradient of `copy_u` + `max`: each number goes to its winner. Threads split columns."""
    src, winners, shares = ints(job, INDICES), ints(job, WINNERS), word(job, ROWS)
    rows, width = word(job, EDGES), word(job, OUT_STRIDE)
    grad, out = steps.floats(job, OPERANDS), steps.floats(job, OUT)
    start, stop = (
        (width + 15) // 16 * first // shares * 16,
        min((width + 15) // 16 * last // shares * 16, width),
    )
    for row in range(rows):
        for column in range(start, stop):
            edge = winners[row * width + column]
            if edge >= 0:
                out[src[edge] * width + column] += grad[row * width + column]


def count(job: Any, first: int, last: int) -> None:
    """How often each key occurs in each share of the edges."""
    counts, keys = ints(job, OUT), ints(job, OPERANDS)
    edges, shares, rows = word(job, EDGES), word(job, ROWS), word(job, OUT_STRIDE)
    for share in range(first, last):
        for edge in range(edges * share // shares, edges * (share + 1) // shares):
            counts[share * rows + keys[edge]] += 1


def starts(job: Any, first: int, shares: int) -> None:
    """Turn those counts into each share's first slot for each key, and fill in `indptr`."""
    counts, indptr, rows, slot = ints(job, OUT), ints(job, WINNERS), word(job, OUT_STRIDE), 0
    for row in range(rows):
        indptr[row] = slot
        for at in range(row, shares * rows, rows):
            counts[at], slot = slot, slot + counts[at]
    indptr[rows] = slot


def place(job: Any, first: int, last: int) -> None:
    """Build CSR or CSC by counting sort: an edge goes to its share's next free slot for its key."""
    slots, indices, eids = ints(job, OUT), ints(job, INDICES), ints(job, EIDS)
    keys, values = ints(job, OPERANDS), ints(job, OPERANDS + 1)
    edges, shares, rows = word(job, EDGES), word(job, ROWS), word(job, OUT_STRIDE)
    for share in range(first, last):
        for edge in range(edges * share // shares, edges * (share + 1) // shares):
            soon = slots[share * rows + keys[min(edge + 32, edges - 1)]]
            steps.will_write(job, INDICES, soon)
            steps.will_write(job, EIDS, soon)
            slot = slots[share * rows + keys[edge]]
            slots[share * rows + keys[edge]] = slot + 1
            indices[slot], eids[slot] = values[edge], edge


def worker(job: Any) -> None:
    """What each thread runs: a loop, on chunks of equally many edges plus rows, to the last."""
    rows, chunks, indptr = word(job, ROWS), word(job, CHUNKS), ints(job, INDPTR)
    while True:
        chunk, first, last = steps.claim(job), 0, 0
        if chunk >= chunks:
            return
        for boundary in range(chunk, chunk + 2):
            first, last = last, rows * boundary // chunks
            if word(job, INDPTR):
                last, high, goal = 0, rows, (word(job, EDGES) + rows) * boundary // chunks
                while last < high:
                    middle = (last + high) >> 1
                    if indptr[middle] + middle < goal:
                        last = middle + 1
                    else:
                        high = middle
        steps.run_loop(job, first, last)
