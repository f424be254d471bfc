"""Neighbours by short random walks, as in PinSAGE (Ying et al., 2018)."""

from collections.abc import Sequence

import numpy as np

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.sampling.walks import random_walk
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.typing import EType, Ids


class RandomWalkNeighborSampler:
    """Called with seeds, gives a graph with edges into each from the nodes that it reaches most.

    Each seed starts `num_random_walks` walks, which follow `metapath` up to `num_traversals`
    times, and stop before each repeat with `termination_prob`. The `num_neighbors` nodes at which
    most traversals end become its neighbours, with those counts in `edata[weight_column]`.
    """

    def __init__(
        self,
        G: Graph,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        metapath: Sequence[EType] | None = None,
        weight_column: str = "weights",
    ) -> None:
        self.G, self.weight_column = checked_graph(G), weight_column
        self.metapath = typed_state(G).metapath([None] if metapath is None else metapath)
        self.ntype = self.metapath[0][0]
        if self.metapath[-1][2] != self.ntype:
            raise DGLError(f"metapath must end at the type where it starts, but is {metapath}.")
        if not 0 <= termination_prob <= 1:
            raise DGLError(f"termination_prob must be from 0 to 1, but is {termination_prob!r}.")
        self.num_traversals = checked_count(num_traversals, "num_traversals")
        self.num_random_walks = checked_count(num_random_walks, "num_random_walks")
        self.num_neighbors = checked_count(num_neighbors, "num_neighbors")
        hops = len(self.metapath)
        self.restart_prob = np.zeros(hops * self.num_traversals)
        self.restart_prob[hops::hops] = termination_prob

    def __call__(self, seed_nodes: Ids) -> Graph:
        g, count, hops = self.G, self.G.num_nodes(self.ntype), len(self.metapath)
        seeds = numpy_view.checked(seed_nodes, "seed_nodes", count, f"nodes of type {self.ntype!r}")
        starts, path = seeds.repeat(self.num_random_walks), self.metapath * self.num_traversals
        traces, _ = random_walk(g, starts, metapath=path, restart_prob=self.restart_prob)  # type: ignore[arg-type]
        reached = numpy_view.array(traces)[:, hops::hops].ravel()
        rows = np.arange(len(seeds)).repeat(self.num_random_walks * self.num_traversals)
        pairs, visits = np.unique((rows * count + reached)[reached >= 0], return_counts=True)
        rows, reached = np.divmod(pairs[::-1], max(count, 1))  # on a tie, the higher id, as in DGL
        most = int(visits.max(initial=0))
        order = (rows * (most + 1) + most - visits[::-1]).argsort(kind="stable")
        ranked = rows.take(order)
        order = order[np.arange(len(order)) - ranked.searchsorted(ranked) < self.num_neighbors]
        edges = {(self.ntype, "_E", self.ntype): (reached[order], seeds[rows[order]])}
        found = heterograph(edges, {self.ntype: count}, g.idtype, g.device)
        found.edata[self.weight_column] = g._tensor(visits[::-1][order])
        return found


class PinSAGESampler(RandomWalkNeighborSampler):
    """`RandomWalkNeighborSampler` from `ntype` to `other_type` and back, as from item to user."""

    def __init__(
        self,
        G: Graph,
        ntype: str,
        other_type: str,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        weight_column: str = "weights",
    ) -> None:
        whole, any_name = typed_state(G), slice(None)
        there, back = (ntype, any_name, other_type), (other_type, any_name, ntype)
        metapath = [whole.matching(there)[0], whole.matching(back)[0]]
        sizes = num_traversals, termination_prob, num_random_walks, num_neighbors
        super().__init__(G, *sizes, metapath, weight_column)
