"""Negative examples for link prediction: `sampler(g, eids)` gives sources and destinations."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from minidgl.graph import Graph, typed_state
from minidgl.random import generator
from minidgl.sampling.negative import global_uniform_negative_sampling
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.typed_state import Etype
from minidgl.typing import IdsByType


class _BaseNegativeSampler:
    """Given a dict of edges by relation, returns a dict of pairs. Subclasses write `_generate`."""

    def _generate(self, g: Graph, eids: Tensor, canonical_etype: Etype) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def __call__(self, g: Graph, eids: IdsByType) -> Any:
        whole = typed_state(g)
        given, checked = whole.by_etype(eids, "eids"), whole.edge_ids(eids, "eids")
        found = {etype: self._generate(g, g._tensor(checked[etype]), etype) for etype in given}
        return found if isinstance(eids, Mapping) else found.popitem()[1]


class PerSourceUniform(_BaseNegativeSampler):
    """For each edge u → v, `k` pairs of u and any node of v's type. As in DGL, it may be real.

    >>> sources, destinations = PerSourceUniform(k=3)(Graph(([0, 4], [1, 2])), [1])
    >>> sources
    tensor([4, 4, 4])
    """

    def __init__(self, k: int) -> None:
        self.k = checked_count(k, "k", 1)

    def _generate(self, g: Graph, eids: Tensor, canonical_etype: Etype) -> tuple[Tensor, Tensor]:
        topology = g[canonical_etype].topology
        numpy_view.check_size(len(eids) * self.k, "Negative sampling")
        src = numpy_view.ends(topology)[0].take(numpy_view.array(eids)).repeat(self.k)
        dst = generator().integers(max(topology.num_dst, 1), size=len(src))
        return g._tensor(src), g._tensor(dst)


Uniform = PerSourceUniform


class GlobalUniform(_BaseNegativeSampler):
    """For each edge, `k` pairs from all those that have no edge of its relation."""

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k = checked_count(k, "k", 1)
        self.exclude_self_loops, self.replace = exclude_self_loops, replace

    def _generate(self, g: Graph, eids: Tensor, canonical_etype: Etype) -> tuple[Tensor, Tensor]:
        return global_uniform_negative_sampling(
            g, self.k * len(eids), self.exclude_self_loops, self.replace, canonical_etype
        )
