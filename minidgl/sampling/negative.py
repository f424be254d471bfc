"""Pairs of nodes that have no edge."""

import numpy as np
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.graph import Graph, checked_graph
from minidgl.random import generator
from minidgl.structure import Array, edge_lookup, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.renumber import distinct
from minidgl.typing import EType


def global_uniform_negative_sampling(
    g: Graph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: EType | None = None,
    redundancy: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Sources and destinations of `num_samples` pairs, uniform over those that have no edge.

    There are fewer only if the graph has no more. No draw is rejected, so DGL's `redundancy`
    is not needed.

    >>> import minidgl
    >>> global_uniform_negative_sampling(minidgl.graph(([0], [1])), 5)
    (tensor([1]), tensor([0]))
    """
    g = checked_graph(g)[etype]
    topology, count = g.topology, checked_count(num_samples, "num_samples")
    no_loops = bool(exclude_self_loops) and not g.state.is_bipartite
    gaps = topology.cached("u", _free_before_each_edge, no_loops)
    free = topology.num_src * topology.num_dst - len(gaps)
    numpy_view.check_size(count := count if replace and free else min(count, free), "Sampling", 40)
    ranks = generator().choice(free, count, replace)
    src, dst = np.divmod(ranks + gaps.searchsorted(ranks, "right"), max(topology.num_dst, 1))
    return g._tensor(src), g._tensor(dst)


def _free_before_each_edge(topology: Topology, end: str, no_loops: bool) -> Array:
    """With all pairs in sorted order, how many free ones come before each that is taken."""
    taken = edge_lookup.taken(topology)
    if no_loops:
        loops = np.arange(topology.num_src) * (topology.num_dst + 1)
        taken = distinct(np.concatenate([taken, loops]))
    return taken - np.arange(len(taken))
