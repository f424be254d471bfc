"""Which nodes to show, where, and in what shape and colour."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.hetero.graph import Relation
from minidgl.typing import CanonicalEType

MAX_EDGES = 20_000
"""On a graph with more edges than this, `explain` keeps only the chosen node's neighbourhood."""
MAX_NEAR = 20
"""How many nodes of a large graph a page draws."""
RELATION = "{1}: {0} → {2}"
FILLS = ("#ffd98a", "#a8e0dc", "#f6c1dc", "#d3e6a0", "#cfc8f5", "#e0d2c0", "#b9d9f7")
# The hues of .tint0 to .tint7 in web/page.css, in tones that show on white and on black.
TINTS = ("#3b74e8", "#e0483a", "#1a9858", "#a855e0", "#0e9aa7", "#b8801a", "#e0559c", "#7d8a2a")


class Looks:
    """One look for each type of node and each relation, shared by `draw` and `explain`.

    Looks go by a type's place in the whole graph, so `g[etype]` and blocks keep them.
    """

    def __init__(self, g: Graph) -> None:
        g = g._parent if isinstance(g, Relation) else g
        self.ntypes, self.etypes = sorted({*g.srctypes, *g.dsttypes}), sorted(g.canonical_etypes)
        self.typed = len(self.ntypes) > 1 or len(self.etypes) > 1

    def fill(self, ntype: str) -> str | None:
        return FILLS[self.ntypes.index(ntype) % len(FILLS)] if self.ntypes[1:] else None

    def marker(self, ntype: str) -> str:
        """Round ("o") or square ("s"), so that two types differ by more than colour."""
        return "os"[(len(self.ntypes) - 1 - self.ntypes.index(ntype)) % 2]

    def tint(self, etype: CanonicalEType) -> int:
        """An index into `TINTS`."""
        return self.etypes.index(etype) % len(TINTS)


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


def near(topology: Topology, receivers: Tensor, node: int, two_sided: bool) -> Tensor:
    """The rows of `receivers` to keep: all, or as many around `node` as `MAX_EDGES` allows.

    A node's gradients come from those that it sends to, so these are kept with it.
    """
    if topology.num_edges <= MAX_EDGES:
        return torch.arange(topology.num_dst, device=topology.device)
    shift = topology.num_src if two_sided else 0
    src, dst = topology.src.long(), receivers[topology.dst] + shift
    drawn = around(src, dst, node + shift, MAX_NEAR)
    degrees, kept = topology.degrees("v"), torch.zeros_like(receivers, dtype=torch.bool)
    for ids, limit in (
        (drawn[:1], topology.num_edges),
        (dst[src == drawn[0]], 50 * MAX_EDGES),
        (drawn, MAX_EDGES),
        (dst[torch.isin(src, drawn)], 2 * MAX_EDGES),
    ):
        rows = (torch.isin(receivers + shift, ids) & ~kept).nonzero()[:, 0]
        rows = rows[degrees[rows].argsort(stable=True)]  # hubs last: they would use it all
        kept[rows[degrees[rows].cumsum(0) <= limit]] = True
    return kept.nonzero()[:, 0]


def typical(nodes: Tensor, degrees: Tensor) -> int:
    """One of `nodes` whose mailbox is worth a look and quickly read: about four messages."""
    if len(nodes) == 0:
        return 0
    distance = (degrees - 4).abs().masked_fill(degrees == 0, int(degrees.max()) + 5)
    return int(nodes[distance.argmin()])


def positions(nodes: Iterable[Hashable], edges: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A point, roughly from -1 to 1, for each node; the same points every time."""
    import networkx as nx

    graph = nx.empty_graph(nodes)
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
