"""Sort edges by one end: in torch, or on large graphs in compiled loops."""

from typing import Any

import torch
from torch import Tensor

from minidgl.core.hooks import plain_sort
from minidgl.runtime import compiling, threads
from minidgl.runtime.memory import empty, has_memory

SHARE = 50_000  # edges that make a thread worth waking


def sort_edges(keys: Tensor, values: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sort edges by `keys`, stably: where each key starts, and the edges' `values` and ids."""
    edges = keys.shape[0]
    suits = keys.is_cpu and has_memory(keys) and compiling.should_compile(edges)
    code: Any = suits and compiling.load("minidgl.runtime.llvm_builder")
    if not code or not all(map(code.build, (_count, _starts, _place))):
        return plain_sort(keys, values, rows)
    # A histogram for each thread's share of the edges, unless those would outweigh the edges.
    wanted = max(threads.count(), edges >> 24)  # Ctrl-C is heard between shares
    slots = empty((max(1, min(wanted, edges // max(rows, SHARE))), rows), torch.int32)
    _run(code, _count, slots, keys, cost=16)
    indptr, indices, eids = (empty((size,), torch.int32) for size in (rows + 1, edges, edges))
    _run(code, _starts, slots, keys, indptr, cost=0)  # a running total, so on one thread
    _run(code, _place, slots, keys, values, indices, eids, cost=16)
    return indptr, indices, eids


def _run(code: Any, loop: Any, counts: Tensor, keys: Tensor, *others: Tensor, cost: int) -> None:
    (shares, rows), edges = counts.shape, keys.shape[0]
    words = [shares, 0, rows, edges, *[x.data_ptr() for x in (counts, keys, *others)]]
    code.launch(code.build(loop), words, cost * edges, (counts, keys, others))


# The loops of a counting sort, for `runtime/llvm_builder.py`. Each takes some of the shares.

SHARES, _, ROWS, EDGES, COUNTS, KEYS, OTHERS = range(7)


def _edges_of(k: Any, share: Any) -> Any:
    shares, edges = k.word(SHARES), k.word(EDGES)
    return k.range(edges * share // shares, edges * (share + 1) // shares)


def _count(k: Any, first: Any, last: Any) -> None:
    counts, keys, rows = k.array(COUNTS), k.array(KEYS), k.word(ROWS)
    for share in k.range(first, last):
        for row in k.range(0, rows):
            counts[share * rows + row] = 0
        for edge in _edges_of(k, share):
            counts[share * rows + keys[edge]] += 1


def _starts(k: Any, first: Any, last: Any) -> None:
    """Turn the counts into each share's first slot for each key, and fill in `indptr`."""
    counts, indptr, rows, slot = k.array(COUNTS), k.array(OTHERS), k.word(ROWS), k.cell()
    slot[0] = 0
    for row in k.range(0, rows):
        indptr[row] = slot[0]
        for share in k.range(first, last):
            at = share * rows + row
            counts[at], slot[0] = slot[0], slot[0] + counts[at]
    indptr[rows] = slot[0]


def _place(k: Any, first: Any, last: Any) -> None:
    """An edge goes to its share's next free slot for its key."""
    slots, keys, values, indices, eids = (k.array(i) for i in range(COUNTS, OTHERS + 3))
    for share in k.range(first, last):
        mine = share * k.word(ROWS)
        for edge in _edges_of(k, share):
            soon = slots[mine + keys[k.least(edge + 32, k.word(EDGES) - 1)]]
            k.prefetch(indices.at(soon), write=True)
            k.prefetch(eids.at(soon), write=True)
            slot = slots[mine + keys[edge]]
            slots[mine + keys[edge]], eids[slot], indices[slot] = slot + 1, edge, values[edge]
