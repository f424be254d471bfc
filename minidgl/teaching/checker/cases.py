"""The small graphs that a layer is tried on, and the search for a smallest that it fails on."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, permutations
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.convert import graph
from minidgl.graph import Graph
from minidgl.teaching.text import plural
from minidgl.transforms.batching import batch

Edges = Sequence[tuple[int, int]]
Per = Literal["node", "edge", "graph"]
"""What a layer returns a row for."""


class Case(NamedTuple):
    """A graph with features `x` on its nodes, and perhaps `w` on its edges.

    For a readout, each connected part of it is one graph of a batch.
    """

    edges: Edges
    x: Tensor
    w: Tensor | None
    per: Per = "node"

    def graph(self) -> Graph:
        ends = torch.tensor(self.edges, dtype=torch.int64).reshape(-1, 2)
        return graph((ends[:, 0], ends[:, 1]), num_nodes=len(self.x)).to(self.x.device)

    def parts(self) -> list[list[int]]:
        """The nodes of each connected part."""
        import networkx as nx

        links = nx.empty_graph(len(self.x))
        links.add_edges_from(self.edges)
        return [*map(sorted, nx.connected_components(links))]

    def inputs(self) -> tuple[Graph, Tensor, Tensor | None]:
        """The layer's arguments: copies, which it may change."""
        if self.per != "graph":
            return self.graph(), self.x.clone(), None if self.w is None else self.w.clone()
        graphs, xs, ws = zip(*((c.graph(), c.x, c.w) for c in map(self.with_nodes, self.parts())))
        return batch(graphs), torch.cat(xs), None if self.w is None else torch.cat(ws)

    def row(self, i: int) -> str:
        """What row `i` of an output stands for. A readout's row is repeated for each node."""
        if self.per == "edge":
            return "Edge {}->{}".format(*self.edges[i])
        return f"Node {i}" if self.per == "node" else f"The graph of node {i}"

    def with_edges(self, rows: Sequence[int]) -> "Case":
        """The edges `rows`, in that order."""
        w = None if self.w is None else self.w[list(rows)]
        return self._replace(edges=[self.edges[i] for i in rows], w=w)

    def with_nodes(self, nodes: Sequence[int]) -> "Case":
        """The nodes `nodes` and the edges between them. Node `nodes[i]` becomes `i`."""
        new = {old: i for i, old in enumerate(nodes)}
        kept = self.with_edges([i for i, (u, v) in enumerate(self.edges) if u in new and v in new])
        return kept._replace(edges=[(new[u], new[v]) for u, v in kept.edges], x=self.x[list(nodes)])

    def looped(self, nodes: Sequence[int] = ()) -> "Case":
        """With a self-loop added to `nodes`, or by default to all, as `add_self_loop` does."""
        loops = [(v, v) for v in nodes or range(len(self.x))]
        w = None if self.w is None else F.pad(self.w, (0, 0, 0, len(loops)), value=1)
        return self._replace(edges=[*self.edges, *loops], w=w)

    def zero_degree(self) -> list[int]:
        """The nodes that lack an in-edge or an out-edge."""
        senders, receivers = ({edge[end] for edge in self.edges} for end in (0, 1))
        return sorted({*range(len(self.x))} - (senders & receivers))

    def __str__(self) -> str:
        edges = ", ".join(f"{u}->{v}" for u, v in self.edges)
        note = ", a batch of its connected parts" * (self.per == "graph")
        return f"{plural(len(self.x), 'node')}, {'edges ' + edges if edges else 'no edges'}{note}"


class Cases:
    """Seeded graphs with features of these widths; if `undirected`, each edge has its opposite."""

    def __init__(
        self, in_feats: int, edge_feats: int | None, undirected: bool, like: Tensor, per: Per
    ) -> None:
        generator = torch.Generator().manual_seed(0)
        self.undirected, self.per = undirected, per
        self.x = torch.randn(24, in_feats, generator=generator).to(like)
        w = torch.rand(256, edge_feats or 0, generator=generator) + 0.5  # these may be weights
        self.w = w.to(like) if edge_feats else None
        # Half of the graphs give every node an in-edge, as some layers demand.
        self.all: list[Case] = []
        for n, density in (3, 1), (4, 2), (5, 1), (6, 2), (7, 1), (8, 3):
            src, dst = torch.randint(n, (2, n * density), generator=generator).tolist()
            ring = [(v, (v + 1) % n) for v in range(n)]
            edges = list(zip(src, dst))
            self.all += [self.make(n + 1, edges), self.make(n, edges + ring)]
        self.all.append(self.make(12, [(v, (v + 1) % 12) for v in range(12)]))  # far nodes
        self.all += [self.make(1, [(0, 0)]), self.make(3, [(0, 1)]), self.make(2, [])]
        # Hubs: one with 23 neighbours, and one with over 100 messages, by repeated edges.
        self.all.append(self.make(24, [(0, 5), *((v, 0) for v in range(1, 24))]).looped())
        self.all.append(self.make(5, [(1 + i * i % 7 % 4, 0) for i in range(101)]).looped())

    def make(self, n: int, edges: Edges, undirected: bool = False) -> Case:
        if self.undirected or undirected:
            edges = [*edges, *((v, u) for u, v in edges if u != v)]
        return Case(edges, self.x[:n], None if self.w is None else self.w[: len(edges)], self.per)

    def smallest(self, case: Case, fails: Callable[[Case], object]) -> Case:
        """A failing case with the fewest nodes, and then edges.

        Every graph of up to three nodes without repeated edges is tried. Past that size, the
        answer is one from which no node and no edge can be dropped.
        """
        while smaller := next(filter(fails, self._smaller(case)), None):
            case = smaller
        tiny = [other for other in self._tiny() if _size(other) <= _size(case)]
        return next(filter(fails, sorted(tiny, key=_size)), case)

    def _smaller(self, case: Case) -> Iterator[Case]:
        n = len(case.x)
        for node in range(n if n > 1 else 0):
            yield case.with_nodes([v for v in range(n) if v != node])
        for i, (u, v) in enumerate(case.edges):
            back = case.edges.index((v, u)) if self.undirected and u != v else i
            yield case.with_edges([j for j in range(len(case.edges)) if j not in (i, back)])

    def _tiny(self) -> Iterator[Case]:
        for n in 1, 2, 3:
            # `make` adds the opposites for an undirected graph. Self-loops come last.
            pairs = [*(combinations if self.undirected else permutations)(range(n), 2)]
            pairs += [(v, v) for v in range(n)]
            for count in range(len(pairs) + 1):
                yield from (self.make(n, edges) for edges in combinations(pairs, count))


def _size(case: Case) -> tuple[int, int]:
    return len(case.x), len(case.edges)
