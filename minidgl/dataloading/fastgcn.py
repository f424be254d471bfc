"""The layer-wise importance sampler of Chen, Ma and Xiao (2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.dataloading.samplers import LayerSampler, at_least_one, per_layer
from minidgl.graph import Graph
from minidgl.sampling.blocks import block_of
from minidgl.sampling.picks import generator, pick, to_tensor
from minidgl.structure.topology import Topology


class FastGCNSampler(LayerSampler):
    """Layer `i` draws t = `sizes[i]` nodes, with replacement, and all its seeds share them.

    S is the matrix of `GraphConv`: S[v, u] = 1 / √(out-degree of u · in-degree of v) on an edge
    u → v. A node's probability q(u) is proportional to the squared norm of its column. Each draw
    adds S[v, u] / (t · q(u)) to an edge's `edata["weight"]`, so that a weighted sum over a block
    is an unbiased estimate of S X: pass it to `GraphConv(norm="none")` as `edge_weight`.

    With `neighbors_only`, only nodes that have an edge into a seed are drawn, and q sums to 1 over
    them. That wastes no draw when a batch sees little of the graph. Other keywords are those of
    `BlockSampler`.

    >>> import minidgl
    >>> g = minidgl.graph(([0, 0, 0, 0], [0, 1, 2, 3]))
    >>> FastGCNSampler([3]).sample_blocks(g, [1, 2])[2][0].edata["weight"]
    tensor([0.5000, 0.5000])
    """

    def __init__(self, sizes: Sequence[int], neighbors_only: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sizes = [at_least_one(*named) for named in per_layer(sizes, "sizes")]
        self.neighbors_only = neighbors_only

    def block(self, g: Graph, seeds: np.ndarray, size: int, excluded: np.ndarray | None) -> Graph:
        q, src_scale, dst_scale = (x.numpy() for x in g.topology.cached("v", _importance))
        edges = pick(g.topology, "v", seeds).without(excluded)
        neighbors, which = np.unique(edges.ends, return_inverse=True)
        q = q[neighbors] / (q[neighbors].sum() if self.neighbors_only else 1)
        # How often each neighbour comes up in t draws. The last count is for all other nodes.
        draws = generator().multinomial(size, np.append(q, max(1 - q.sum(), 0)))[:-1]
        factors = (draws / (size * q) * src_scale[neighbors])[which]
        factors *= dst_scale[seeds].repeat(np.diff(edges.offsets))
        block = block_of(g, seeds, edges.only(factors > 0))
        block.edata["weight"] = to_tensor(factors[factors > 0], g, torch.get_default_dtype())
        return block


def _importance(topology: Topology, end: str) -> list[Tensor]:
    """q, and the two diagonals that make S from the adjacency matrix."""
    src_scale, dst_scale = (topology.degrees(e).cpu().clamp(min=1).double().rsqrt() for e in "uv")
    squares = dst_scale.square().index_select(0, topology.dst.cpu())
    norms = torch.zeros_like(src_scale).index_add_(0, topology.src.cpu(), squares) * src_scale**2
    return [norms / norms.sum(), src_scale, dst_scale]
