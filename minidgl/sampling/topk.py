"""Each node's heaviest edges."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minidgl.base import DGLError
from minidgl.core.state import State
from minidgl.graph import Graph, typed_state
from minidgl.hetero import graph_of
from minidgl.structure import Array, numpy_view, renumber
from minidgl.structure.extract import edges_at, take
from minidgl.structure.neighbor_sampling import edge_numbers, fanouts_by_relation, seed_end
from minidgl.typing import Device, IdsByType


def select_topk(
    g: Graph,
    k: int | Mapping[Any, int],
    weight: str,
    nodes: IdsByType | None = None,
    edge_dir: str = "in",
    ascending: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: Device | None = None,
) -> Graph:
    """All nodes of `g`, with the `k` edges into (or out of) each of `nodes` of largest `weight`.

    `weight` names an edge field; `ascending` takes the smallest, and ties go to the lower id.
    `k` is -1 for all edges. With several types, `k` may be a dict by relation, and `nodes` is one
    by node type. `edata[EID]` holds the edges' ids in `g`.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([1, 2, 3], [0, 0, 0]))
    >>> g.edata["w"] = torch.tensor([0.5, 0.1, 0.9])
    >>> select_topk(g, 2, "w").edges()[0]
    tensor([3, 1])
    """
    old, end = typed_state(g), seed_end(edge_dir)
    counts = fanouts_by_relation(old, k, "k")
    if nodes is None:
        seeds = {key: np.arange(frame.rows) for key, frame in old.nodes.items()}
    else:
        seeds = old.seeds(nodes, end)
    chosen = {}
    for etype, state in old.relations.items():
        at = seeds[old.ends(etype)[end == "v"]]
        eids = _best(state, counts[etype], weight, at, end, ascending)
        chosen[etype] = edges_at(state.topology, eids)
    state = take(old.stripped(copy_ndata, copy_edata), None, chosen, is_block=old.is_block)
    return graph_of(state).to(output_device)


def _best(state: State, k: int, weight: str, nodes: Array, end: str, ascending: bool) -> Array:
    """The ids of the chosen edges of one relation, node by node, best first."""
    topology, values = state.topology, edge_numbers(state.edges, weight, "weight")
    eids = renumber.incident(topology, end, nodes)[2]
    degrees = numpy_view.long(renumber.spans(numpy_view.compressed(topology, end)[0], nodes)[1])
    if np.isnan(ranks := values.take(eids)).any():
        raise DGLError(f"{weight!r} is nan on edge {eids[np.isnan(ranks)][0]}, and has no rank.")
    if not ascending:  # integers stay so: times in nanoseconds would not survive as floats
        ranks = -ranks if ranks.dtype.kind == "f" else ~ranks
    k = topology.num_edges if k == -1 else k
    return eids.take(numpy_view.loop(_lowest, len(eids))(ranks, degrees, k))


def _lowest(ranks: Array, lengths: Array, k: int) -> Array:
    """The places of the `k` lowest in each run of `ranks`, lowest first."""
    found, start, filled = np.empty(np.minimum(lengths, k).sum(), np.int64), 0, 0
    for length in lengths:
        best = np.argsort(ranks[start : start + length], kind="mergesort")[:k]
        found[filled : filled + len(best)] = start + best
        start, filled = start + length, filled + len(best)
    return found
