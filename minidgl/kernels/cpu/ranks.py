"""The compiled loop behind `ops.ranks`: order each node's messages, a tile of features at once.

Lanes cannot branch apart, so the order is found by a fixed series of compare-and-swaps.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from minidgl.core.formula import Plan
from minidgl.core.topology import Topology
from minidgl.kernels.cpu.loop_writer import EIDS, INDICES, INDPTR, OPERANDS, OUT, LoopWriter
from minidgl.kernels.cpu.prepare import prepare
from minidgl.kernels.cpu.vector import F32, I1, I32, I64, Vector
from minidgl.runtime import threads
from minidgl.runtime.llvm_builder import GRAIN, ROUND, Int, launch
from minidgl.runtime.memory import empty

FEW = 8  # leading ranks that insertion always finds sooner than a whole sort does


def run(
    plan: Plan,
    topology: Topology,
    operands: Sequence[Tensor],
    first: Tensor,
    count: int,
    descending: bool,
    ids: str | None,
) -> Tensor | None:
    """`ops.ranks.ranked`, with the mode in `plan.reduce`. None if LLVM cannot build the loop."""
    prepared, words, alive = prepare(plan, operands, False, ranks)
    if prepared.loop is None:
        return None
    index, degrees = topology.compressed("v"), topology.degrees("v")
    out = empty((topology.num_dst, count, *plan.shape), torch.int64)
    # Insertion takes a step for each rank that is kept; a whole sort, log²(degree) / 4 of them.
    kept = degrees if plan.reduce == "median" else (first + count).clamp(0)
    kept = torch.where(kept > (degrees.log2() ** 2 / 4).clamp(min=FEW), degrees, kept)
    room, work = (int(kept.max()) + 1, prod(prepared.spec.tile)), topology.num_edges * prepared.cost
    shares = max(1, min(4 * threads.count(), work // GRAIN), 16 * work // ROUND)
    cuts = torch.linspace(0, topology.num_edges, shares + 1, device="cpu")[:-1].int()
    bounds = [*torch.searchsorted(index.indptr, cuts).tolist(), topology.num_dst]
    csc = [index.indptr.data_ptr(), topology.num_edges, *[x.data_ptr() for x in index[1:]]]
    words = [1, *csc, out.data_ptr(), 0, *words]  # as in `loop_writer`, and then its own
    words += [count, -descending, {"u": words[INDICES], "e": words[EIDS], None: 0}[ids]]

    def share(i: int) -> None:
        tensors = first, kept, empty(room, prepared.spec.dtype), empty(room, torch.int32)
        job = [*words, *bounds[i : i + 2], *[x.data_ptr() for x in tensors]]
        launch(prepared.loop, job, 0, (topology, alive, out, tensors))

    threads.parallel(share, shares)
    return out


def ranks(k: LoopWriter, *unused: Int) -> None:
    """For each row, sort (key, position) pairs in scratch memory, and write the ranks asked for."""
    own, tile_shape, lanes = OPERANDS + 2 * len(k.spec.operands), k.spec.tile, prod(k.spec.tile)
    kind = I32 if k.kind == F32 else I64
    count, flip, has_ids, low, high = map(k.word, range(own, own + 5))
    ids, firsts, kepts = k.array(own + 2), k.array(own + 5, I64), k.array(own + 6, I64)
    keys, positions = k.array(own + 7, kind), k.array(own + 8)
    indptr, indices, eids = k.array(INDPTR), k.array(INDICES), k.array(EIDS)
    nan = 2 ** (kind.width - 1) - 1

    def key_of(x: Vector) -> Vector:
        """Integers in the order of `x`, with -0 equal to 0 and NaN last; reversed by `flip`."""
        if x.is_float:
            size = x.abs()._cast("bitcast", kind)
            x = x.eq(x).where(x.lt(0).where(size.neg(), size), nan)
        return x._int("xor", k.lanes(flip).to(kind))

    def load(slot: Int) -> list[Vector]:
        return [Vector.load(x.at(slot * lanes), tile_shape, False) for x in (keys, positions)]

    def store(slot: Int, key: Vector, position: Vector) -> None:
        key.store(keys.at(slot * lanes))
        position.broadcast(tile_shape).store(positions.at(slot * lanes))

    def order(i: Int, j: Int, are_neighbours: bool = False) -> None:
        (a, at_a), (b, at_b) = load(i), load(j)
        tie = b.eq(a)._int("and_", at_b.lt(at_a))  # swaps of neighbours alone keep ties in order
        swap = b.lt(a) if are_neighbours else b.lt(a)._int("or_", tie)
        store(i, swap.where(b, a), swap.where(at_b, at_a))
        store(j, swap.where(a, b), swap.where(at_a, at_b))

    def power(exponent: Int) -> Int:
        return Int(k.builder, k.builder.shl(I64(1), exponent.value))

    def merge_exchange(n: Int) -> None:
        """Batcher's sorting network for any `n`: Knuth, TAOCP 5.2.2, algorithm M."""
        bits = Int(k.builder, I64(64)) - Int(k.builder, k.builder.ctlz((n - 1).value, I1(0)))
        for p in k.range(bits - 1, -1, -1):
            for q in k.range(bits, p, -1):
                gap = k.either(q == bits, power(p), power(q) - power(p))
                for i in k.range(0, n - gap):
                    bit = Int(k.builder, k.builder.and_(i.value, power(p).value))
                    with k.when(bit == k.either(q == bits, 0, power(p))):
                        order(i, i + gap)

    for row in k.range(low, high):
        start, kept = indptr[row], kepts[row]
        degree = indptr[row + 1] - start
        sorts_all = k.either(kept == degree, degree, 0) > FEW
        for tile in k.tiles():
            for i in k.range(0, degree):
                k.prefetch_ahead(tile, row, start + i)
                key = key_of(k.message(tile, row, indices[start + i], eids[start + i]))
                store(last := k.least(i, kept), key, k.lanes(i).to(I32))
                for j in k.range(k.either(sorts_all, 0, last), 0, -1):
                    order(j - 1, j, are_neighbours=True)
            with k.when(sorts_all):
                merge_exchange(degree)
            for slot in k.range(0, count):
                rank, out = firsts[row] + slot, k.address(OUT, I64, tile, row * count + slot)
                k.zeros(I64).store(out)
                with k.when(rank > -1), k.when(rank < degree):
                    key, position = load(rank)
                    position.to(I64).store(out)
                    if k.spec.reduce == "median" and k.spec.dtype.is_floating_point:
                        key = load(degree - 1)[0].eq(nan).where(load(degree - 1)[0], key)
                    if k.spec.reduce != "sort":  # the first edge that has this key
                        for j in k.range(k.least(kept, degree) - 1, -1, -1):
                            other, position = load(j)
                            found = Vector.load(out, tile_shape, False)
                            other.eq(key).where(position.to(I64), found).store(out)
                with k.when(has_ids != 0), k.when(degree > 0):
                    for lane in k.range(0, lanes):
                        out[lane] = ids[start + out[lane]]
