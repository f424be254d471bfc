"""The samplers' inner loops: plain Python over NumPy arrays, which numba compiles when it pays.

They get their random numbers as arguments, so both ways of running them give the same sample.
Row `i` of a sample picks `counts[i]` of the `degrees[i]` slots of a CSC or CSR that begin at
`starts[i]`, and writes them from `firsts[i]` on. Nothing checks bounds.
"""

from typing import Any

import numpy as np

from minidgl.runtime.compiling import prefetch

AHEAD = 16  # rows between asking for memory and using it
FINE, STALE = -1, -2


def uniform(rows: Any, indices: Any, draws: Any, replace: bool, taken: Any, out: Any) -> None:
    """Equally likely edges, and their other ends. Distinct ones come by Floyd's method.

    `taken` starts as zeros, and marks the picks of each row that is no longer than it.
    """
    (starts, degrees, firsts, counts), (slots, ends) = rows, out
    for row in range(len(starts)):
        start, degree, first, count = starts[row], np.int64(degrees[row]), firsts[row], counts[row]
        spare = degree - count
        for i in range(count):
            if replace:
                pick = draws[first + i] * degree >> 32
            elif spare == 0:
                pick = i
            else:
                pick = draws[first + i] * (spare + i + 1) >> 32
                if degree <= len(taken):
                    pick = spare + i if taken[pick] == row + 1 else pick
                    taken[pick] = row + 1
                else:
                    for j in range(i):
                        pick = spare + i if slots[first + j] == start + pick else pick
            slots[first + i] = start + pick
            prefetch(indices, start + pick)
        if row >= AHEAD:
            for at in range(firsts[row - AHEAD], firsts[row - AHEAD + 1]):
                ends[at] = indices[slots[at]]
    for row in range(max(len(starts) - AHEAD, 0), len(starts)):
        for at in range(firsts[row], firsts[row] + counts[row]):
            ends[at] = indices[slots[at]]


def weighted(
    rows: Any,
    eids: Any,
    draws: Any,
    replace: bool,
    weights: Any,
    trees: Any,
    kept: bool,
    slots: Any,
) -> int:
    """Edges in proportion to their weights. Returns `FINE`, or the id of an edge with a bad one.

    A row with too few positive weights shrinks, in `counts`. Its weights are the leaves of a tree
    in which node `j` is the sum of `2j` and `2j + 1`, so a draw walks down from node 1. If `kept`,
    each row has a tree of its own in `trees`, which later calls use again; they return `STALE` on
    meeting a weight that has changed.
    """
    starts, degrees, firsts, counts = rows
    for row in range(len(starts)):
        start, degree, first = np.int64(starts[row]), np.int64(degrees[row]), firsts[row]
        tree = trees[2 * start :] if kept else trees
        if kept and tree[0]:  # which is one more than the number of positive weights
            for i in range(0, degree, degree // 8 + 1):
                if tree[degree + i] != weights[eids[start + i]]:
                    return STALE
        else:
            prefetch(eids, starts[min(row + AHEAD, len(starts) - 1)])
            soon, positive = min(row + 2, len(starts) - 1), 0
            for eid in eids[starts[soon] : starts[soon] + min(degrees[soon], 256)]:
                prefetch(weights, eid)
            for i in range(degree):
                weight = tree[degree + i] = weights[eids[start + i]]
                if not 0 <= weight < np.inf:
                    return eids[start + i]
                positive += int(weight > 0)
            for j in range(degree - 1, 0, -1):
                tree[j] = tree[2 * j] + tree[2 * j + 1]
            tree[0] = positive + 1
        positive = int(tree[0]) - 1
        count = counts[row] = counts[row] if replace and positive else min(counts[row], positive)
        if count == positive and not replace and not kept:
            for i in range(degree):
                if tree[degree + i] > 0:
                    slots[first] = start + i
                    first += 1
            continue
        # Without replacement a pick's weight becomes 0, and in a kept tree is put back at the end.
        for turn in range(count if replace or not kept else 2 * count):
            total = 0.0
            if turn < count:
                j, rest = 1, draws[first + turn] * tree[1]
                while j < degree:
                    left = tree[2 * j]
                    right = int((rest >= left) & (tree[2 * j + 1] > 0))  # whatever the rounding
                    j, rest = 2 * j + right, rest - left if right else rest
                slots[first + turn] = start + j - degree
                if kept and tree[j] != weights[eids[start + j - degree]]:
                    return STALE
            else:
                j = slots[first + turn - count] - start + degree
                total += weights[eids[start + j - degree]]
            while j and not replace:  # the sums are made afresh: subtracting would leave dust
                tree[j] = total
                j, total = j >> 1, total + tree[j ^ 1]
    return FINE
