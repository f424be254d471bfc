"""Join graphs into one, side by side, and take them apart again."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import ALL, DGLError, is_all
from minidgl.graph import Graph, checked_graph
from minidgl.structure import host
from minidgl.structure.frame import Frame
from minidgl.structure.ids import checked_count
from minidgl.structure.members import Members
from minidgl.structure.state import State

Names = Sequence[str] | str | None


def batch(graphs: Iterable[Graph], ndata: Names = ALL, edata: Names = ALL) -> Graph:
    """One graph that holds all of `graphs`, with no edge between them.

    `ndata` and `edata` list the fields to keep: by default all, and for None, none. A batch
    among `graphs` counts as the graphs in it.

    >>> bg = batch([Graph(([0], [1])), Graph(([0, 1], [2, 2]))])
    >>> bg.edges(), bg.batch_num_nodes()
    ((tensor([0, 2, 3]), tensor([1, 4, 4])), tensor([2, 3]))
    """
    if not isinstance(graphs, Iterable):
        raise DGLError(f"graphs must be a list of graphs, but is a {type(graphs).__name__}.")
    states = [(g if type(g) is Graph else checked_graph(g)).state for g in graphs]
    _check_alike(states)
    first, topologies = states[0], [state.topology for state in states]
    num_src = [t.num_src for t in topologies]
    num_dst = [t.num_dst for t in topologies] if first.is_bipartite else num_src
    counts = np.array([num_src, num_dst, [t.num_edges for t in topologies]], np.int64)
    totals = [checked_count(n, "The size of the batch") for n in counts.sum(1).tolist()]
    starts = (counts.cumsum(1) - counts).astype(np.int32)
    src = host.array(torch.cat([t.src for t in topologies]))
    dst = host.array(torch.cat([t.dst for t in topologies]))
    src += starts[0].repeat(counts[2])
    dst += starts[1].repeat(counts[2])
    topology = host.topology_of(src, dst, totals[0], totals[1], first.topology)

    joined = State.bare(topology, first.idtype, first.is_bipartite)
    joined.types = first.types
    joined.src.columns = _joined([state.src for state in states], ndata)
    if first.is_bipartite:
        joined.dst.columns = _joined([state.dst for state in states], ndata)
    joined.edges.columns = _joined([state.edges for state in states], edata)
    if any([state.batch for state in states]):
        members = [state.members() for state in states]
        src_sizes, dst_sizes = (
            torch.cat([m.src for m in members]),
            torch.cat([m.dst for m in members]),
        )
        runs = None
        if any(m.edge_runs is not None for m in members):
            runs = torch.cat([m.sizes(t, "e") for m, t in zip(members, topologies)])
        joined.batch = Members(src_sizes, dst_sizes, runs)
    else:
        joined.batch = Members(*[host.tensor(n.copy(), topology.device) for n in counts[:2]])
    return Graph(joined)


def _check_alike(states: list[State]) -> None:
    if not states:
        raise DGLError("graphs is empty, but a batch needs at least one graph.")
    kinds = [(s.types, s.idtype, s.topology.device, s.is_block) for s in states]
    if kinds.count(kinds[0]) != len(kinds):
        i = next(i for i, kind in enumerate(kinds) if kind != kinds[0])
        raise DGLError(
            f"Graphs in a batch need the same relation, idtype and device, and cannot be blocks. "
            f"Graph 0 has {kinds[0][:3]}, but graph {i} has {kinds[i][:3]}."
        )
    if states[0].is_block:
        raise DGLError("Blocks cannot be batched. Batch the graphs first, and then sample.")


def _joined(frames: list[Frame], names: Names) -> dict[str, Tensor]:
    """The fields `names`, end to end. A frame without rows need not have them."""
    if names is None:
        return {}
    used = [frame for frame in frames if frame.rows] or frames

    def refuse(describe: Any) -> DGLError:
        odd = next(frame for frame in used if describe(frame) != describe(used[0]))
        i, j = (next(i for i, f in enumerate(frames) if f is frame) for frame in (used[0], odd))
        return DGLError(
            f"Graphs in a batch need the same {odd.name}, but graph {i} has {describe(used[0])} "
            f"and graph {j} has {describe(odd)}. To keep only some fields, list them."
        )

    if is_all(names):
        names = list(used[0])
        if len({len(frame.columns) for frame in used}) > 1:
            raise refuse(set)
    fields = {}
    for name in [names] if isinstance(names, str) else names:
        try:
            pieces = [frame.columns[name] for frame in used]
            dtypes = {x.dtype for x in pieces}
        except (KeyError, AttributeError):  # a field that is missing, or not gathered yet
            if len({name in frame for frame in used}) > 1:
                raise refuse(
                    lambda frame, name=name: {name} & set(frame) or "no such field"
                ) from None
            pieces = [frame[name] for frame in used]
            dtypes = {x.dtype for x in pieces}
        try:
            if len(dtypes) == 1:
                fields[name] = _cat(pieces)
                continue
        except RuntimeError:
            if len({x.shape[1:] for x in pieces}) == 1:
                raise
        raise refuse(lambda frame, name=name: {name: frame.schemes()[name]})
    return fields


def _cat(pieces: list[Tensor]) -> Tensor:
    """`torch.cat` in two rounds: it is far quicker per piece for results under 2¹⁵ numbers."""
    step = 2**14 // (max(pieces[0].numel(), pieces[-1].numel()) + 1)
    if 8 <= step < len(pieces) // 2:
        pieces = [torch.cat(pieces[i : i + step]) for i in range(0, len(pieces), step)]
    return torch.cat(pieces)


def unbatch(g: Graph, node_split: Any = None, edge_split: Any = None) -> list[Graph]:
    """The graphs of a batch, with their fields. The splits stand in for its own sizes.

    >>> [g.num_nodes() for g in unbatch(batch([Graph(([0], [1])), Graph(([0], [2]))]))]
    [2, 3]
    """
    g = checked_graph(g).clone()
    if node_split is not None:
        g.set_batch_num_nodes(node_split)
    if edge_split is not None:
        g.set_batch_num_edges(edge_split)
    state = g.state
    topology, members = state.topology, state.members()
    sizes = {place: host.array(members.sizes(topology, place)) for place in "uve"}
    if len(sizes["e"]) != len(sizes["u"]):
        raise DGLError(
            f"The nodes are divided among {len(sizes['u'])} graphs, but the edges among "
            f"{len(sizes['e'])}. Set both with set_batch_num_nodes and set_batch_num_edges."
        )
    owner, ends = members.of(topology, "e"), []
    for end, ids in zip("uv", host.ends(topology)):
        ids = ids - (sizes[end].cumsum() - sizes[end]).astype(np.int32).take(owner)
        if (outside := (ids < 0) | (ids >= sizes[end].take(owner))).any():
            raise DGLError(
                f"Edge {outside.argmax()} leaves its graph, so these sizes do not divide the batch."
            )
        ends.append(ids)
    if (owner[1:] < owner[:-1]).any():  # an edit has added edges after the last graph's
        order = owner.argsort(kind="stable")
        ends = [ids.take(order) for ids in ends]
        state.edges = state.edges.select(host.tensor(order, g.device))

    parts, (src, dst), start = [], ends, 0
    for num_src, num_dst, num_edges in zip(*[n.tolist() for n in sizes.values()]):
        at, start = slice(start, start + num_edges), start + num_edges
        edges = host.topology_of(src[at], dst[at], num_src, num_dst, topology)
        parts.append(State.bare(edges, state.idtype, state.is_bipartite))
        parts[-1].types = state.types
    for place in "uve" if state.is_bipartite else "ue":
        for name, x in state.frame(place).items():
            for part, piece in zip(parts, x.split(sizes[place].tolist())):
                part.frame(place).columns[name] = piece
    return [Graph(part) for part in parts]
