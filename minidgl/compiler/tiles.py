"""Run a program on a few thousand edges at a time, and reduce each tile at once.

Nothing that is made on a tile outlives it, so it stays in the cache, and memory does not grow with
the edges. The backward pass computes each tile again. It is itself a pass in tiles, of the
program's derivative, and so has a derivative in turn.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.compiler.build import exact
from minidgl.compiler.costs import is_narrow, most_edges
from minidgl.compiler.ir import Op
from minidgl.compiler.primitives import alike
from minidgl.core import autograd
from minidgl.core.formula import Plan
from minidgl.core.reference import aligned
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.runtime.memory import empty
from minidgl.runtime.private import top_hooks

# Where each tile reads and writes a tensor's rows


class Whole:
    """A tensor of which every tile reads all. `write` gives the total, which starts as None."""

    def read(self, tile: int, x: Tensor) -> Tensor:
        return x

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        return x.to(exact(x.dtype), copy=True) if total is None else total.add_(x)


class Indexed(Whole):
    """Each edge reads one of `count` rows. Unless they are `shared`, each has its own."""

    def __init__(self, ids: Tensor, size: int, count: int, shared: bool = True) -> None:
        self.ids, self.count, self.shared = ids.long().split(size), count, shared

    def read(self, tile: int, x: Tensor) -> Tensor:
        return x.index_select(0, self.ids[tile])

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        shape = (self.count, *x.shape[1:])
        if not self.shared:
            total = empty(shape, x.dtype, x.device) if total is None else total
            return total.index_copy_(0, self.ids[tile], x)
        total = empty(shape, exact(x.dtype), x.device).zero_() if total is None else total
        return total.index_add_(0, self.ids[tile], x.to(total.dtype))


class Segments(Whole):
    """A row for each segment. With `tiles`, the program has one for each of its edges instead."""

    def __init__(self, rows: list[slice], tiles: Any = None, dtype: Any = None) -> None:
        self.rows, self.tiles, self.dtype = rows, tiles, dtype

    def read(self, tile: int, x: Tensor) -> Tensor:
        x = x[self.rows[tile]]
        return x.index_select(0, self.tiles[tile].dst) if self.tiles else x

    def write(self, tile: int, total: Any, x: Tensor) -> Tensor:
        shape = tuple(x.shape[1:])
        if self.tiles:
            plan = Plan(0, "e", "v", "sum", shape, shape, self.dtype or exact(x.dtype))
            x = autograd.run(plan, self.tiles[tile], [x])
        total = empty((self.rows[-1].stop, *shape), x.dtype, x.device) if total is None else total
        total[self.rows[tile]] = x
        return total


class Tiling(NamedTuple):
    """The edges in order of destination, cut into tiles.

    A tile has a *segment* for each node that it reaches, so a node that is cut in two has two.
    """

    tiles: list[Topology]  # from each edge to its segment
    order: Tensor
    edges: Indexed
    spans: list[slice]  # of `order`
    sorter: Topology  # edge i starts at `order[i]`
    segments: list[slice]
    onto: Topology  # from each segment to its node

    def by(self, ids: Tensor, count: int) -> Indexed:
        """The place of a tensor of `count` rows, of which each edge reads the row `ids[edge]`."""
        return Indexed(ids.index_select(0, self.order), self.tiles[0].num_edges, count)


def tiling_of(topology: Topology, end: str, size: int) -> Tiling:
    indptr, _, eids = topology.compressed(end)
    count, order = topology.num_edges, eids.long()
    starts = torch.arange(0, count, size, device=order.device)
    ends = [order[starts], order[(starts + size).clamp(max=count) - 1]]
    tiles, spans, segments, nodes, at = [], [], [], [], 0
    numbers = torch.arange(size, dtype=torch.int32, device=order.device)
    nobody = torch.zeros_like(numbers)
    for start, first, last in zip(starts.tolist(), *[topology.dst[x].tolist() for x in ends]):
        rows = min(size, count - start)
        offsets = (indptr[first : last + 2] - start).clamp(0, rows)
        dst = torch.repeat_interleave(offsets.diff(), output_size=rows)
        csc = offsets, nobody[:rows], numbers[:rows]
        tiles.append(alike(Topology.shared(csc[1], dst, 1, last + 1 - first, csc), topology))
        spans.append(slice(start, start + rows))
        segments.append(slice(at, at := at + last + 1 - first))
        nodes.append(torch.arange(first, last + 1, dtype=torch.int32, device=order.device))
    ids = torch.arange(at, dtype=torch.int32, device=order.device)
    onto = Topology.shared(ids, torch.cat(nodes), at, topology.num_dst)
    edges = Indexed(order, size, count, shared=False)
    sorter = Topology.shared(eids, eids, count, count, has_zero_in_degree=False)
    return Tiling(tiles, order, edges, spans, sorter, segments, onto)


def hub_slots(topology: Topology, end: str, run: int) -> tuple[Tensor, Topology | None]:
    """Each edge's row at that end. A hub has several, and then an edge leads from it to each."""
    ids, shares = topology.ends(end), (topology.degrees(end) + run - 1) // run
    if shares.max() <= 2:
        return ids, None
    nodes = torch.repeat_interleave(shares).int()
    turn = torch.arange(len(ids), device=ids.device) % shares.index_select(0, ids)
    slots = (shares.cumsum(0) - shares).index_select(0, ids) + turn
    return slots.int(), Topology.shared(nodes, nodes, len(shares), len(shares))


def sources_of(topology: Topology, end: str, size: int, run: int) -> Indexed:
    slots, spread = topology.cached("u", hub_slots, run)
    tiling = topology.cached(end, tiling_of, size)
    return tiling.by(slots, spread.num_edges if spread else topology.num_src)


# Running


class Tiled(NamedTuple):
    """A program for one tile, and how its tensors relate to those of the whole graph."""

    outputs: tuple[Op, ...]
    inputs: tuple[tuple[Op, int], ...]  # each is read from one argument, or from a table by ids
    results: tuple[tuple[str | None, torch.dtype, bool], ...]  # reducer, dtype, and gradient
    size: int
    run: int
    item: int | None = None


def is_copied(x: Op, tracked: bool) -> bool:
    """Whether this argument is copied into the tiles' order, once for both passes."""
    return x.place == "v" or (x.place == "e" and (is_narrow(x) or (tracked and not x.grad)))


def run(tiled: Tiled, program: Any, args: Sequence[Op], topology: Topology, *values: Any) -> list:
    size, given = tiled.size, iter(zip(args, values))
    if hasattr(topology, "like"):  # even the check's small graph gets several tiles
        size = min(size, topology.num_edges // 3 + 1)
    tiling, tracked = topology.cached("v", tiling_of, size), any(x[2] for x in tiled.results)
    data: dict[int, Any] = {}
    numbers, places, tensors = [], [], []
    for op, count in tiled.inputs:
        source, x = next(given)
        if op.kind == "number":
            data[op.attr[0]] = x
            continue
        if count == 2:
            place: Whole = tiling.by(next(given)[1], len(x))
        elif source.place == "u":
            place = topology.cached("v", sources_of, size, tiled.run)
            spread = topology.cached("u", hub_slots, tiled.run)[1]
            x = _across(spread, "v", x) if spread else x
        else:
            place, x = _placed(source, x, tiling, tracked)
        numbers.append(op.attr[0])
        places.append(place)
        tensors.append(x)
    outs = [_place_of_result(tiling, *result[:2]) for result in tiled.results]
    device = topology.device.type
    cast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None

    def on_tile(tile: Topology, *inputs: Tensor) -> list[Tensor]:
        plain = cast is None and not torch.is_autocast_enabled(device)
        with nullcontext() if plain else torch.autocast(device, cast, cast is not None, False):
            return program.run(tile, data | dict(zip(numbers, inputs)))

    results = []
    with nullcontext() if tracked else torch.no_grad():
        totals = _Tiles.apply(on_tile, tiling.tiles, places, outs, *tensors)
    for out, (reducer, dtype, grad) in zip(totals, tiled.results):
        out = out if grad else out.detach()
        if reducer:
            out = _across(tiling.onto, "u", out, "sum" if reducer == "mean" else reducer)
        if reducer == "mean":
            out = out / aligned(topology.degrees("v").clamp(min=1), out.dim())
        results.append(out.to(dtype))
    return results


def _place_of_result(tiling: Tiling, reducer: str | None, dtype: torch.dtype) -> Whole:
    sums = tiling.tiles if reducer in ("sum", "mean") else None
    return Segments(tiling.segments, sums, exact(dtype)) if reducer else tiling.edges


def _placed(source: Op, x: Tensor, tiling: Tiling, tracked: bool) -> tuple[Whole, Tensor]:
    if source.place == "v":
        return Segments(tiling.segments, tiling.tiles), _across(tiling.onto, "v", x)
    if source.place == "e" and is_copied(source, tracked):
        return Segments(tiling.spans), send(tiling.sorter, "copy", "u", [x])
    return tiling.edges if source.place == "e" else Whole(), x


def _across(parts: Topology, place: str, x: Tensor, reduce: str | None = None) -> Tensor:
    """From nodes to their segments or slots, or back. A hub's many are summed in float64."""
    exactly = x.dtype is torch.float32 and x.is_cpu and parts.cached("v", most_edges) > 4
    return send(parts, "copy", place, [x.double() if exactly else x], reduce).to(x.dtype)


def _derivative(
    program: Callable, wanted: Sequence[bool], given: list[int], tile: Topology, *tensors: Tensor
) -> list[Tensor | None]:
    """The program that takes the inputs of `program`, and the gradients of its outputs `given`."""
    again = torch.is_grad_enabled()  # this is being differentiated in turn
    inputs = [
        x.detach().requires_grad_() if wants and not x.requires_grad else x
        for x, wants in zip(tensors, wanted)
    ]
    # What a tile saves must not reach the hooks of a checkpoint.
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
    with torch.enable_grad(), hooks if top_hooks(True) else nullcontext():
        outs = program(tile, *inputs)
        grads = dict(zip(given, tensors[len(wanted) :]))
        pairs = [(outs[i], grad) for i, grad in grads.items() if outs[i].requires_grad]
        leaves = list(compress(inputs, wanted))
        if not pairs:
            return [None] * len(leaves)
        ends, upstream = zip(*pairs)
        return list(torch.autograd.grad(ends, leaves, upstream, again, again, allow_unused=True))


class _Tiles(torch.autograd.Function):
    """`program` on each tile. `ins` and `outs` are the places of its inputs and outputs."""

    @staticmethod
    def forward(ctx: Any, program: Any, tiles: Any, ins: Any, outs: Any, *inputs: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        ctx.rest = program, tiles, ins, outs
        inputs, totals = tuple(x.detach() for x in inputs), [None] * len(outs)
        for i, tile in enumerate(tiles):
            results = program(tile, *[place.read(i, x) for place, x in zip(ins, inputs)])
            totals = [
                None if x is None else place.write(i, total, x)
                for place, total, x in zip(outs, totals, results)
            ]
            ctx.dtypes = [None if x is None else x.dtype for x in results]
            del results
        return tuple(totals)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (program, tiles, ins, outs), wanted = ctx.rest, ctx.needs_input_grad[4:]
        given = [i for i, grad in enumerate(grads) if grad is not None]
        derivative = partial(_derivative, program, wanted, given)
        reads, writes = [*ins, *(outs[i] for i in given)], list(compress(ins, wanted))
        upstream = [grads[i].to(ctx.dtypes[i]) for i in given]  # type: ignore[union-attr]
        found = iter(_Tiles.apply(derivative, tiles, reads, writes, *ctx.saved_tensors, *upstream))
        return None, None, None, None, *[next(found) if wants else None for wants in wanted]
