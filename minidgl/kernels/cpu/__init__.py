"""The compiled CPU back end: chooses a loop for a plan, and runs it.

`loops` walks the edges; `tiles` cuts a row of features into pieces that fit in registers;
`steps` and `vector` make the code for one piece; `prepare` and `driver` compile and thread it.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.kernels.cpu import driver, loops
from minidgl.kernels.cpu.prepare import prepare
from minidgl.kernels.cpu.steps import EDGES, EIDS, INDICES, OPERANDS, OUT, OUT_STRIDE, ROWS, WINNERS
from minidgl.kernels.formula import ZERO, Plan, Shape
from minidgl.runtime.memory import empty, readable

if TYPE_CHECKING:
    from minidgl.structure.topology import Topology

MANY = 50_000  # edges below which the two special loops are not worth setting up
_WINNERS_GRADIENT = ("where", ("is_edge", 0), 1, ZERO)


def run(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool, reuse: bool
) -> list[Tensor]:
    """See `kernels.run`."""
    edges, shape = topology.num_edges, (topology.count(plan.to), *plan.out_shape)
    if edges >= MANY and plan.to != "e":
        if _suits_unpick(plan, topology, operands):
            return [_unpick(topology, shape, *operands)]
        if not track and _suits_scatter(plan, edges, shape[0]):
            return [_scatter(plan, topology, shape, operands)]
    prepared, words, _alive = prepare(plan, operands, track, False)
    out = operands[0] if reuse and not prepared.spec.tiled else empty(shape, plan.dtype)
    outs = [out, empty(shape, torch.int32)] if track else [out]
    index = _grouped_words(topology, prepared.end) if prepared.end else _coo_words(topology, "v")
    words = [*index, out.data_ptr(), outs[-1].data_ptr(), *words]
    driver.launch(prepared.kernel, words, (edges + shape[0]) * prepared.cost)
    return outs


def _grouped_words(topology: Topology, end: str) -> list[int]:
    indptr, indices, eids = topology.compressed(end)
    return [
        topology.count(end),
        topology.num_edges,
        indptr.data_ptr(),
        indices.data_ptr(),
        eids.data_ptr(),
    ]


def _coo_words(topology: Topology, end: str) -> list[int]:
    far, near = (topology.src, topology.dst) if end == "v" else (topology.dst, topology.src)
    return [topology.num_edges, topology.num_edges, 0, far.data_ptr(), near.data_ptr()]


def _suits_scatter(plan: Plan, edges: int, rows: int) -> bool:
    """Whether narrow edge rows are better streamed, into a cached result, than looked up."""
    width = prod(plan.shape)
    return (
        "e" in plan.places
        and width <= 4
        and rows * width <= 2**19
        and rows * driver.threads() <= edges
    )


def _scatter(plan: Plan, topology: Topology, shape: Shape, operands: Sequence[Tensor]) -> Tensor:
    """Reduce in order of edge id, into one result per thread, and then combine those."""
    (prepared, words, _alive), shares = prepare(plan, operands, False, True), driver.threads()
    dtype = prepared.spec.out_dtype
    low, high = (-inf, inf) if dtype.is_floating_point else (-(2**63), 2**63 - 1)
    parts = empty((shares, *shape), dtype).fill_({"max": low, "min": high}.get(plan.reduce, 0))
    words = [shares, *_coo_words(topology, plan.to)[1:], parts.data_ptr(), shape[0], *words]
    driver.launch(prepared.kernel, words, topology.num_edges * prepared.cost)
    out, combine = (
        parts[0],
        {"max": torch.maximum, "min": torch.minimum}.get(plan.reduce, torch.add),
    )
    for part in parts[1:]:
        combine(out, part, out=out)
    degrees = topology.degrees(plan.to).view(-1, *[1] * len(plan.out_shape))
    if plan.reduce == "mean":
        out /= degrees.clamp(min=1)
    elif plan.reduce != "sum":
        out.masked_fill_(degrees == 0, 0)
    return empty(shape, plan.dtype).copy_(out)


def _suits_unpick(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> bool:
    """Whether this is the gradient of `max` of the sources, and most edges win nothing."""
    return (
        (plan.formula, plan.places, plan.to, plan.reduce) == (_WINNERS_GRADIENT, "vv", "u", "sum")
        and plan.shape == plan.out_shape == operands[1].shape[1:]
        and plan.dtype is operands[1].dtype is torch.float32
        and topology.num_edges >= 48 * topology.num_dst
    )


def _unpick(topology: Topology, shape: Shape, winners: Tensor, grad: Tensor) -> Tensor:
    out, width = empty(shape, grad.dtype).zero_(), prod(shape[1:])
    words = {ROWS: min(driver.threads(), -(-width // 16)), EDGES: len(grad), OUT_STRIDE: width}
    tensors = {INDICES: topology.src, WINNERS: winners.contiguous(), OUT: out}
    _run_plain(loops.unpick, words, tensors | {OPERANDS: readable(grad.contiguous())}, grad.numel())
    return out


def count(keys: Tensor, rows: int) -> Tensor:
    """See `kernels.count`."""
    return _counts(keys, rows).sum(0)


def _counts(keys: Tensor, rows: int) -> Tensor:
    """`(shares, rows)`: a histogram for each thread, unless those would outweigh the edges."""
    edges = keys.shape[0]
    shares = max(1, min(driver.threads(), edges // max(rows, MANY)))
    counts = empty((shares, rows), torch.int32).zero_()
    _run_plain(
        loops.count,
        {ROWS: shares, EDGES: edges, OUT_STRIDE: rows},
        {OUT: counts, OPERANDS: keys},
        edges,
    )
    return counts


def sort_edges(keys: Tensor, values: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `kernels.sort_edges`."""
    slots, edges = _counts(keys, rows), keys.shape[0]
    indptr, indices, eids = (empty((size,), torch.int32) for size in (rows + 1, edges, edges))
    words = {ROWS: slots.shape[0], EDGES: edges, OUT_STRIDE: rows}
    _run_plain(loops.starts, words, {OUT: slots, WINNERS: indptr}, 0)
    tensors = {OUT: slots, INDICES: indices, EIDS: eids, OPERANDS: keys, OPERANDS + 1: values}
    _run_plain(loops.place, words, tensors, edges)
    return indptr, indices, eids


def _run_plain(loop: Any, words: dict[int, int], tensors: dict[int, Tensor], steps: int) -> None:
    """Run a loop that evaluates no formula, on a job of these words and zeros."""
    words = words | {word: x.data_ptr() for word, x in tensors.items()}
    job = [words.get(word, 0) for word in range(ROWS, OPERANDS + 2)]
    driver.launch(driver.compiled(loop, None), job, 16 * steps * (words[ROWS] > 1))
