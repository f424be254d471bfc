"""The samplers' inner loops: plain Python over NumPy arrays, which numba compiles when it pays.

They get their random numbers as arguments, so both ways of running them give the same sample.
Row `i` of a sample picks from the `degrees[i]` slots of a CSC or CSR that begin at `starts[i]`. It
writes the slots, and their edges' other ends, from `offsets[i]` on. Nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidgl import config

LARGE = 100_000  # nodes or edges of a graph that always repays the compiler
PATIENCE = 200_000  # steps that the interpreter takes, about as long as loading numba does
AHEAD = 16  # rows between asking for memory and using it
_steps = 0


def choose(loop: Callable[..., Any], steps: int, graph_size: int) -> Callable[..., Any]:
    """`loop`, compiled unless both the graph and the work done so far are small."""
    global _steps
    _steps += steps
    if _steps < PATIENCE and graph_size < LARGE and config.backend != "numba":
        return loop
    from minidgl.sampling.compiler import compiled

    return compiled(loop)


def prefetch(array: Any, index: int) -> None:
    """In compiled code, start to load `array[index]`. Sampling mostly waits for memory."""


def uniform(rows: Any, indices: Any, draws: Any, replace: bool, taken: Any, out: Any) -> None:
    """Equally likely edges. Distinct ones come by Floyd's method: a draw each, at any degree.

    `taken` starts as zeros, one for each edge of the longest row.
    """
    (starts, degrees, offsets), (slots, ends) = rows, out
    for row in range(len(starts)):
        start, first, count = starts[row], offsets[row], offsets[row + 1] - offsets[row]
        spare = degrees[row] - count
        for i in range(count):
            if replace:
                pick = draws[first + i] * np.int64(degrees[row]) >> 32
            elif spare == 0:
                pick = i
            else:
                pick = draws[first + i] * np.int64(spare + i + 1) >> 32
                pick = spare + i if taken[pick] == row + 1 else pick
                taken[pick] = row + 1
            slots[first + i] = start + pick
            prefetch(indices, start + pick)
    for at in range(len(slots)):
        ends[at] = indices[slots[at]]


def weighted(
    rows: Any, index: Any, draws: Any, replace: bool, weights: Any, tree: Any, out: Any
) -> int:
    """Edges in proportion to their weights. Returns the id of an edge with a bad one, or -1.

    A row with too few positive weights shrinks, in `offsets`. Its weights are the leaves of `tree`,
    in which node `j` is the sum of `2j` and `2j + 1`, so a draw walks down from node 1.
    """
    (starts, degrees, offsets), (indices, eids), (slots, ends) = rows, index, out
    at = before = 0
    for row in range(len(starts)):
        start, degree, positive = starts[row], degrees[row], 0
        count, before = offsets[row + 1] - before, offsets[row + 1]
        prefetch(eids, starts[min(row + AHEAD, len(starts) - 1)])
        soon = min(row + 2, len(starts) - 1)
        for eid in eids[starts[soon] : starts[soon] + degrees[soon]]:
            prefetch(weights, eid)
        for i in range(degree):
            weight = tree[degree + i] = weights[eids[start + i]]
            if not 0 <= weight < np.inf:
                return eids[start + i]
            positive += int(weight > 0)
        if positive == 0 or (positive <= count and not replace):
            for i in range(degree):
                if tree[degree + i] > 0:
                    slots[at] = start + i
                    at += 1
        else:
            for j in range(degree - 1, 0, -1):
                tree[j] = tree[2 * j] + tree[2 * j + 1]
            for to_come in range(count - 1, -1, -1):
                j, rest = 1, draws[at] * tree[1]
                while j < degree:
                    left = tree[2 * j]
                    right = int((rest >= left) & (tree[2 * j + 1] > 0))  # whatever the rounding
                    j, rest = 2 * j + right, rest - left if right else rest
                slots[at] = start + j - degree
                at += 1
                if to_come and not replace:
                    total = 0.0
                    while j:  # the sums are made afresh: subtracting would leave dust
                        tree[j] = total
                        j, total = j >> 1, total + tree[j ^ 1]
        offsets[row + 1] = at
    for i in range(at):
        ends[i] = indices[slots[i]]
    return -1


def renumber(ids: Any, table: Any, nodes: Any, known: int, out: Any) -> int:
    """Add new `ids` to the first `known` of `nodes`, put their places in `out`, and count nodes.

    `table` has a zero for each node of the graph, before and after.
    """
    for i in range(known):
        table[nodes[i]] = i + 1
    count = known
    for i in range(len(ids)):  # without a branch, which would be mispredicted half of the time
        node = ids[i]
        place = table[node]
        new = int(place == 0)
        nodes[count] = node
        count += new
        place += new * count
        table[node], out[i] = place, place - 1
    for i in range(count):
        table[nodes[i]] = 0
    return count
