"""`concat` and `split`: many states as one, and long tensors as many states."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.runtime import memory
from minidgl.structure import numpy_view
from minidgl.structure.categories import shared_words, with_words, words_of
from minidgl.structure.ids import MAX_COUNT, checked_count
from minidgl.structure.members import members_of
from minidgl.structure.numpy_view import Array
from minidgl.structure.typed_state import Etype, assemble, ends_of, graph_fields, typed

Names = Sequence[str] | str | None
Fields = Mapping[str, Tensor]
_dtype = attrgetter("dtype")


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
    nodes, sizes, starts, edges, runs = {}, {}, {}, {}, {}
    for key in first.nodes:
        counts = [frame.rows for frame in frames[key]]
        nodes[key], rows = joined(frames[key], counts, ndata), np.array(counts, np.int64)
        starts[key] = (rows.cumsum() - rows).astype(np.int32)
        sizes[key] = numpy_view.tensor(rows, first.device)
    for etype, parts in relations.items():
        topologies = [part.topology for part in parts]
        counts, (src, dst) = [t.num_edges for t in topologies], first.ends(etype)
        numpy_view.check_size(sum(counts), "The batch", 12)
        no_in_edges = any([t.has_zero_in_degree for t in topologies])
        frame, rows = (
            joined([part.edges for part in parts], counts, edata),
            np.array(counts, np.int64),
        )
        if not all(counts):  # which would put `torch.cat` on its slow path
            topologies = [t for t in topologies if t.num_edges] or topologies[:1]
        u = numpy_view.array(_cat([t.src for t in topologies]))
        v = numpy_view.array(_cat([t.dst for t in topologies]))
        u += (shifts := starts[src].repeat(rows))
        v += shifts if src == dst else starts[dst].repeat(rows)
        sides = nodes[src].rows, nodes[dst].rows
        edges[etype] = numpy_view.topology_of(u, v, *sides, frame, None, no_in_edges), frame
    if any([part.batch for part in parts]):  # a batch counts as the graphs in it
        wholes = [typed(state) for state in states]
        sizes = {key: torch.cat([whole.sizes_of(key) for whole in wholes]) for key in nodes}
        for etype in {etype for whole in wholes for etype in whole.runs()}:
            runs[etype] = torch.cat(
                [members_of(s).sizes(s.topology, "e") for s in relations[etype]]
            )
    whole = None
    if gdata and any([state.gdata for state in states]):
        own = list(map(graph_fields, states))
        whole = joined(own, [frame.rows for frame in own], gdata)
    return assemble(nodes, edges, first.idtype, sizes=sizes, runs=runs, gdata=whole)


def joined(frames: Sequence[Frame], counts: list[int], names: Names, what: str = "graph") -> Frame:
    """The fields `names` of frames of `counts` rows, end to end. An empty one may lack them."""
    total = checked_count(sum(counts), "The number of nodes or edges together")
    whole = Frame(frames[0].name, total, frames[0].device)
    if not total:  # each field that any of them has
        listed = [names] if isinstance(names, str) else names or ()
        for frame in frames:
            whole.write({name: frame[name] for name in frame if is_all(names) or name in listed})
        return whole
    used = frames if all(counts) else [frame for frame in frames if frame.rows]

    def refuse(describe: Any) -> DGLError:
        odd = next(frame for frame in used if describe(frame) != describe(used[0]))
        i, j = (next(i for i, f in enumerate(frames) if f is frame) for frame in (used[0], odd))
        return DGLError(
            f"Only like fields can be joined, but {what} {i} has {describe(used[0])} in "
            f"{used[0].name}, and {what} {j} has {describe(odd)} in {odd.name}. To keep only "
            "some fields, list them."
        )

    coded = [frame for frame in used if frame.categories]
    columns = [frame.columns for frame in used] if names else []
    if is_all(names):
        names = list(columns[0])
        if sum(map(len, columns)) != len(names) * len(used):  # else one that differs lacks a name
            raise refuse(set)
    for name in [names] if isinstance(names, str) else names or ():
        try:
            pieces = list(map(itemgetter(name), columns))
            dtypes = set(map(_dtype, pieces))
        except (KeyError, AttributeError):  # a field that is missing, or not gathered yet
            if len({name in frame for frame in used}) > 1:
                raise refuse(lambda f, name=name: {name} & set(f) or "no such field") from None
            pieces = [frame[name] for frame in used]
            dtypes = set(map(_dtype, pieces))
        try:
            if len(dtypes) == 1:
                words = shared_words([frame[name] for frame in coded], name) if coded else None
                whole[name] = with_words(_cat(pieces), words)
                continue
        except RuntimeError:
            if len({x.shape[1:] for x in pieces}) == 1:
                raise
        raise refuse(lambda frame, name=name: {name: frame.schemes()[name]})
    return whole


def _cat(pieces: list[Tensor]) -> Tensor:
    """`torch.cat` in two rounds: it is far quicker per piece for results under 2¹⁵ numbers."""
    step = 2**14 // (max(pieces[0].numel(), pieces[-1].numel()) + 1)
    if 8 <= step < len(pieces) // 2:
        pieces = [torch.cat(pieces[i : i + step]) for i in range(0, len(pieces), step)]
    return torch.cat(pieces)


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
        limits = [nodes[key][0] for key in ends_of(nodes, etype)]
        ends = [_cut_ids(ids, counts, limit) for ids, limit in zip((src, dst), limits)]
        sizes = [x.tolist() for x in limits]
        zeros = _have_zero_in_degree(numpy_view.array(dst), counts, limits[1])
        wirings.append(zip(map(Topology.shared, *ends, *sizes, repeat(None), zeros), own))
    wholes = _frames(*gdata, device, copy, "gdata") if gdata and gdata[1] else repeat(None)
    return [
        assemble(dict(zip(nodes, own)), dict(zip(edges, wiring)), idtype, is_block, gdata=whole)
        for own, wiring, whole in zip(zip(*frames), zip(*wirings), wholes)
    ]


def _have_zero_in_degree(dst: Array, counts: Array, nodes: Array) -> Iterable[bool | None]:
    """Whether each graph has a node without in-edges. Counting graph by graph takes far longer."""
    if len(counts) < 2 or nodes.sum() > len(dst):
        return repeat(None)
    starts = numpy_view.offsets(nodes)
    reached = np.zeros(starts[-1], bool)
    reached[dst + starts[:-1].repeat(counts)] = True
    seen = numpy_view.offsets(reached).take(starts)
    return (seen[1:] - seen[:-1] < nodes).tolist()


def _frames(
    counts: Array, fields: Fields, device: torch.device, copy: bool, title: str = ""
) -> list[Frame]:
    rows = counts.tolist()
    if rows and not 0 <= min(rows) <= max(rows) <= MAX_COUNT:
        raise ValueError(f"a graph's number of nodes or edges is outside 0 to {MAX_COUNT:,}")
    frames = [Frame(title, count, device) for count in rows]
    for name, x in fields.items():
        for frame, piece in zip(frames, _cut(x, rows, f"the field {name!r}", copy)):
            frame.columns[name] = piece
        for frame in frames if (words := words_of(x)) else ():
            frame.categories[name] = words  # type: ignore[assignment]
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
    # Read as unsigned, a negative id is too large.
    found = numpy_view.array(ids).view(np.uint32)
    if len(found) and (
        found.max() >= limits[0]
        if len(counts) == 1
        else np.count_nonzero(found >= limits.astype(np.uint32).repeat(counts))
    ):
        raise ValueError("an edge leaves its graph, and ends at a node that it does not have")
    return pieces
