"""The samplers' inner loops: plain Python over NumPy arrays, which numba compiles when it pays.

They get their random numbers as arguments, so both ways of running them give the same sample.
Row `i` of a sample fills `out[offsets[i]:offsets[i + 1]]` from `degrees[i]` candidates, which
begin at `starts[i]`. Nothing checks bounds.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minidgl import config

LARGE = 100_000  # nodes or edges of a graph that always repays the compiler
PATIENCE = 200_000  # steps that the interpreter takes, about as long as loading numba does
_steps = 0


def choose(loop: Callable[..., Any], steps: int, graph_size: int) -> Callable[..., Any]:
    """`loop`, compiled unless both the graph and the work done so far are small."""
    global _steps
    _steps += steps
    if _steps < PATIENCE and graph_size < LARGE and config.backend != "numba":
        return loop
    return _compiled(loop)


@cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    from minidgl.kernels.cpu.driver import jit  # imports numba, which is slow

    return jit(loop)


def uniform(starts: Any, degrees: Any, offsets: Any, draws: Any, taken: Any, out: Any) -> None:
    """Distinct candidates, by Floyd's method: a draw each, however many there are to choose from.

    `taken` starts as zeros, one for each candidate of the longest row.
    """
    for row in range(len(starts)):
        start, first, count = starts[row], offsets[row], offsets[row + 1] - offsets[row]
        spare = degrees[row] - count
        if spare == 0:
            for i in range(count):
                out[first + i] = start + i
            continue
        for i in range(count):
            pick = int(draws[first + i] * (spare + i + 1))
            pick = spare + i if taken[pick] == row + 1 else pick
            taken[pick] = row + 1
            out[first + i] = start + pick


def weighted(starts: Any, degrees: Any, offsets: Any, draws: Any, weights: Any, out: Any) -> None:
    """Candidates in proportion to their positive weights, with replacement."""
    for row in range(len(starts)):
        totals = np.cumsum(weights[starts[row] : starts[row] + degrees[row]])
        for at in range(offsets[row], offsets[row + 1]):
            out[at] = starts[row] + np.searchsorted(totals, draws[at] * totals[-1])


def lowest(starts: Any, degrees: Any, offsets: Any, keys: Any, out: Any) -> None:
    """The candidates with the lowest keys, in their own order."""
    for row in range(len(starts)):
        start, stop, at, end = (
            starts[row],
            starts[row] + degrees[row],
            offsets[row],
            offsets[row + 1],
        )
        limit = np.inf
        if 0 < end - at < stop - start:
            limit = np.partition(keys[start:stop], end - at - 1)[end - at - 1]
        for candidate in range(start, stop):
            if keys[candidate] <= limit and at < end:
                out[at] = candidate
                at += 1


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
