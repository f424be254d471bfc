"""The samplers' inner loops: plain Python over NumPy arrays, which numba compiles for large graphs.

They get their random numbers as arguments, so both ways of running them give the same sample.
A sample has a row for each seed that gets edges: it picks `count` of the `degree` slots of a CSC or
CSR that begin at `start`, and writes them from `first` on. Nothing checks bounds.
"""

from typing import Any

import numpy as np

from minidgl.runtime.compiling import prefetch

AHEAD = 16  # rows between asking for memory and using it
START, DEGREE, FIRST, COUNT, SEED = range(5)  # the columns of `rows`
FINE = -1
HEAVIEST = 1e298  # so that no sum of weights overflows


def counted(indptr: Any, seeds: Any, fanout: int, replace: bool, offsets: Any, rows: Any) -> Any:
    """Fill in `rows` and each seed's `offsets`. Returns the numbers of rows and of edges."""
    found, total = 0, np.int64(0)
    for i in range(len(seeds)):
        prefetch(indptr, seeds[min(i + AHEAD, len(seeds) - 1)])
        node = np.uint64(seeds[i])
        start, degree = indptr[node], indptr[node + np.uint64(1)] - indptr[node]
        count = fanout * int(degree > 0) if replace else min(degree, fanout)
        row, offsets[i] = rows[np.uint64(found)], total & 0x7FFFFFFF  # a larger total is refused
        row[START], row[DEGREE] = start, degree
        row[FIRST], row[COUNT], row[SEED] = offsets[i], count, i
        found += int(count > 0)  # without a branch, which a sparse relation would mispredict
        total += count
    offsets[len(seeds)] = total & 0x7FFFFFFF
    return found, total


def uniform(rows: Any, indices: Any, draws: Any, replace: bool, marks: int, out: Any) -> None:
    """Equally likely edges. Distinct ones come by Floyd's method: a draw each, at any degree.

    `out` gets their slots, other ends and seeds. Rows of up to `marks` edges mark their picks.
    """
    slots, ends, owners, taken = out[0], out[1], out[2], np.zeros(marks, np.int32)
    done = np.uint64(rows[0, FIRST] if len(rows) else 0)
    for row in range(len(rows)):
        start, degree, count = rows[row, START], np.int64(rows[row, DEGREE]), rows[row, COUNT]
        spare, first = degree - count, np.uint64(rows[row, FIRST])
        for i in range(count):
            at = first + np.uint64(i)
            if replace:
                pick = draws[at] * degree >> 32
            elif spare == 0:
                pick = i
            else:
                pick = draws[at] * (spare + i + 1) >> 32
                if degree <= marks:
                    pick = spare + i if taken[np.uint64(pick)] == row + 1 else pick
                    taken[np.uint64(pick)] = row + 1
                else:
                    for before in range(first, at):
                        pick = spare + i if slots[before] == start + pick else pick
            slots[at], owners[at] = start + pick, rows[row, SEED]
            prefetch(indices, start + pick)
        stop = first + np.uint64(count)
        if stop - done > 256 or row == len(rows) - 1:  # by now, most of them are in the cache
            for edge in range(done, stop):
                ends[edge] = indices[np.uint32(slots[edge])]
            done = stop


def weighted(rows: Any, eids: Any, draws: Any, replace: bool, weights: Any, slots: Any) -> int:
    """Edges in proportion to their weights. Returns `FINE`, or the id of an edge with a bad one.

    A row with too few positive weights shrinks, in `rows`. Its weights are the leaves of a tree
    in which node `j` is the sum of `2j` and `2j + 1`, so a draw walks down from node 1. Rows of
    one node that follow each other share the tree.
    """
    starts, degrees, counts = rows[:, START], rows[:, DEGREE], rows[:, COUNT]
    tree, positive = np.empty(2 * np.int64(degrees.max()) if len(rows) else 0), 0
    for row in range(len(rows)):
        start, degree, first = np.int64(starts[row]), np.int64(degrees[row]), rows[row, FIRST]
        if row == 0 or starts[row - 1] != start:
            prefetch(eids, starts[min(row + AHEAD, len(rows) - 1)])
            soon, positive = min(row + 2, len(rows) - 1), 0
            for eid in eids[starts[soon] : starts[soon] + min(degrees[soon], 256)]:
                prefetch(weights, eid)
            for i in range(degree):
                weight = tree[degree + i] = weights[eids[start + i]]
                if not 0 <= tree[degree + i] <= HEAVIEST:
                    return eids[start + i]
                positive += int(weight > 0)
            for j in range(degree - 1, 0, -1):
                tree[j] = tree[2 * j] + tree[2 * j + 1]
        count = counts[row] = counts[row] if replace and positive else min(counts[row], positive)
        if count == positive and not replace:
            for i in range(degree):
                if tree[degree + i] > 0:
                    slots[first] = start + i
                    first += 1
            continue
        # Without replacement a pick's weight becomes 0. A second round restores it.
        restores = not replace and row + 1 < len(rows) and starts[row + 1] == start
        for turn in range(2 * count if restores else count):
            total = 0.0
            if turn < count:
                j, rest = 1, draws[first + turn] * tree[1]
                while j < degree:
                    left = tree[2 * j]
                    right = int((rest >= left) & (tree[2 * j + 1] > 0))  # whatever the rounding
                    j, rest = 2 * j + right, rest - left if right else rest
                slots[first + turn] = start + j - degree
            else:
                j = slots[first + turn - count] - start + degree
                total += weights[eids[start + j - degree]]
            while j and not replace:  # summed afresh: subtracting would leave rounding errors
                tree[j] = total
                j, total = j >> 1, total + tree[j ^ 1]
    return FINE
