"""Edges in the order of their ends: for looking them up, and for merging parallel ones."""

from typing import NamedTuple

import numpy as np

from minidgl.core.topology import Topology
from minidgl.runtime.compiling import compiled
from minidgl.structure import Array, numpy_view
from minidgl.structure.renumber import distinct


class Sorted(NamedTuple):
    """The edges by source, then destination, then id: a key for each one's ends, and its id."""

    keys: Array
    eids: Array


def by_ends(topology: Topology) -> Sorted:
    """The edges, sorted. Kept with the topology."""
    return topology.cached("u", _sorted)


def _sorted(topology: Topology, end: str) -> Sorted:
    keys, spare = _keys(topology, *numpy_view.ends(topology)), topology.num_edges.bit_length()
    if topology.num_src.bit_length() + _bits(topology) + spare > 63:
        eids = keys.argsort(kind="stable")
        return Sorted(keys.take(eids), eids.astype(np.int32))
    # With the ids in the keys' low bits, one plain sort does it, which is vectorised.
    keys <<= spare
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    eids = keys.astype(np.int32)
    eids &= (1 << spare) - 1
    keys >>= spare
    return Sorted(keys, eids)


def _bits(topology: Topology) -> int:
    return topology.num_dst.bit_length()


def _keys(topology: Topology, src: Array, dst: Array) -> Array:
    keys = np.left_shift(src, _bits(topology), dtype=np.int64)
    keys |= dst
    return keys


def ends_of(topology: Topology, keys: Array) -> tuple[Array, Array]:
    """The sources and destinations that `keys` stand for."""
    dst = keys.astype(np.int32)
    dst &= (1 << _bits(topology)) - 1
    return keys >> _bits(topology), dst


def between(topology: Topology, u: Array, v: Array) -> tuple[Array, Array]:
    """How many edges `u[i]` → `v[i]` there are, and all their ids, pair by pair."""
    eids, wanted = by_ends(topology).eids, _keys(topology, u, v)
    starts = _search(topology, u, wanted)
    counts = _search(topology, u, wanted + 1) - starts
    numpy_view.check_size(counts.sum(), "edge_ids")
    return counts, eids.take(numpy_view.ranges(starts, counts))


def first_between(topology: Topology, u: Array, v: Array) -> Array:
    """The lowest id of an edge `u[i]` → `v[i]`, or -1 if there is none."""
    if topology.num_edges == 0:
        return np.full(len(u), -1)
    keys, eids = by_ends(topology)
    wanted = _keys(topology, u, v)
    at = _search(topology, u, wanted)
    return np.where(keys.take(at, mode="clip") == wanted, eids.take(at, mode="clip"), -1)


def _search(topology: Topology, u: Array, wanted: Array) -> Array:
    keys = by_ends(topology).keys
    # The loop needs a table over the nodes, which must not dwarf the edges.
    if topology.num_src < 16 * len(keys) and (loop := compiled(_bisect, 100 * len(u))):
        starts, u = topology.cached("u", _starts), numpy_view.long(u)
        found = numpy_view.in_shares(
            lambda i, j: loop(starts, keys, u[i:j], wanted[i:j]), len(u), len(u)
        )
        return found[0] if len(found) == 1 else np.concatenate(found)
    return keys.searchsorted(wanted)


def _starts(topology: Topology, end: str) -> Array:
    return numpy_view.offsets(numpy_view.array(topology.degrees(end))).astype(np.int32)


def taken(topology: Topology) -> Array:
    """`u * num_dst + v` for each pair with an edge u → v, sorted."""
    src, dst = numpy_view.ends(topology)
    return distinct(numpy_view.long(src) * topology.num_dst + dst)


def has_parallel_edges(topology: Topology, end: str) -> bool:
    """Whether two edges have the same ends."""
    return len(taken(topology)) < topology.num_edges


def both_ways(topology: Topology) -> tuple[Array, Array]:
    """Each pair of nodes with an edge in either direction, once, sorted."""
    src, dst = numpy_view.ends(topology)
    keys = _keys(topology, np.concatenate([src, dst]), np.concatenate([dst, src]))
    return ends_of(topology, distinct(keys))


class Merged(NamedTuple):
    """A graph's distinct pairs of ends, sorted. Pair `i` stands for the next `counts[i]` `eids`."""

    src: Array
    dst: Array
    counts: Array
    eids: Array

    def lowest(self) -> Array:
        """The lowest id among each pair's edges."""
        return self.eids.take(self.counts.cumsum() - self.counts)


def merged(topology: Topology) -> Merged:
    """Merge parallel edges."""
    keys, eids = _sorted(topology, "u")
    bound = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=bound[1:-1])
    starts = bound.nonzero()[0]
    return Merged(*ends_of(topology, keys.take(starts[:-1])), starts[1:] - starts[:-1], eids)


# The twin for large jobs. It checks no bounds; unsigned subscripts skip the test for negative ones.
def _bisect(starts: Array, keys: Array, rows: Array, wanted: Array) -> Array:
    """`keys.searchsorted(wanted)`, where `wanted[i]` is known to fall in the row `rows[i]`."""
    low, left = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    active = np.empty(1024, np.uint64)
    for first in range(0, len(rows), 1024):  # searches that take turns wait for memory together
        count = np.uint64(0)
        for i in range(first, min(first + 1024, len(rows))):
            low[i], left[i] = starts[rows[i]], starts[rows[i] + 1] - starts[rows[i]]
            active[count] = i
            count += np.uint64(left[i] > 0)
        while count:
            turn, count = active[:count], np.uint64(0)
            for j in turn:
                half = left[j] >> 1
                low[j] += (keys[np.uint64(low[j] + half)] < wanted[j]) * (left[j] - half)
                left[j], active[count] = half, j
                count += np.uint64(half > 0)
    return low
