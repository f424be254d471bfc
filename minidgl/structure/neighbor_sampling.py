"""What all samplers share: picking some of each seed's edges, and making a block of them.

All of it runs on the CPU, in NumPy arrays, in time that depends on the sample and not on the graph.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.random import generator
from minidgl.runtime import private
from minidgl.runtime.compiling import compiled
from minidgl.structure import extract, numpy_view, sampling_loops
from minidgl.structure.ids import MAX_COUNT, checked_count
from minidgl.structure.numpy_view import Array
from minidgl.structure.sampling_loops import COUNT, DEGREE, SEED
from minidgl.structure.typed_state import Etype, Typed

HUB = 512  # edges of a node whose weights are summed once, and not for each sample
HASHED = 2**24  # bytes of weights that are read in half a millisecond
STEP = 100  # an interpreted step, in ids that NumPy handles meanwhile


def seed_end(edge_dir: str) -> str:
    """The end of an edge at which the seeds are."""
    check_option("edge_dir", edge_dir, ("in", "out"))
    return "v" if edge_dir == "in" else "u"


def checked_fanout(fanout: Any, name: str) -> Any:
    """`fanout` as a number of edges, or -1 for all; or a dict of those."""
    if isinstance(fanout, Mapping):
        return {etype: checked_fanout(x, f"{name}[{etype!r}]") for etype, x in fanout.items()}
    if type(fanout) is int and -1 <= fanout < 2**31:
        return fanout
    try:
        return -1 if np.ndim(fanout) == 0 and fanout == -1 else checked_count(fanout, name)
    except DGLError:
        raise DGLError(
            f"{name} must be a whole number of neighbours, or -1 for all, but is {fanout!r}."
        ) from None


def edge_weights(frame: Frame, prob: str | None) -> Tensor | None:
    """The edge field that `prob` names, which must have one real number for each edge."""
    if prob is None:
        return None
    if not isinstance(prob, str):
        raise DGLError(
            f"prob must name an edge field, but is a {type(prob).__name__}. Store the weights "
            "with g.edata['p'] = ..., and pass prob='p'."
        )
    if prob not in frame:
        raise DGLError(f"prob={prob!r} is not a field of {frame.name}, which has {list(frame)}.")
    weights = frame[prob]
    if weights.shape[:1] != (frame.rows,) or weights.numel() != frame.rows or weights.is_complex():
        raise DGLError(
            f"prob={prob!r} must hold one real number for each of {frame.rows} edges, but has "
            f"shape {tuple(weights.shape)} and dtype {weights.dtype}."
        )
    return weights


def numbers_of(weights: Tensor) -> Array:
    """`edge_weights` as a flat array that compiled loops can read."""
    values = weights.detach().resolve_neg()
    half = values.is_floating_point() and values.dtype.itemsize < 4
    return numpy_view.array(values.float() if half else values).reshape(len(values))


def bad_weight(eid: int, numbers: Array) -> DGLError:
    """The error for the edge at which a weighted loop stopped."""
    return DGLError(
        f"prob gives edge {eid} the weight {numbers[eid]}, but weights must be finite and not "
        f"negative, and at most {sampling_loops.HEAVIEST:g}."
    )


class Weights:
    """A field of weights, for the length of one call."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.numbers, self._stamp = tensor, numbers_of(tensor), ()

    def stamp(self) -> tuple[Any, ...]:
        """What changes when they do. Torch does not count a fused optimiser's step, or a write
        through `.data` or NumPy, so the numbers are hashed too, unless they are many and fixed."""
        from xxhash import xxh3_64_intdigest

        if not self._stamp:
            x, numbers = self.tensor, self.numbers
            hashed = x.requires_grad or numbers.nbytes <= HASHED
            digest = hashed and xxh3_64_intdigest(np.ascontiguousarray(numbers).data)
            self._stamp = private.version(x), x.data_ptr(), digest  # type: ignore[assignment]
        return self._stamp


def weights_by_relation(old: Typed, prob: str | None) -> dict[Etype, Weights]:
    """`edge_weights` for the relations that have the field. As in DGL, the rest are uniform."""
    if prob is None:
        return {}
    frames = {etype: state.edges for etype, state in old.relations.items()}
    having = {etype: x for etype, x in frames.items() if isinstance(prob, str) and prob in x}
    return {etype: Weights(edge_weights(x, prob)) for etype, x in (having or frames).items()}


class Picked(NamedTuple):
    """Seed `i` got the edges `offsets[i]:offsets[i + 1]`, of those that have it at `end`."""

    topology: Topology
    end: str
    offsets: Array
    slots: Array  # where the edges stand in `topology.compressed(end)`
    ends: Array  # their other ends
    owners: Array  # the positions of their seeds

    def eids(self) -> Array:
        """The edges' ids, which cost a cache miss each."""
        return numpy_view.compressed(self.topology, self.end)[2].take(self.slots)

    def only(self, keep: Array) -> "Picked":
        """The edges for which `keep` is true."""
        offsets = numpy_view.offsets(keep).take(self.offsets)
        return Picked(self.topology, self.end, offsets, *[x[keep] for x in self[3:]])

    def without(self, eids: Array | None) -> "Picked":
        """The edges that are not among `eids`."""
        if eids is None or not len(eids) or not len(self.slots):
            return self
        return self.only(np.isin(self.eids(), eids, invert=True))


def pick_all(
    old: Typed,
    end: str,
    seeds: extract.Nodes,
    fanout: Any,
    replace: bool,
    prob: str | None,
    excluded: Mapping[Etype, Array] | None,
) -> dict[Etype, Picked]:
    """`pick` on each relation, for the seeds of its type."""
    fanout, weights, found = checked_fanout(fanout, "fanout"), weights_by_relation(old, prob), {}
    if isinstance(fanout, dict):
        fanouts = old.by_etype(fanout, "fanout", shared=True)
        if missing := [etype for etype in old.relations if etype not in fanouts]:
            raise DGLError(f"fanout has no number for {missing}. To take no edges, give 0.")
    else:
        fanouts = dict.fromkeys(old.relations, fanout)
    for etype, state in old.relations.items():
        nodes = seeds[old.ends(etype)[end == "v"]]
        picked = pick(state.topology, end, nodes, fanouts[etype], replace, weights.get(etype))
        found[etype] = picked.without(excluded[etype]) if excluded else picked
    return found


def pick(
    topology: Topology,
    end: str,
    seeds: Array,
    fanout: int = -1,
    replace: bool = False,
    weights: Weights | None = None,
) -> Picked:
    """Up to `fanout` of the edges that have each seed at `end`. Weights of 0 are never picked.

    The random numbers are drawn beforehand, so the result is the same on any number of threads.
    """
    if not (len(seeds) and fanout and topology.num_edges):
        none = np.empty(0, np.int32)
        return Picked(topology, end, np.zeros(len(seeds) + 1, np.int32), none, none, none)
    indptr, indices, eids = numpy_view.compressed(topology, end)
    replace, most = bool(replace) and fanout > 0, MAX_COUNT if fanout == -1 else fanout
    offsets, rows = np.empty(len(seeds) + 1, np.int32), np.empty((len(seeds), 5), np.int32)
    run = _loop(sampling_loops.counted, len(seeds), topology)
    found, total = run(indptr, numpy_view.long(seeds), most, replace, offsets, rows)
    if total > 2**20:
        numpy_view.check_size(total, f"A fanout of {fanout}")
    rows, out, needed = rows[:found], np.empty((3, total), np.int32), total * (fanout > 0)
    if weights is None:
        bits = generator().bit_generator.random_raw((needed + 1) // 2).view(np.uint32)
        marks = 0 if replace or fanout == -1 else 1024
        marks = marks if fanout <= 64 or replace else int(rows[:, DEGREE].max(initial=0))
        run = _loop(sampling_loops.uniform, total, topology)
        numpy_view.in_shares(
            lambda i, j: run(rows[i:j], indices, bits, replace, marks, out), found, total
        )
        return Picked(topology, end, offsets, out[0], out[1], out[2])

    # Only these rows' weights are checked: checking all would cost a batch as much as the graph.
    numbers = weights.numbers.reshape(topology.num_edges)
    given, slots = (eids, generator().random(needed), replace, numbers), out[0]
    is_hub = rows[:, DEGREE] > max(HUB, 0 if replace else most)
    hubs, others = rows.compress(is_hub, 0), rows.compress(~is_hub, 0)
    work, size = int(others[:, DEGREE].sum()), 2 * int(others[:, DEGREE].max(initial=0))
    run = _loop(sampling_loops.weighted, work + 8 * total + int(hubs[:, DEGREE].sum()), topology)
    results = numpy_view.in_shares(
        lambda i, j: run(others[i:j], *given, np.zeros(size), False, slots), len(others), work // 4
    )
    if len(hubs):
        results.append(_on_hubs(run, topology, end, weights, hubs, given, slots))
    if bad := [eid for eid in results if eid != sampling_loops.FINE]:
        raise bad_weight(bad[0], numbers)
    counts = np.zeros(len(seeds), np.int32)
    for part in others, hubs:
        counts[part[:, SEED]] = part[:, COUNT]
    if counts.sum() < total:
        slots, offsets = (
            slots.take(numpy_view.ranges(offsets[:-1], counts)),
            numpy_view.offsets(counts),
        )
    owners = np.arange(len(seeds), dtype=np.int32).repeat(counts)
    return Picked(topology, end, offsets, slots, indices.take(slots), owners)


def _loop(loop: Callable[..., Any], steps: int, topology: Topology) -> Callable[..., Any]:
    """`loop`, compiled unless both the graph and the work done so far are small."""
    work = STEP * (steps if steps > 3000 else min(steps, 999))  # a few ms are no reason for it
    return compiled(loop, max(work, topology.num_edges)) or loop


def _on_hubs(
    run: Any, topology: Topology, end: str, weights: Weights, rows: Any, given: Any, slots: Array
) -> int:
    """Run the weighted loop on trees that are kept for as long as `weights` is unchanged."""
    shelf: dict[int, Any] = topology.cached(end, _shelf)
    tensor, stamp, wanted = weights.tensor, weights.stamp(), rows[:, COUNT].copy()
    # Taken off the shelf while in use, since draws change them. Another thread makes its own.
    owner, old, trees = shelf.pop(key := id(tensor), (lambda: None, None, None))
    found = sampling_loops.STALE
    if owner() is tensor and old == stamp:
        found = run(rows, *given, trees, True, slots)
    while found == sampling_loops.STALE:  # only the pages of the hubs that are met take up memory
        rows[:, COUNT], trees = wanted, np.zeros(2 * topology.num_edges)
        found = run(rows, *given, trees, True, slots)
    if found == sampling_loops.FINE:
        shelf[key] = weakref.ref(tensor, lambda _: shelf.pop(key, None)), stamp, trees
    return found


def _shelf(topology: Topology, end: str) -> dict[int, Any]:
    return {}


def block_of(
    old: Typed, seeds: extract.Nodes, picked: Mapping[Etype, Picked]
) -> tuple[Any, extract.Nodes]:
    """The block of the edges that were picked for `seeds`, and its sources."""
    nodes, places = extract.numbered(
        old, [(e[0], found.ends) for e, found in picked.items()], seeds
    )
    edges = {}
    for (etype, found), src in zip(picked.items(), places):
        # Most models never ask which edges these are, so even their ids wait until they are read.
        eids = partial(
            _eids, found.topology, found.end, numpy_view.tensor(found.slots, old.device, None)
        )
        edges[etype] = extract.Edges(src, found.owners, eids, found.offsets)
    return extract.block(old, nodes, seeds, edges), nodes


def _eids(topology: Topology, end: str, slots: Tensor) -> Tensor:
    return topology.compressed(end).eids.index_select(0, slots)
