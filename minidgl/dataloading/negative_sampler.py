"""Negative examples for link prediction: `sampler(g, eids)` gives sources and destinations."""

from torch import Tensor

from minidgl.dataloading.samplers import at_least_one
from minidgl.graph import Graph
from minidgl.sampling.negative import global_uniform_negative_sampling
from minidgl.sampling.picks import checked_seeds, generator, to_tensor
from minidgl.structure.ids import Ids


class PerSourceUniform:
    """For each edge u → v, `k` pairs of u and any node. As in DGL, a pair may be a real edge."""

    def __init__(self, k: int) -> None:
        self.k = at_least_one(k, "k")

    def __call__(self, g: Graph, eids: Ids) -> tuple[Tensor, Tensor]:
        eids = to_tensor(checked_seeds(g, eids, "eids", "e"), g)
        src = g.topology.src[eids].to(g.idtype).repeat_interleave(self.k)
        return src, to_tensor(generator().integers(g.num_dst_nodes(), size=len(src)), g)


Uniform = PerSourceUniform


class GlobalUniform:
    """For each edge, `k` pairs from all those that have no edge."""

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k = at_least_one(k, "k")
        self.exclude_self_loops, self.replace = exclude_self_loops, replace

    def __call__(self, g: Graph, eids: Ids) -> tuple[Tensor, Tensor]:
        count = self.k * len(checked_seeds(g, eids, "eids", "e"))
        return global_uniform_negative_sampling(g, count, self.exclude_self_loops, self.replace)
