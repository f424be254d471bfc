"""`concat` and `split`: many states as one, and long tensors as many states."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.runtime import memory
from minidgl.structure import Array, numpy_view
from minidgl.structure.categories import shared_words, with_words, words_of
from minidgl.structure.ids import MAX_COUNT, checked_count
from minidgl.structure.members import edge_counts
from minidgl.structure.typed_state import Etype, assemble, ends_of, graph_fields, typed

Names = Sequence[str] | str | None
Fields = Mapping[str, Tensor]


def concat(states: Sequence[Any], ndata: Names, edata: Names, gdata: Names = ALL) -> Any:
    """A batch of `states`, which have the same types, with the fields of these names."""
    first = typed(states[0])
    if isinstance(states[0], State):  # which need not each be taken apart
        relations, (src, dst) = {states[0].types: states}, first.ends(states[0].types)
        frames = {src: [state.src for state in states]}
        if dst != src:
            frames[dst] = [state.dst for state in states]
    else:
        relations = {etype: [s.relations[etype] for s in states] for etype in first.relations}
        frames = {key: [state.nodes[key] for state in states] for key in first.nodes}
    nodes, edges = {key: joined(frames[key], ndata) for key in first.nodes}, {}
    counts = {key: np.array([frame.rows for frame in frames[key]], np.int64) for key in nodes}
    for etype, parts in relations.items():
        sides = [counts[key] for key in first.ends(etype)]
        topology = numpy_view.lasting(partial(_side_by_side, [p.topology for p in parts], *sides))
        edges[etype] = topology, joined([part.edges for part in parts], edata)
    sizes, runs = {key: numpy_view.tensor(x, first.device) for key, x in counts.items()}, {}
    if any([state.batch for state in states]):  # a batch counts as the graphs in it
        wholes = list(map(typed, states))
        sizes = {key: torch.cat([whole.sizes_of(key) for whole in wholes]) for key in nodes}
        for etype in {etype for whole in wholes for etype in whole.runs()}:
            runs[etype] = torch.cat([edge_counts(whole, etype) for whole in wholes])
    has_fields = gdata and any([state.gdata for state in states])
    fields = joined(list(map(graph_fields, states)), gdata) if has_fields else None
    return assemble(nodes, edges, first.idtype, False, sizes, runs, fields)


def _side_by_side(parts: list[Topology], src: Array, dst: Array) -> Topology:
    """The edges of all `parts`, which have `src[i]` sources and `dst[i]` destinations."""
    rows, zero = np.array([t.num_edges for t in parts]), any([t.has_zero_in_degree for t in parts])
    numpy_view.check_size(rows.sum(), "The batch", 12)
    some = [t for t in parts if t.num_edges] or parts[:1]  # `torch.cat` is slow with empty pieces
    u, v = torch.cat([t.src for t in some]), torch.cat([t.dst for t in some])
    for ids, n in (u, src), (v, dst):
        ids += numpy_view.tensor((n.cumsum() - n).astype(np.int32).repeat(rows), u.device, None)
    return Topology.shared(u, v, int(src.sum()), int(dst.sum()), None, zero)


def listed(names: Names) -> Sequence[str]:
    """The names of fields, of which users may also give one, or None."""
    return [names] if isinstance(names, str) else () if names is None else names


def joined(frames: Sequence[Frame], names: Names, what: str = "graph") -> Frame:
    """The fields `names` of `frames`, end to end. A frame without rows may lack them."""
    total = checked_count(sum([frame.rows for frame in frames]), "The number of rows together")
    whole = Frame(frames[0].name, total, frames[0].device)
    used = [frame for frame in frames if frame.rows]
    if is_all(names):
        names = list(dict.fromkeys(chain.from_iterable([f.columns for f in used or frames])))
    for name in listed(names):
        if not used:
            whole.update([(name, frame[name]) for frame in frames if name in frame])
            continue
        try:
            pieces = [x if type(x := f.columns.get(name)) is Tensor else f[name] for f in used]
            if len({x.dtype for x in pieces}) > 1:  # which `torch.cat` would round to one
                raise TypeError
            column = torch.cat(pieces)
        except (KeyError, TypeError, RuntimeError):
            _refuse_unlike(frames, name, what)
            raise
        words = shared_words([frame[name] for frame in used if frame.categories], name)
        whole[name] = with_words(column, words)
    return whole


def _refuse_unlike(frames: Sequence[Frame], name: str, what: str) -> None:
    schemes = [
        (i, f.name, f.schemes().get(name, "no such field")) for i, f in enumerate(frames) if f.rows
    ]
    (i, first, expected), *others = schemes
    for j, other, found in others:
        if found != expected:
            raise DGLError(
                f"Only like fields can be joined, but for {name!r} {what} {i} has {expected} in "
                f"{first}, and {what} {j} has {found} in {other}. To keep only some fields, list "
                "them."
            ) from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would take two thirds of the time of making many small graphs."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@collector_paused()
def split(
    nodes: Mapping[str, tuple[Array, Fields]],
    edges: Mapping[Etype, tuple[Array, Tensor, Tensor, Fields]],
    idtype: torch.dtype,
    copy: bool = False,
    is_block: bool = False,
    gdata: tuple[Array, Fields] | None = None,
) -> list[Any]:
    """Cut long tensors into states, or raise `ValueError` if they do not fit together.

    Each entry starts with every graph's number of rows. Those of `edges` go on with their two
    ends, as int32 ids that start at 0 in each graph. Without `copy`, the fields are views.
    """
    device = next(iter(edges.values()))[1].device
    if len(lengths := {len(x[0]) for x in (*nodes.values(), *edges.values())}) > 1:
        raise ValueError(f"the nodes and edges are divided among {sorted(lengths)} graphs")
    frames = [_frames(counts, fields, device, copy) for counts, fields in nodes.values()]
    wirings = []
    for etype, (counts, src, dst, fields) in edges.items():
        own = _frames(counts, fields, device, copy)
        n, m = (nodes[key][0] for key in ends_of(nodes, etype))
        parts = _cut_ids(src, counts, n), _cut_ids(dst, counts, m), n.tolist(), m.tolist()
        wirings.append(zip(map(Topology.shared, *parts), own))
    wholes = _frames(*gdata, device, copy, "gdata") if gdata else repeat(None)
    return [
        assemble(dict(zip(nodes, own)), dict(zip(edges, wiring)), idtype, is_block, gdata=whole)
        for own, wiring, whole in zip(zip(*frames), zip(*wirings), wholes)
    ]


def _frames(
    counts: Array, fields: Fields, device: torch.device, copy: bool, title: str = ""
) -> list[Frame]:
    rows = counts.tolist()
    if rows and not 0 <= min(rows) <= max(rows) <= MAX_COUNT:
        raise ValueError(f"a graph's number of nodes or edges is outside 0 to {MAX_COUNT:,}")
    frames = [Frame(title, count, device) for count in rows]
    for name, x in fields.items():
        words = words_of(x)
        for frame, piece in zip(frames, _cut(x, rows, f"the field {name!r}", copy)):
            frame.columns[name] = piece
            if words:
                frame.categories[name] = words
    return frames


def _cut(x: Tensor, rows: list[int], what: str, copy: bool) -> Sequence[Tensor]:
    if x.shape[:1] != (sum(rows),):
        raise ValueError(f"{what} needs {sum(rows)} rows, but has shape {tuple(x.shape)}")
    if len(rows) == 1:
        return [memory.empty(x.shape, x.dtype, x.device).copy_(x) if copy else x]
    # Copies, since pickling a view writes out the whole tensor.
    return (torch.split_with_sizes_copy if copy else torch.split_with_sizes)(x, rows)  # type: ignore[return-value]


def _cut_ids(ids: Tensor, counts: Array, limits: Array) -> Sequence[Tensor]:
    if ids.dtype is not torch.int32 or ids.dim() != 1:
        raise ValueError(f"the edges have {tuple(ids.shape)} ids of {ids.dtype}")
    pieces = numpy_view.lasting(lambda: _cut(ids, counts.tolist(), "the list of edges", copy=True))
    found = numpy_view.array(ids).view(np.uint32)  # unsigned, a negative id is too large
    limit = limits[0] if len(counts) == 1 else limits.astype(np.uint32).repeat(counts)
    if (found >= limit).any():
        raise ValueError("an edge leaves its graph, and ends at a node that it does not have")
    return pieces
