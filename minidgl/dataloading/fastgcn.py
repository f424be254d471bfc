"""The layer-wise importance sampler of Chen, Ma and Xiao (2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.dataloading.samplers import Excluded, LayerSampler, per_layer
from minidgl.random import generator
from minidgl.structure.extract import Nodes
from minidgl.structure.ids import checked_count
from minidgl.structure.neighbor_sampling import block_of, pick
from minidgl.structure.numpy_view import Array
from minidgl.structure.typed_state import Typed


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
        self.sizes = [checked_count(size, name, 1) for size, name in per_layer(sizes, "sizes")]
        self.neighbors_only = neighbors_only

    def block(self, old: Typed, nodes: Nodes, size: Any, excluded: Excluded) -> tuple[Any, Nodes]:
        if len(nodes) > 1:
            raise DGLError(f"FastGCNSampler needs one set of nodes, but there are {list(nodes)}.")
        [seeds], topology = nodes.values(), old.topology
        q, src_scale, dst_scale = topology.cached("v", _importance)
        edges = pick(topology, "v", seeds).without(excluded[old.types] if excluded else None)
        neighbors, which = np.unique(edges.ends, return_inverse=True)
        q = q[neighbors] / (q[neighbors].sum() if self.neighbors_only else 1)
        # How often each neighbour comes up in t draws. The last count is for all other nodes.
        draws = generator().multinomial(size, np.append(q, max(1 - q.sum(), 0)))[:-1]
        factors = (draws / (size * q) * src_scale[neighbors])[which]
        factors *= dst_scale[seeds].take(edges.owners)
        state, sources = block_of(old, nodes, {old.types: edges.only(factors > 0)})
        weights = torch.from_numpy(factors[factors > 0])
        state.edges["weight"] = weights.to(torch.get_default_dtype()).to(old.device)
        return state, sources


def _importance(topology: Topology, end: str) -> list[Array]:
    """q, and the two diagonals that make S from the adjacency matrix."""
    src_scale, dst_scale = (topology.degrees(e).cpu().clamp(min=1).double().rsqrt() for e in "uv")
    squares = dst_scale.square().index_select(0, topology.dst.cpu())
    norms = torch.zeros_like(src_scale).index_add_(0, topology.src.cpu(), squares) * src_scale**2
    return [x.numpy() for x in (norms / norms.sum(), src_scale, dst_scale)]
