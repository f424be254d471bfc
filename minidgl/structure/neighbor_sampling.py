"""What all samplers share: picking some of each seed's edges, and making a block of them.

All of it runs on the CPU, in NumPy arrays, in time that depends on the sample and not on the graph.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.random import generator
from minidgl.structure import Array, edge_lookup, extract, numpy_view, sampling_loops
from minidgl.structure.ids import MAX_COUNT, checked_count
from minidgl.structure.sampling_loops import COUNT, DEGREE, SEED, START
from minidgl.structure.typed_state import Etype, Typed

HUB = 512  # edges of a node whose weights are worth summing only once in a call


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


def fanouts_by_relation(old: Typed, fanout: Any, name: str = "fanout") -> dict[Etype, int]:
    """`checked_fanout`, with a number for every relation."""
    if not isinstance(fanout := checked_fanout(fanout, name), dict):
        return dict.fromkeys(old.relations, fanout)
    found = old.by_etype(fanout, name, shared=True)
    if missing := [etype for etype in old.relations if etype not in found]:
        raise DGLError(f"{name} has no number for {missing}. To take no edges, give 0.")
    return found


def edge_numbers(frame: Frame, field: str, name: str = "prob") -> Array:
    """The edge field that the argument `name` names, flat and in a dtype that NumPy has."""
    if not isinstance(field, str):
        raise DGLError(
            f"{name} must name an edge field, but is a {type(field).__name__}. Store the weights "
            f"with g.edata['p'] = ..., and pass {name}='p'."
        )
    if field not in frame:
        raise DGLError(f"{name}={field!r} is not a field of {frame.name}, which has {list(frame)}.")
    x = frame[field]
    if x.shape[:1] != (frame.rows,) or x.numel() != frame.rows or x.is_complex():
        raise DGLError(
            f"{name}={field!r} must hold one real number for each of {frame.rows} edges, but has "
            f"shape {tuple(x.shape)} and dtype {x.dtype}."
        )
    return numbers_of(x)


def numbers_of(weights: Tensor) -> Array:
    """A number for each edge, as a flat array that compiled loops can read."""
    values = weights.detach().resolve_neg()
    half = values.is_floating_point() and values.dtype.itemsize < 4
    return numpy_view.array(values.float() if half else values).reshape(len(values))


def bad_weight(eid: int, numbers: Array) -> DGLError:
    """The error for the edge at which a weighted loop stopped."""
    return DGLError(
        f"prob gives edge {eid} the weight {numbers[eid]}, but weights must be finite and not "
        f"negative, and at most {sampling_loops.HEAVIEST:g}."
    )


def weights_by_relation(old: Typed, prob: str | None) -> dict[Etype, Array]:
    """The weights of the relations that have the field. As in DGL, the rest are uniform."""
    if prob is None:
        return {}
    frames = {etype: state.edges for etype, state in old.relations.items()}
    having = {etype: x for etype, x in frames.items() if isinstance(prob, str) and prob in x}
    return {etype: edge_numbers(x, prob) for etype, x in (having or frames).items()}


def _warn_of_unmasked_reverses(
    old: Typed, prob: str | None, weights: Mapping[Etype, Array]
) -> None:
    """A relation without the field, whose first edges mirror one with it, shows what that hides."""
    masked = {(e[2], e[0], len(numbers)): e for e, numbers in weights.items() if len(numbers)}
    for other, state in old.relations.items() if masked else ():
        etype = masked.get((other[0], other[2], state.topology.num_edges))
        if etype is None or other in weights:
            continue
        src, dst = numpy_view.ends(old.relations[etype].topology)
        if edge_lookup.first_between(state.topology, dst[:16], src[:16]).min() >= 0:
            warnings.warn(
                f"{other} is the reverse of {etype} but has no field {prob!r}, so all its edges "
                "are sampled, held-out ones too. Give it the field, as "
                "AddReverse(copy_edata=True) does.",
                stacklevel=4,
            )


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
        kept = self.slots[keep], self.ends[keep], self.owners[keep]
        return Picked(self.topology, self.end, offsets, *kept)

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
    fanouts, weights, found = fanouts_by_relation(old, fanout), weights_by_relation(old, prob), {}
    _warn_of_unmasked_reverses(old, prob, weights)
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
    weights: Array | None = None,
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
    repeated = topology.num_edges // 8  # a graph is sampled many times, so its size counts too
    run = numpy_view.loop(sampling_loops.counted, repeated + len(seeds))
    found, total = run(indptr, numpy_view.long(seeds), most, replace, offsets, rows)
    if total > 2**20:
        numpy_view.check_size(total, f"A fanout of {fanout}")
    rows, out, needed = rows[:found], np.empty((3, total), np.int32), total * (fanout > 0)
    if weights is None:
        bits = generator().bit_generator.random_raw((needed + 1) // 2).view(np.uint32)
        marks = 0 if replace or fanout == -1 else 1024
        marks = marks if fanout <= 64 or replace else int(rows[:, DEGREE].max(initial=0))
        run = numpy_view.loop(sampling_loops.uniform, repeated + total)
        shared = indices, bits, replace, marks, out
        numpy_view.in_shares(lambda i, j: run(rows[i:j], *shared), found, total)
        return Picked(topology, end, offsets, out[0], out[1], out[2])

    # Only these rows' weights are checked: checking all would cost a batch as much as the graph.
    numbers, slots = weights.reshape(topology.num_edges), out[0]
    if rows[:, DEGREE].max(initial=0) > HUB:  # so that a seed's repeats follow each other
        rows = rows.take(rows[:, START].argsort(), 0)
    work = total + int(rows[:, DEGREE].sum(where=np.diff(rows[:, START], prepend=-1) != 0))
    run = numpy_view.loop(sampling_loops.weighted, repeated + work)
    given = eids, generator().random(needed), replace, numbers, slots
    for eid in numpy_view.in_shares(lambda i, j: run(rows[i:j], *given), found, work):
        if eid != sampling_loops.FINE:
            raise bad_weight(eid, numbers)
    counts = np.zeros(len(seeds), np.int32)
    counts[rows[:, SEED]] = rows[:, COUNT]
    if counts.sum() < total:
        slots = slots.take(numpy_view.ranges(offsets[:-1], counts))
        offsets = numpy_view.offsets(counts)
    owners = np.arange(len(seeds), dtype=np.int32).repeat(counts)
    return Picked(topology, end, offsets, slots, indices.take(slots), owners)


def block_of(
    old: Typed, seeds: extract.Nodes, picked: Mapping[Etype, Picked]
) -> tuple[Any, extract.Nodes]:
    """The block of the edges that were picked for `seeds`, and its sources."""
    far = [(etype[0], found.ends) for etype, found in picked.items()]
    nodes, places = extract.numbered(old, far, seeds)
    edges = {}
    for (etype, found), src in zip(picked.items(), places):
        # Most models never ask which edges these are, so even their ids wait until they are read.
        slots = numpy_view.tensor(found.slots, old.device, None)
        eids = partial(_eids, found.topology, found.end, slots)
        edges[etype] = extract.Edges(src, found.owners, eids, found.offsets)
    return extract.block(old, nodes, seeds, edges), nodes


def _eids(topology: Topology, end: str, slots: Tensor) -> Tensor:
    return topology.compressed(end).eids.index_select(0, slots)
