"""Random walks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph
from minidgl.random import generator, seeded
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.neighbor_sampling import pick, weights_by_relation
from minidgl.typing import EType, IdsByType


def random_walk(
    g: Graph,
    nodes: IdsByType,
    *,
    metapath: Sequence[EType] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: float | Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """From each of `nodes`, follow `length` random out-edges, weighted by the edge field `prob`.

    Returns the nodes visited, `(walks, length + 1)`; with `return_eids` the edges, `(walks,
    length)`; and each column's position in `ntypes`. After a walk's end, its row holds -1.

    Args:
        g: The graph. A walk ends at a node that no edge leaves.
        nodes: Where each walk starts.
        metapath: In place of `length`, the relation that each step follows.
        length: The number of steps, on a graph of one relation.
        prob: The edge field of weights. Relations without it are followed uniformly.
        restart_prob: The chance of ending before a step: one number, or one for each step.
        return_eids: Return the edges too.

    >>> import minidgl
    >>> random_walk(minidgl.graph(([0, 1], [1, 2])), [0], length=3)[0]
    tensor([[ 0,  1,  2, -1]])
    """
    old = checked_graph(g)._not_a_block("random_walk")
    if metapath is None:
        g._require_ordinary("random_walk without a metapath")
        metapath = g.canonical_etypes * checked_count(length, "length")
    else:
        metapath = old.metapath(metapath) if len(metapath) or not g.is_homogeneous else []
    types = [metapath[0][0] if metapath else g.ntypes[0], *[etype[2] for etype in metapath]]
    at = old.node_ids(nodes if isinstance(nodes, Mapping) else {types[0]: nodes}, "nodes")[types[0]]
    length = len(metapath)
    numpy_view.check_size(len(at) * length, "random_walk", 32)
    weights, stops = weights_by_relation(old, prob), _stops(restart_prob, length)
    traces = np.full((length + 1, len(at)), -1, np.int32)
    eids = np.full((length if return_eids else 0, len(at)), -1, np.int32)
    traces[0], walks = at, np.arange(len(at))
    with seeded():
        for step, (etype, stop) in enumerate(zip(metapath, stops)):
            if stop:
                kept = generator().random(len(walks)) >= stop
                walks, at = walks[kept], at[kept]
            picked = pick(old.relations[etype].topology, "u", at, 1, True, weights.get(etype))
            if len(at := picked.ends) < len(walks):
                walks = walks.take(picked.owners)
            traces[step + 1][walks if len(walks) < traces.shape[1] else slice(None)] = at
            if return_eids:
                eids[step][walks] = picked.eids()
    found, order = [traces, eids] if return_eids else [traces], list(old.nodes)
    columns = g._tensor(np.array([order.index(ntype) for ntype in types]))
    return *(g._tensor(np.ascontiguousarray(x.T)) for x in found), columns


def _stops(restart_prob: Any, length: int) -> list[float]:
    with suppress(TypeError, ValueError, RuntimeError):
        stops = torch.as_tensor(0 if restart_prob is None else restart_prob, dtype=torch.float64)
        if ((stops >= 0) & (stops <= 1)).all():
            return stops.expand(length).tolist()
    raise DGLError(
        f"restart_prob must be a number from 0 to 1, or {length} of them, one a step, but is "
        f"{restart_prob!r}."
    )
