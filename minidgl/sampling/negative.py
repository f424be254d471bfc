"""Pairs of nodes that have no edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.graph import Graph
from minidgl.ops.checks import topology_of
from minidgl.sampling.picks import generator, to_tensor
from minidgl.structure.ids import checked_count
from minidgl.structure.search import distinct_pairs
from minidgl.structure.topology import Topology


def global_uniform_negative_sampling(
    g: Graph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: Any = None,
    redundancy: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Sources and destinations of `num_samples` pairs, uniform over those that have no edge.

    There are fewer only if the graph has no more. No draw is rejected, so DGL's `redundancy`
    is not needed.

    >>> import minidgl
    >>> global_uniform_negative_sampling(minidgl.graph(([0], [1])), 5)
    (tensor([1]), tensor([0]))
    """
    topology, count = topology_of(g), checked_count(num_samples, "num_samples")
    g.state.check_etype(etype)
    no_loops = bool(exclude_self_loops) and not g.state.is_bipartite
    gaps = topology.cached("u", _free_before_each_edge, no_loops).numpy()
    free = topology.num_src * topology.num_dst - len(gaps)
    ranks = generator().choice(free, count if replace and free else min(count, free), replace)
    src, dst = np.divmod(ranks + gaps.searchsorted(ranks, "right"), max(topology.num_dst, 1))
    return to_tensor(src, g), to_tensor(dst, g)


def _free_before_each_edge(topology: Topology, end: str, no_loops: bool) -> Tensor:
    """With all pairs in sorted order, how many free ones come before each that is taken."""
    taken = distinct_pairs(topology).cpu()
    if no_loops:
        taken = torch.cat([taken, torch.arange(topology.num_src) * (topology.num_dst + 1)]).unique()
    return taken - torch.arange(len(taken))
