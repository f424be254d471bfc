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

from minidgl.errors import DGLError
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


def edge_weights(g: Graph, prob: str | None) -> Tensor | None:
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
    return weights.flatten()


def to_tensor(array: np.ndarray, g: Graph, dtype: torch.dtype | None = None) -> Tensor:
    """`array` on the graph's device, by default as its type of id."""
    return torch.from_numpy(array).to(g.device, dtype or g.idtype)


class Picked(NamedTuple):
    """Seed `i` got the edges `eids[offsets[i]:offsets[i + 1]]`, whose other `ends` lie alike."""

    offsets: np.ndarray
    ends: np.ndarray
    eids: np.ndarray

    def only(self, keep: np.ndarray) -> "Picked":
        """The edges for which `keep` is true."""
        return Picked(_offsets(keep)[self.offsets], self.ends[keep], self.eids[keep])

    def without(self, eids: np.ndarray | None) -> "Picked":
        """The edges that are not among `eids`."""
        return self if eids is None else self.only(~np.isin(self.eids, eids))


def pick(
    topology: Topology,
    end: str,
    seeds: np.ndarray,
    fanout: int = -1,
    replace: bool = False,
    weights: Tensor | None = None,
) -> Picked:
    """Up to `fanout` of the edges that have each seed at `end`. Weights of 0 are never picked."""
    indptr, indices, eids = (x.numpy() for x in topology.cached(end, _index_on_cpu))
    starts = indptr[seeds].astype(np.int64)
    degrees = indptr[seeds + 1] - starts
    if weights is None:
        offsets, at = _draw(starts, degrees, fanout, replace, None, topology.num_edges)
    else:
        offsets, candidates = _draw(starts, degrees, -1, False, None, topology.num_edges)
        values = _checked_weights(weights, eids[candidates])
        positive = values > 0
        offsets = _offsets(positive)[offsets]
        offsets, at = _draw(
            offsets[:-1], np.diff(offsets), fanout, replace, values[positive], topology.num_edges
        )
        at = candidates[positive][at]
    return Picked(offsets, indices.take(at), eids.take(at))


def _index_on_cpu(topology: Topology, end: str) -> list[Tensor]:
    return [x.cpu() for x in topology.compressed(end)]


def _checked_weights(weights: Tensor, eids: np.ndarray) -> np.ndarray:
    """The weights of `eids`. Checking all of them would cost a batch as much as the graph."""
    values = weights.index_select(0, torch.from_numpy(eids).to(weights.device)).cpu().double()
    if (bad := ~(values.isfinite() & (values >= 0))).any():
        raise DGLError(
            f"prob gives edge {eids[bad.numpy()][0]} the weight {values[bad][0].item()}, but "
            "weights must be finite and not negative."
        )
    return values.numpy()


def _offsets(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def _draw(
    starts: np.ndarray,
    degrees: np.ndarray,
    fanout: int,
    replace: bool,
    weights: np.ndarray | None,
    graph_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions from each `range(start, start + degree)`, after the offsets of their rows."""
    if fanout == -1:
        counts = degrees
    else:
        counts = (degrees > 0) * fanout if replace else np.minimum(degrees, fanout)
    offsets = _offsets(counts)
    if (total := int(offsets[-1])) > MAX_COUNT:
        raise DGLError(
            f"A fanout of {fanout} would pick {total:,} edges, more than a graph can hold. "
            "Use fewer seeds or a smaller fanout."
        )
    if fanout == -1:
        return offsets, np.repeat(starts - offsets[:-1], counts) + np.arange(total)
    rng, rows, out = generator(), (starts, degrees, offsets), np.empty(total, np.int64)
    if weights is None and replace:
        picks = (rng.random(total) * degrees.repeat(counts)).astype(np.int64)
        out = starts.repeat(counts) + picks
    elif weights is None:
        taken = np.zeros(degrees.max(initial=0), np.int32)
        loops.choose(loops.uniform, total, graph_size)(*rows, rng.random(total), taken, out)
    elif replace:
        loops.choose(loops.weighted, total, graph_size)(*rows, rng.random(total), weights, out)
    else:
        # Exponential clocks, ticking at these rates, ring in the order of draws one by one.
        times = np.log(rng.standard_exponential(len(weights))) - np.log(weights)
        loops.choose(loops.lowest, len(weights), graph_size)(*rows, times, out)
    return offsets, out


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
