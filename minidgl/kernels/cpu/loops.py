"""The loops that numba compiles: one for each way of walking the edges.

Every thread runs the same loop and claims chunks until none is left. A row of the result
is written by one thread, from its edges in order, so results never depend on the threads.
Nothing checks bounds: `Topology` holds only valid ids, and `ops` checks the shapes.
"""

from typing import Any

from numba import njit

from minidgl.kernels.cpu import steps
from minidgl.kernels.cpu.steps import CHUNKS, EDGES, EIDS, INDICES, INDPTR, ROWS, ints, word

AHEAD = 12  # edges between asking for a row and using it
RUN = 64  # messages added in working precision; longer rows are totalled in 64 bits


@njit(error_model="numpy")
def _first_row(indptr: Any, rows: int, chunk: int, chunks: int) -> int:
    """Where a chunk starts, if all are to hold equally many edges plus rows."""
    low, high, goal = 0, rows, (indptr[rows] + rows) * chunk // chunks
    while low < high:
        middle = (low + high) >> 1
        if indptr[middle] + middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


def total(job: Any) -> None:
    """gSpMM with `sum` or `mean`."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    rows, chunks, last = word(job, ROWS), word(job, CHUNKS), word(job, EDGES) - 1
    carried = steps.zeros(job)
    while (chunk := steps.claim(job)) < chunks:
        for row in range(
            _first_row(indptr, rows, chunk, chunks), _first_row(indptr, rows, chunk + 1, chunks)
        ):
            start, stop = indptr[row], indptr[row + 1]
            for tile in range(steps.tiles(job)):
                value, wide = steps.zeros(job), steps.wide_zeros(job)
                for run in range(start, stop, RUN):
                    value = steps.zeros(job)
                    for at in range(run, min(run + RUN, stop)):
                        soon = min(at + AHEAD, last)
                        steps.prefetch(job, tile, row, indices[soon], eids[soon])
                        value = steps.add(
                            job, value, steps.message(job, tile, row, indices[at], eids[at])
                        )
                    if stop - start > RUN:
                        wide = steps.wide_add(job, wide, value)
                        value = steps.narrow(job, wide)
                value = steps.average(job, value, max(stop - start, 1))
                carried = steps.put(job, tile, row, value, carried)


def extreme(job: Any) -> None:
    """gSpMM with `max` or `min`."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    rows, chunks, last = word(job, ROWS), word(job, CHUNKS), word(job, EDGES) - 1
    while (chunk := steps.claim(job)) < chunks:
        for row in range(
            _first_row(indptr, rows, chunk, chunks), _first_row(indptr, rows, chunk + 1, chunks)
        ):
            start, stop = indptr[row], indptr[row + 1]
            for tile in range(steps.tiles(job)):
                best, winners = steps.zeros(job), steps.every_lane(job, -1)
                if start < stop:
                    best = steps.message(job, tile, row, indices[start], eids[start])
                    winners = steps.every_lane(job, eids[start])
                for at in range(start, stop):
                    soon = min(at + AHEAD, last)
                    steps.prefetch(job, tile, row, indices[soon], eids[soon])
                    value = steps.message(job, tile, row, indices[at], eids[at])
                    best, winners = steps.contest(job, best, winners, value, eids[at])
                steps.put(job, tile, row, best, best)
                steps.put_winners(job, tile, row, winners)


def map_edges(job: Any) -> None:
    """gSDDMM in order of edge id, from COO."""
    dst, src = ints(job, INDPTR), ints(job, INDICES)
    edges, chunks = word(job, EDGES), word(job, CHUNKS)
    carried = steps.zeros(job)
    while (chunk := steps.claim(job)) < chunks:
        for edge in range(edges * chunk // chunks, edges * (chunk + 1) // chunks):
            soon = min(edge + AHEAD, edges - 1)
            for tile in range(steps.tiles(job)):
                steps.prefetch(job, tile, dst[soon], src[soon], soon)
                value = steps.message(job, tile, dst[edge], src[edge], edge)
                carried = steps.put(job, tile, edge, value, carried)


def map_grouped(job: Any) -> None:
    """gSDDMM by destination, from CSC."""
    indptr, indices, eids = ints(job, INDPTR), ints(job, INDICES), ints(job, EIDS)
    rows, chunks, last = word(job, ROWS), word(job, CHUNKS), word(job, EDGES) - 1
    carried = steps.zeros(job)
    while (chunk := steps.claim(job)) < chunks:
        for row in range(
            _first_row(indptr, rows, chunk, chunks), _first_row(indptr, rows, chunk + 1, chunks)
        ):
            for at in range(indptr[row], indptr[row + 1]):
                soon = min(at + AHEAD, last)
                for tile in range(steps.tiles(job)):
                    steps.prefetch(job, tile, row, indices[soon], eids[soon])
                    value = steps.message(job, tile, row, indices[at], eids[at])
                    carried = steps.put(job, tile, eids[at], value, carried)


def counting_sort(job: Any) -> None:
    """Build CSR or CSC: each edge goes to the next free slot of its key."""
    keys, values, slots = ints(job, EDGES + 1), ints(job, EDGES + 2), ints(job, EDGES + 3)
    sorted_values, eids = ints(job, EDGES + 4), ints(job, EDGES + 5)
    for edge in range(word(job, EDGES)):
        slot = slots[keys[edge]]
        slots[keys[edge]] = slot + 1
        sorted_values[slot], eids[slot] = values[edge], edge
