"""A graph's edges cut into tiles, and where each tile reads and writes a tensor's rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.compiler.build import exact
from minidgl.compiler.primitives import alike
from minidgl.core.autograd import run
from minidgl.core.formula import Plan
from minidgl.core.topology import Topology
from minidgl.runtime.memory import empty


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
            x = run(plan, self.tiles[tile], [x])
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
