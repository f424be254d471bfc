"""Which nodes to show, and where."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def around(src: Tensor, dst: Tensor, node: int, limit: int) -> Tensor:
    """Up to `limit` nodes, nearest to `node` first, and senders before receivers."""
    found = torch.tensor([node], device=src.device)
    while len(found) < limit:
        before = found
        for near, far in (dst, src), (src, dst):
            new = far[torch.isin(near, before)].unique()
            found = torch.cat([found, new[~torch.isin(new, found)]])[:limit]
        if len(found) == len(before):
            break
    return found


def positions(nodes: Iterable[Hashable], edges: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A point, roughly from -1 to 1, for each node; the same points every time."""
    import networkx as nx

    graph = nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((u, v) for u, v in edges if u != v)
    if len(graph) > 200:  # the method below takes time and memory by the square of this
        return nx.spring_layout(graph, seed=0)
    hops = dict(nx.all_pairs_shortest_path_length(graph))
    # Parts with no path between them are put just beyond each other's reach.
    apart = max([max(row.values()) for row in hops.values()], default=0) / 2 + 1
    distances = {u: {v: hops[u].get(v, apart) for v in graph} for u in graph}
    found = nx.kamada_kawai_layout(graph, distances)
    return dict(zip(found, _spread(np.array([*found.values()]).reshape(-1, 2))))


def _spread(points: Any) -> Any:
    """Push apart the points that would hide each other: twins get almost the same place."""
    room = min(0.2, 1.2 / max(len(points), 1) ** 0.5)
    for _ in range(30):
        gaps = points[:, None] - points
        lengths = np.linalg.norm(gaps, axis=2, keepdims=True) + 1e-9
        points = points + (gaps / lengths * (room - lengths).clip(min=0)).sum(1) / 4
    return points
