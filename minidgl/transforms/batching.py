"""Join graphs into one, side by side, and take them apart again."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from minidgl.base import ALL, DGLError
from minidgl.core.state import State
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.hetero.graph import graph_of
from minidgl.structure import numpy_view
from minidgl.structure.concat import Names, concat, split
from minidgl.structure.members import edge_counts, owners
from minidgl.structure.typed_state import graph_fields, typed
from minidgl.typing import IdsByType


def batch(
    graphs: Iterable[Graph], ndata: Names = ALL, edata: Names = ALL, gdata: Names = ALL
) -> Graph:
    """One graph that holds all of `graphs`, with no edge between them.

    Its nodes and edges are theirs, in order. `ndata`, `edata` and `gdata` list the fields to keep:
    by default all, and for None, none. A batch among `graphs` counts as the graphs in it.

    >>> bg = batch([Graph(([0], [1])), Graph(([0, 1], [2, 2]))])
    >>> bg.edges(), bg.batch_num_nodes()
    ((tensor([0, 2, 3]), tensor([1, 4, 4])), tensor([2, 3]))
    """
    if isinstance(graphs, Graph | None):
        raise DGLError(f"graphs must be a list of graphs, but is a {type(graphs).__name__}.")
    states = [(g if type(g) is Graph else checked_graph(g)).state for g in graphs]
    _check_alike(states)
    return graph_of(concat(states, ndata, edata, gdata))


def _check_alike(states: list[Any]) -> None:
    if not states:
        raise DGLError("graphs is empty, but a batch needs at least one graph.")
    types = [s.types if type(s) is State else {*s.relations, *s.nodes} for s in states]
    kinds = [(own, s.idtype, s.device, s.is_block) for own, s in zip(types, states)]
    if kinds.count(kinds[0]) != len(kinds):
        i = next(i for i, kind in enumerate(kinds) if kind != kinds[0])
        pair = typed(states[0]), typed(states[i])
        first, odd = ({*x.relations, *x.nodes, x.idtype, x.device} for x in pair)
        raise DGLError(
            "Graphs in a batch need the same relations, node types, idtype and device, and cannot "
            f"be blocks. Only graph 0 has {sorted(first - odd, key=str)}, and only graph {i} has "
            f"{sorted(odd - first, key=str)}."
        )
    if states[0].is_block:
        raise DGLError("Blocks cannot be batched. Batch the graphs first, and then sample.")


def batched_like(g: Graph, graphs: Sequence[Graph]) -> Graph:
    """`g`, made from `graphs`, as a batch if they agree on the sizes; and with their gdata."""
    sizes: dict[str, list[list[int]]] = {ntype: [] for ntype in g.ntypes}
    for other, ntype in product(graphs, sizes):
        if ntype in other.ntypes and not other.is_block:
            sizes[ntype].append(other.batch_num_nodes(ntype).tolist())
    if graphs[0].batch_size > 1 and all(x and x.count(x[0]) == len(x) for x in sizes.values()):
        g.set_batch_num_nodes({ntype: found[0] for ntype, found in sizes.items()})
    for other in graphs:
        if other.batch_size == g.batch_size:
            g.gdata.update({name: x.to(g.device) for name, x in other.gdata.items()})
    return g


def unbatch(
    g: Graph, node_split: IdsByType | None = None, edge_split: IdsByType | None = None
) -> list[Graph]:
    """The graphs of the batch `g`, with their fields.

    `node_split` and `edge_split` give the number of nodes and of edges in each graph, in place of
    the batch's own. With several types, they are dicts by type.

    >>> [g.num_nodes() for g in unbatch(batch([Graph(([0], [1])), Graph(([0], [2]))]))]
    [2, 3]
    """
    g = checked_graph(g).clone()
    if node_split is not None:
        g.set_batch_num_nodes(node_split)
    if edge_split is not None:
        g.set_batch_num_edges(edge_split)
    whole, edges = typed_state(g), {}
    nodes = {key: (numpy_view.array(whole.sizes_of(key)), x) for key, x in whole.nodes.items()}
    for etype, state in whole.relations.items():
        counts, owner = numpy_view.array(edge_counts(whole, etype)), owners(whole, etype)
        if len(counts) != g.batch_size:
            raise DGLError(
                f"The nodes are divided among {g.batch_size} graphs, but the edges among "
                f"{len(counts)}. Set both with set_batch_num_nodes and set_batch_num_edges."
            )
        frame = state.edges
        ends = [
            ids - numpy_view.offsets(nodes[key][0]).astype(np.int32).take(owner)
            for key, ids in zip(whole.ends(etype), numpy_view.ends(state.topology))
        ]
        if (owner[1:] < owner[:-1]).any():  # an edit has added edges after the last graph's
            order = owner.argsort(kind="stable")
            ends = [ids.take(order) for ids in ends]
            frame = frame.select(numpy_view.tensor(order, g.device))
        src, dst = (numpy_view.tensor(ids, g.device, torch.int32) for ids in ends)
        edges[etype] = counts, src, dst, frame
    gdata = (np.ones(g.batch_size, np.int64), graph_fields(whole)) if whole.gdata else None
    try:
        return list(map(graph_of, split(nodes, edges, whole.idtype, gdata=gdata)))
    except ValueError as error:
        raise DGLError(f"These sizes do not divide the batch: {error}.") from None
