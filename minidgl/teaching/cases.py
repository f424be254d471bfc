"""The small graphs that a layer is tried on, and the search for a smallest that it fails on."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.convert import graph
from minidgl.graph import Graph

Edges = Sequence[tuple[int, int]]


class Case(NamedTuple):
    """A graph with features `x` on its nodes, and perhaps `w` on its edges."""

    edges: Edges
    x: Tensor
    w: Tensor | None

    def graph(self) -> Graph:
        ends = torch.tensor(self.edges, dtype=torch.int64).reshape(-1, 2)
        return graph((ends[:, 0], ends[:, 1]), num_nodes=len(self.x)).to(self.x.device)

    def with_edges(self, rows: Sequence[int]) -> "Case":
        """The edges `rows`, in that order."""
        w = None if self.w is None else self.w[list(rows)]
        return Case([self.edges[i] for i in rows], self.x, w)

    def with_nodes(self, nodes: Sequence[int]) -> "Case":
        """The nodes `nodes` and the edges between them. Node `nodes[i]` becomes `i`."""
        new = {old: i for i, old in enumerate(nodes)}
        kept = self.with_edges([i for i, (u, v) in enumerate(self.edges) if u in new and v in new])
        return Case([(new[u], new[v]) for u, v in kept.edges], self.x[list(nodes)], kept.w)

    def reversed(self) -> "Case":
        return self._replace(edges=[(v, u) for u, v in self.edges])

    def looped(self) -> "Case":
        """With a self-loop added to every node, as `add_self_loop` does."""
        n = len(self.x)
        w = None if self.w is None else torch.cat([self.w, self.w.new_ones(n, *self.w.shape[1:])])
        return Case([*self.edges, *zip(range(n), range(n))], self.x, w)

    def is_undirected(self) -> bool:
        return sorted(self.edges) == sorted(self.reversed().edges)

    def __str__(self) -> str:
        edges = ", ".join(f"{u}->{v}" for u, v in self.edges)
        nodes = f"{len(self.x)} node{'s' * (len(self.x) > 1)}"
        return f"{nodes}, {'edges ' + edges if edges else 'no edges'}"


class Cases:
    """Seeded graphs with features of these widths; if `undirected`, each edge has its opposite."""

    def __init__(
        self, in_feats: int, edge_feats: int | None, undirected: bool, like: Tensor
    ) -> None:
        dice = torch.Generator().manual_seed(0)
        self.undirected = undirected
        self.x = torch.randn(12, in_feats, generator=dice).to(like)
        self.w = None
        if edge_feats is not None:  # positive, because they may be weights
            self.w = (torch.rand(128, edge_feats, generator=dice) + 0.5).to(like)
        # Half of the graphs give every node an in-edge, as some layers demand.
        self.all: list[Case] = []
        for n, density in (3, 1), (4, 2), (5, 1), (6, 2), (7, 1), (8, 3):
            src, dst = torch.randint(n, (2, n * density), generator=dice).tolist()
            ring = [(v, (v + 1) % n) for v in range(n)]
            edges = list(zip(src, dst))
            self.all += [self.make(n + 1, edges), self.make(n, edges + ring)]
        self.all.append(self.make(12, [(v, (v + 1) % 12) for v in range(12)]))  # far nodes
        self.all += [self.make(1, [(0, 0)]), self.make(3, [(0, 1)]), self.make(2, [])]

    def make(self, n: int, edges: Edges, undirected: bool = False) -> Case:
        if self.undirected or undirected:
            edges = [*edges, *((v, u) for u, v in edges if u != v)]
        return Case(edges, self.x[:n], None if self.w is None else self.w[: len(edges)])

    def smallest(self, case: Case, fails: Callable[[Case], object]) -> Case:
        """A failing case with the fewest nodes, and then edges.

        Every graph of up to three nodes without repeated edges is tried. Past that size, the
        answer is one from which no node and no edge can be dropped.
        """
        while smaller := next(filter(fails, self._smaller(case)), None):
            case = smaller
        size = len(case.x), len(case.edges)
        for tiny in self._tiny():
            if (len(tiny.x), len(tiny.edges)) > size:
                break
            if fails(tiny):
                return tiny
        return case

    def _smaller(self, case: Case) -> Iterator[Case]:
        n = len(case.x)
        for node in range(n if n > 1 else 0):
            yield case.with_nodes([v for v in range(n) if v != node])
        for i, (u, v) in enumerate(case.edges):
            back = case.edges.index((v, u)) if self.undirected and u != v else i
            yield case.with_edges([j for j in range(len(case.edges)) if j not in (i, back)])

    def _tiny(self) -> Iterator[Case]:
        for n in 1, 2, 3:
            pairs = sorted(product(range(n), range(n)), key=lambda pair: pair[0] == pair[1])
            for count in range(len(pairs) + 1):
                for edges in combinations(pairs, count):
                    case = Case(edges, self.x[:n], None if self.w is None else self.w[:count])
                    if not self.undirected or case.is_undirected():
                        yield case
