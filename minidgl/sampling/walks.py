"""Random walks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.sampling.picks import checked_seeds, edge_weights, generator, pick, to_tensor
from minidgl.structure.ids import Ids, checked_count


def random_walk(
    g: Graph,
    nodes: Ids,
    *,
    metapath: Sequence[Any] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: float | Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """From each of `nodes`, follow `length` random out-edges, weighted by the edge field `prob`.

    Returns the nodes visited, `(walks, length + 1)`; with `return_eids` the edges, `(walks,
    length)`; and each column's node type, which is 0. A walk ends where no edge leaves, and before
    each step with `restart_prob`, one number or one a step. The rest of its row is -1.

    >>> import minidgl
    >>> random_walk(minidgl.graph(([0, 1], [1, 2])), [0], length=3)[0]
    tensor([[ 0,  1,  2, -1]])
    """
    at = checked_seeds(g, nodes, "nodes", "u")
    g._require_ordinary("random_walk")
    for etype in metapath or ():
        g.state.check_etype(etype)
    length = checked_count(length, "length") if metapath is None else len(metapath)
    weights, stops = edge_weights(g, prob), _stops(restart_prob, length)
    traces, eids = np.full((length + 1, len(at)), -1), np.full((length, len(at)), -1)
    traces[0], walks = at, np.arange(len(at))
    for step, stop in enumerate(stops):
        if stop:
            walks = walks[generator().random(len(walks)) >= stop]
        picked = pick(g.topology, "u", traces[step, walks], 1, True, weights)
        walks = walks[np.diff(picked.offsets) > 0]
        traces[step + 1, walks], eids[step, walks] = picked.ends, picked.eids()
    found = [traces, eids] if return_eids else [traces]
    types = np.zeros(length + 1, np.int64)
    return *(to_tensor(x, g).T.contiguous() for x in found), to_tensor(types, g)


def _stops(restart_prob: Any, length: int) -> list[float]:
    try:
        stops = torch.as_tensor(0 if restart_prob is None else restart_prob, dtype=torch.float64)
        if ((stops >= 0) & (stops <= 1)).all():
            return stops.expand(length).tolist()
    except (TypeError, ValueError, RuntimeError):
        pass
    raise DGLError(
        f"restart_prob must be a number from 0 to 1, or {length} of them, one a step, but is "
        f"{restart_prob!r}."
    )
