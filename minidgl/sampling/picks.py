"""What all samplers share: random numbers, picking edges, and numbering the nodes that they reach.

All of it runs on the CPU, in NumPy arrays, in time that depends on the sample and not on the graph.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.ops.checks import topology_of
from minidgl.random import next_seed
from minidgl.sampling import loops
from minidgl.structure.ids import MAX_COUNT, Ids, checked_count, checked_ids
from minidgl.structure.topology import Topology

CPU = torch.device("cpu")
_thread = threading.local()
_tables: list[np.ndarray] = []  # of zeros, lent to one call of `renumbered` at a time


def generator() -> "np.random.Generator":
    """Random numbers for one call: from the batch's seed in a loader, else from torch's."""
    return getattr(_thread, "generator", None) or np.random.default_rng(next_seed())


@contextmanager
def seeded(seed: Sequence[int]) -> Iterator[None]:
    """Make this thread's samples depend on `seed` alone, whichever process it is in."""
    outer = getattr(_thread, "generator", None)
    _thread.generator = np.random.default_rng(seed)
    try:
        yield
    finally:
        _thread.generator = outer


def checked_seeds(g: Graph, ids: Ids, name: str, place: str = "v") -> np.ndarray:
    """A copy of `ids`, of sources (`u`), destinations (`v`) or edges (`e`), as int64."""
    count, types = topology_of(g).count(place), g.state.types
    if isinstance(ids, Mapping):  # DGL's form for graphs of several types
        allowed = [types[1], types] if place == "e" else [types[0 if place == "u" else 2]]
        if len(ids) != 1 or next(iter(ids)) not in allowed:
            raise DGLError(f"{name} has the keys {list(ids)}, but needs only {allowed[0]!r}.")
        [ids] = ids.values()
    return checked_ids(ids, name, count, "edges" if place == "e" else "nodes", CPU).numpy().copy()


def checked_fanout(fanout: Any, name: str) -> int:
    """`fanout` as a number of edges, or -1 for all."""
    if isinstance(fanout, Mapping) and len(fanout) == 1:
        [fanout] = fanout.values()
    try:
        return -1 if np.ndim(fanout) == 0 and fanout == -1 else checked_count(fanout, name)
    except DGLError:
        raise DGLError(
            f"{name} must be a whole number of neighbours, or -1 for all, but is {fanout!r}."
        ) from None


def edge_weights(g: Graph, prob: str | None) -> np.ndarray | None:
    """The edge field that `prob` names, as `(num_edges,)`."""
    if prob is None:
        return None
    if not isinstance(prob, str):
        raise DGLError(
            f"prob must name an edge field, but is a {type(prob).__name__}. Store the weights "
            "with g.edata['p'] = ..., and pass prob='p'."
        )
    if prob not in g.edata:
        raise DGLError(f"prob={prob!r} is not a field of edata, which has {list(g.edata)}.")
    weights = g.edata[prob].detach()
    if weights.numel() != len(weights) or weights.is_complex():
        raise DGLError(
            f"prob={prob!r} must hold one real number per edge, but has shape "
            f"{tuple(weights.shape)} and dtype {weights.dtype}."
        )
    half = weights.is_floating_point() and weights.dtype.itemsize < 4  # which numba cannot read
    return (weights.float() if half else weights).cpu().flatten().numpy()


def to_tensor(array: np.ndarray, g: Graph, dtype: torch.dtype | None = None) -> Tensor:
    """`array` on the graph's device, by default as its type of id."""
    return torch.from_numpy(array).to(g.device, dtype or g.idtype)


class Picked(NamedTuple):
    """Seed `i` got the edges `offsets[i]:offsets[i + 1]`, of those that have it at `end`."""

    topology: Topology
    end: str
    offsets: np.ndarray
    slots: np.ndarray  # where the edges stand in `topology.compressed(end)`
    ends: np.ndarray  # their other ends

    def eids(self) -> np.ndarray:
        """The edges' ids, which cost a cache miss each."""
        return self.topology.cached(self.end, _index_on_cpu)[2].numpy().take(self.slots)

    def only(self, keep: np.ndarray) -> "Picked":
        """The edges for which `keep` is true."""
        offsets = _offsets(keep)[self.offsets]
        return self._replace(offsets=offsets, slots=self.slots[keep], ends=self.ends[keep])

    def without(self, eids: np.ndarray | None) -> "Picked":
        """The edges that are not among `eids`."""
        return self if eids is None else self.only(~np.isin(self.eids(), eids))


def pick(
    topology: Topology,
    end: str,
    seeds: np.ndarray,
    fanout: int = -1,
    replace: bool = False,
    weights: np.ndarray | None = None,
) -> Picked:
    """Up to `fanout` of the edges that have each seed at `end`. Weights of 0 are never picked."""
    indptr, indices, eids = (x.numpy() for x in topology.cached(end, _index_on_cpu))
    starts = indptr.take(seeds)
    degrees, replace = indptr[1:].take(seeds) - starts, bool(replace) and fanout >= 0
    if fanout == -1:
        offsets = _offsets(degrees)
    else:
        offsets = _offsets((degrees > 0) * fanout if replace else np.minimum(degrees, fanout))
    if (total := int(offsets[-1])) > MAX_COUNT:
        raise DGLError(
            f"A fanout of {fanout} would pick {total:,} edges, more than a graph can hold. "
            "Use fewer seeds or a smaller fanout."
        )
    rows, longest = (starts, degrees, offsets), int(degrees.max(initial=0))
    out = np.empty(total, np.int32), np.empty(total, np.int32)
    needed = 0 if fanout == -1 else total  # random numbers
    if weights is None:
        bits = generator().bit_generator.random_raw((needed + 1) // 2).view(np.uint32)
        loop = loops.choose(loops.uniform, total, topology.num_edges)
        loop(rows, indices, bits, replace, np.zeros(longest, np.int32), out)
    else:
        draws, tree = generator().random(needed), np.zeros(2 * longest)
        loop = loops.choose(loops.weighted, int(degrees.sum()) + 8 * total, topology.num_edges)
        # Only these edges are checked: checking all would cost a batch as much as the graph.
        if (bad := loop(rows, (indices, eids), draws, replace, weights, tree, out)) >= 0:
            raise DGLError(
                f"prob gives edge {bad} the weight {weights[bad]}, but weights must be finite "
                "and not negative."
            )
    return Picked(topology, end, offsets, *(x[: offsets[-1]] for x in out))


def _index_on_cpu(topology: Topology, end: str) -> list[Tensor]:
    return [x.cpu() for x in topology.compressed(end)]


def _offsets(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def renumbered(ids: np.ndarray, first: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes `first` and then the other `ids` as they appear; and each id's place among them.

    The graph has `count` nodes.
    """
    try:
        table = _tables.pop()
    except IndexError:
        table = np.zeros(count, np.int32)
    if len(table) < count:
        table = np.zeros(count, np.int32)
    nodes = np.empty(len(first) + min(len(ids), count) + 1, np.int64)
    nodes[: len(first)] = first
    ids, places = np.ascontiguousarray(ids, np.int32), np.empty(len(ids), np.int32)
    loop = loops.choose(loops.renumber, len(first) + len(ids), count)
    found = loop(ids, table, nodes, len(first), places)
    _tables.append(table)
    return nodes[:found], places
