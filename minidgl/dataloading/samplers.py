"""Samplers: what turns a batch of seeds into blocks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from minidgl.base import NID, DGLError
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.hetero.graph import graph_of
from minidgl.random import generator, seeded
from minidgl.structure import Array
from minidgl.structure.extract import Nodes
from minidgl.structure.ids import checked_count
from minidgl.structure.neighbor_sampling import block_of, checked_fanout, pick, pick_all, seed_end
from minidgl.structure.typed_state import Etype, Typed
from minidgl.typing import Device, IdsByType
from minidgl.utils import apply_each

Sample = tuple[Any, Any, list[Graph]]  # nodes are tensors, or dicts of them by type
Fields = Sequence[str] | Mapping[Any, Sequence[str]] | None
Fanouts = Iterable[int | Mapping[Any, int]]  # for each layer, a number or one for each relation
Hidden = IdsByType | None  # edges to leave out
Excluded = dict[Etype, Array] | None


class Sampler:
    """Anything that a `DataLoader` can call. Subclasses write `sample`."""

    seed_place: str | None = None  # "v" if `indices` are nodes and "e" if edges, for checking them

    def sample(self, g: Graph, indices: IdsByType) -> Any:
        """The mini-batch for `indices`: graphs and tensors, in any tuples, lists and dicts."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(g, indices).")


@dataclass(eq=False, repr=False)
class BlockSampler(Sampler):
    """A sampler of one block for each layer. Subclasses write `sample_blocks`.

    Fields are gathered when first read. The `prefetch` arguments name those to gather at once,
    and so in the worker: for the first block's sources, the last one's destinations, and all edges.
    Each is a list, or a dict of lists by type.
    """

    seed_place = "v"
    # As defaults of the class, these also serve subclasses that do not call __init__.
    prefetch_node_feats: Fields = None
    prefetch_labels: Fields = None
    prefetch_edge_feats: Fields = None
    output_device: Device | None = None

    def sample_blocks(self, g: Graph, seed_nodes: IdsByType, exclude_eids: Hidden = None) -> Sample:
        """`(input_nodes, output_nodes, blocks)`, with the first layer's block first."""
        raise NotImplementedError(
            f"{type(self).__name__} must define sample_blocks(g, seed_nodes, exclude_eids=None)."
        )

    def sample(self, g: Graph, seed_nodes: IdsByType, exclude_eids: Hidden = None) -> Sample:
        """`sample_blocks`, and then the prefetching."""
        found = self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids)
        if not (isinstance(found, Sequence) and len(found) == 3 and isinstance(found[2], Sequence)):
            raise DGLError(
                f"{type(self).__name__}.sample_blocks must return (input_nodes, output_nodes, "
                f"blocks), with the blocks in a list, but returned {found!r:.80}."
            )
        return self.assign_lazy_features(found)

    def assign_lazy_features(self, result: Sample) -> Sample:
        """Gather the fields to prefetch in `(input_nodes, output_nodes, blocks)`, and return it."""
        inputs, outputs, blocks = result
        prefetch(blocks[0], "u", self.prefetch_node_feats)
        prefetch(blocks[-1], "v", self.prefetch_labels)
        for block in blocks:
            prefetch(block, "e", self.prefetch_edge_feats)
        return inputs, outputs, blocks


def prefetch(g: Graph, place: str, fields: Fields) -> None:
    """Gather `fields` now, except those with a gradient, which cannot leave a worker."""
    if not fields:
        return
    whole = typed_state(g)
    if not isinstance(fields, Mapping):
        keys = whole.relations if place == "e" else whole.places(place).values()
        given: dict[Any, Any] = dict.fromkeys(keys, fields)
    elif place == "e":
        given = whole.by_etype(fields, "prefetch", shared=True)
    else:
        given = whole.by_ntype(fields, "prefetch", place)
    wanted: dict[str, list[Frame]] = {}
    for key, names in given.items():
        for field in [names] if isinstance(names, str) else names:
            wanted.setdefault(field, []).append(whole.frame(key))
    for field, frames in wanted.items():
        for frame in [frame for frame in frames if field in frame] or frames:
            column = frame.columns.get(field)
            if frame[field].requires_grad:
                frame.columns[field] = column


class LayerSampler(BlockSampler):
    """Works back from the seeds, one block for each of `sizes`. Subclasses write `block`."""

    sizes: list[Any]

    def block(self, old: Typed, seeds: Nodes, size: Any, excluded: Excluded) -> tuple[Any, Nodes]:
        """The state of one layer's block into `seeds`, without `excluded`; and its sources."""
        raise NotImplementedError

    def sample_blocks(self, g: Graph, seed_nodes: IdsByType, exclude_eids: Hidden = None) -> Sample:
        """`(input_nodes, output_nodes, blocks)`, with the first layer's block first."""
        old = checked_graph(g)._not_a_block(type(self).__name__)
        seeds = old.node_ids(seed_nodes, "seed_nodes")
        excluded = None if exclude_eids is None else old.edge_ids(exclude_eids, "exclude_eids")
        blocks: list[Graph] = []
        with seeded():
            for size in reversed(self.sizes):
                state, seeds = self.block(old, seeds, size, excluded)
                blocks.insert(0, graph_of(state))
        inputs = blocks[0].srcdata[NID]
        if isinstance(seed_nodes, Mapping):
            outputs: Any = {ntype: blocks[-1].dstnodes[ntype].data[NID] for ntype in seed_nodes}
        else:
            outputs = blocks[-1].dstdata[NID]
        found = inputs, outputs, blocks
        if (device := self.output_device) is None:
            return found
        return tuple(apply_each(part, lambda x: x.to(device)) for part in found)


def per_layer(values: Any, name: str) -> list[tuple[Any, str]]:
    """Each of `values` with its name, after checking that they are a list of some."""
    if isinstance(values, str) or not np.iterable(values) or not (found := list(values)):
        raise DGLError(f"{name} must be a list with a number for each layer, but is {values!r}.")
    return [(value, f"{name}[{i}]") for i, value in enumerate(found)]


class NeighborSampler(LayerSampler):
    """GraphSAGE's sampler: layer `i` sees `fanouts[i]` in-edges of each node, or all for -1.

    Args:
        fanouts: A number for each layer, first layer first. With several relations it counts for
            each, or is a dict with a number for each.
        edge_dir: `"out"` lets nodes hear from their successors instead.
        prob: The edge field of weights to draw by. Relations without it are drawn uniformly.
        mask: In place of `prob`, an edge field of booleans: only true edges are drawn.
        replace: Whether an edge may be drawn more than once.
        prefetch_node_feats: Fields of the first block's sources to gather at once, and so in a
            loader's workers. Others are gathered when first read.
        prefetch_labels: The same for the last block's destinations.
        prefetch_edge_feats: The same for the edges of all blocks.
        output_device: Where the blocks go; by default, the graph's device.
        fused: A hint to DGL, which changes nothing.

    >>> import minidgl
    >>> g = minidgl.graph(([1, 2, 3], [0, 1, 2]))
    >>> NeighborSampler([5, 5]).sample_blocks(g, [0])[0]
    tensor([0, 1, 2])
    """

    def __init__(
        self,
        fanouts: Fanouts,
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Fields = None,
        prefetch_labels: Fields = None,
        prefetch_edge_feats: Fields = None,
        output_device: Device | None = None,
        fused: bool = True,
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if prob is not None and mask is not None:
            raise DGLError("Give prob or mask, not both; multiply them to combine them.")
        seed_end(edge_dir)
        self.fanouts = [checked_fanout(*named) for named in per_layer(fanouts, "fanouts")]
        self.edge_dir, self.prob, self.replace = edge_dir, mask if prob is None else prob, replace

    @property
    def sizes(self) -> list[Any]:  # type: ignore[override]
        return self.fanouts

    def block(self, old: Typed, seeds: Nodes, size: Any, excluded: Excluded) -> tuple[Any, Nodes]:
        end = seed_end(self.edge_dir)
        if end == "u" and (odd := [etype for etype in old.relations if etype[0] != etype[2]]):
            raise DGLError(f"edge_dir='out' would turn {odd[0]} round. Sample g.reverse() instead.")
        picked = pick_all(old, end, seeds, size, self.replace, self.prob, excluded)
        return block_of(old, seeds, picked)


MultiLayerNeighborSampler = NeighborSampler


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Every in-edge, for `num_layers` layers. Keywords are those of `NeighborSampler`.

    >>> blocks = MultiLayerFullNeighborSampler(2).sample(Graph(([1, 2, 3], [0, 0, 1])), [0])[2]
    >>> [block.num_edges() for block in blocks]
    [3, 2]
    """

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * checked_count(num_layers, "num_layers", 1), **kwargs)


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
