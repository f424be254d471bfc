"""`take`: some nodes and edges as a state of their own. Subgraphs and blocks are all made by it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidgl.base import NID
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.runtime import memory, private
from minidgl.structure import Array, numpy_view, renumber
from minidgl.structure.members import sizes_among
from minidgl.structure.typed_state import DST, Etype, Typed, assemble, ends_of, undivided

Nodes = dict[str, Array]
# Ids, or a function that gives them when asked. None is all rows, and False is new ones.
Rows = Array | Callable[[], Tensor] | Literal[False] | None


class Edges(NamedTuple):
    """Some edges of a relation: their ends, and which rows of its fields they have.

    If they are sorted by destination, `indptr` may say where each one's edges start.
    """

    src: Array
    dst: Array
    eids: Rows
    indptr: Array | None = None


def take(
    old: Typed,
    nodes: Nodes | None,
    edges: Mapping[Etype, Edges],
    store_ids: bool = True,
    is_block: bool = False,
    batched: bool = False,
) -> Any:
    """The `nodes` of each type, or all, with `edges` whose ends are positions among those.

    Fields are gathered when first read. The arrays are kept, so they must never change.
    A batch stays one if it keeps all its nodes, or if `batched` and `nodes` stand graph by graph.
    """
    frames = old.frames() if nodes is None else {}
    for key, ids in (nodes or {}).items():
        frame = old.nodes[key if key in old.nodes else key.removeprefix(DST)]
        frames[key] = rows_of(frame, ids, len(ids), old.idtype, store_ids)
    wiring = {}
    for etype, (src, dst, eids, indptr) in edges.items():
        frame, (u, v) = old.relations[etype].edges, ends_of(frames, etype)
        topology = numpy_view.topology_of(src, dst, frames[u].rows, frames[v].rows, frame, indptr)
        wiring[etype] = topology, rows_of(frame, eids, len(src), old.idtype, store_ids)
    sizes = old.sizes if nodes is None else sizes_among(old, nodes) if batched else None
    gdata = undivided(old) if batched and sizes is None else old.gdata
    return assemble(frames, wiring, old.idtype, is_block, sizes, gdata=gdata)


def rows_of(frame: Frame, ids: Rows, count: int, idtype: torch.dtype, store_ids: bool) -> Frame:
    """The `count` rows `ids` of a frame, and the ids themselves as `NID`, which is `EID` too."""
    if ids is None or ids is False:
        return frame.copy() if ids is None else frame.empty(count)
    index = ids if callable(ids) else numpy_view.tensor(ids, frame.device, None)
    rows = frame.mapped(partial(_gather, index), count)
    if store_ids:
        rows.columns[NID] = partial(_copy, index, idtype)
    return rows


def _copy(index: Tensor | Callable[[], Tensor], idtype: torch.dtype) -> Tensor:
    """Ids that the caller may change, as other fields are still to be gathered by them."""
    return memory.lasting(lambda: (index() if callable(index) else index).to(idtype, copy=True))


def _gather(index: Tensor | Callable[[], Tensor], x: Tensor) -> Tensor:
    """`x[index]`, on huge pages if it is large and no derivative forbids `out=`."""
    ids = index() if callable(index) else index
    small = private.tracing() or ids.shape[0] < 2**12 or x.dim() < 2
    if small or x.requires_grad or private.transforming() or not memory.has_memory(x):
        return x.index_select(0, ids)
    out = memory.empty((len(ids), *x.shape[1:]), x.dtype, x.device)
    return torch.index_select(x, 0, ids, out=out)


def edges_at(topology: Topology, eids: Array) -> Edges:
    """The edges `eids`."""
    src, dst = numpy_view.ends(topology)
    return Edges(src.take(eids), dst.take(eids), eids)


def edges_of(old: Typed, eids: Mapping[Etype, Array]) -> dict[Etype, Edges]:
    """`edges_at`, for each relation."""
    return {etype: edges_at(old.relations[etype].topology, ids) for etype, ids in eids.items()}


def induced(old: Typed, nodes: Nodes, relabel: bool, store_ids: bool, batched: bool = False) -> Any:
    """The `nodes`, and the edges among them by source. Without `relabel`, all nodes remain."""
    edges = {}
    for etype, state in old.relations.items():
        src, dst = (nodes[key] for key in old.ends(etype))
        u, v, eids = renumber.induced(state.topology, src, dst)
        edges[etype] = Edges(u, v, eids) if relabel else Edges(src.take(u), dst.take(v), eids)
    return take(old, nodes if relabel else None, edges, store_ids, batched=batched)


def numbered(
    old: Typed, lists: Sequence[tuple[str, Array]], first: Nodes | None = None
) -> tuple[Nodes, list[Array]]:
    """One numbering for each type: the nodes `first`, and then those of `lists` as they appear.

    `lists` pairs keys with ids. Returns each type's nodes, and each list as positions among them.
    """
    nodes, found = {}, [ids for _, ids in lists]
    groups: dict[str, list[int]] = {key: [] for key in old.nodes}
    for i, (key, ids) in enumerate(lists):
        if len(ids):
            groups[key].append(i)
    for key, group in groups.items():
        nodes[key], start = first[key] if first else numpy_view.NONE, 0
        if group:
            ids = found[group[0]] if len(group) == 1 else np.concatenate([found[i] for i in group])
            nodes[key], places = renumber.renumbered(ids, old.nodes[key].rows, nodes[key])
        for i in group:
            found[i], start = places[start : start + len(found[i])], start + len(found[i])
    return nodes, found


def compacted(
    old: Typed, sets: Sequence[Mapping[Etype, Edges]], kept: Nodes | None = None
) -> tuple[Nodes, list[dict[Etype, Edges]]]:
    """The nodes `kept` and those that the `sets` of edges touch; and the sets, on those nodes."""
    lists = list((kept or {}).items())
    for edges in sets:
        for etype, part in edges.items():
            lists += zip(old.ends(etype), (part.src, part.dst))
    nodes, found = numbered(old, lists)
    ends = iter(found[len(kept or {}) :])
    return nodes, [
        {etype: Edges(next(ends), next(ends), part.eids) for etype, part in edges.items()}
        for edges in sets
    ]


def block(old: Typed, src: Nodes, dst: Nodes, edges: Mapping[Etype, Edges]) -> Any:
    """`take`, with the nodes `src` and `dst` of each type as the two sides of a block."""
    return take(old, src | {DST + key: ids for key, ids in dst.items()}, edges, is_block=True)
