"""Samplers: what turns a batch of seeds into blocks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from minidgl.base import NID, DGLError
from minidgl.graph import Graph
from minidgl.sampling.blocks import block_of
from minidgl.sampling.neighbors import seed_end
from minidgl.sampling.picks import checked_fanout, checked_seeds, edge_weights, pick
from minidgl.structure.frame import Frame
from minidgl.structure.ids import Ids, checked_count

Sample = tuple[Tensor, Tensor, list[Graph]]
Fields = Sequence[str] | None


class Sampler:
    """Anything that a `DataLoader` can call. Subclasses write `sample`."""

    seed_place: str | None = None  # "v" if `indices` are nodes and "e" if edges, for checking them

    def sample(self, g: Graph, indices: Tensor) -> Any:
        """The mini-batch for `indices`: graphs and tensors, in any tuples, lists and dicts."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(g, indices).")


class BlockSampler(Sampler):
    """A sampler of one block for each layer. Subclasses write `sample_blocks`.

    Fields are gathered when first read. The `prefetch` arguments name those to gather at once,
    and so in the worker: for the first block's sources, the last one's destinations, and all edges.
    """

    seed_place = "v"
    # For subclasses that do not call __init__.
    prefetch_node_feats: Fields = None
    prefetch_labels: Fields = None
    prefetch_edge_feats: Fields = None
    output_device: Any = None

    def __init__(
        self,
        prefetch_node_feats: Fields = None,
        prefetch_labels: Fields = None,
        prefetch_edge_feats: Fields = None,
        output_device: Any = None,
    ) -> None:
        self.prefetch_node_feats, self.prefetch_labels = prefetch_node_feats, prefetch_labels
        self.prefetch_edge_feats, self.output_device = prefetch_edge_feats, output_device

    def sample_blocks(self, g: Graph, seed_nodes: Ids, exclude_eids: Ids = None) -> Sample:
        """`(input_nodes, output_nodes, blocks)`, with the first layer's block first."""
        raise NotImplementedError(
            f"{type(self).__name__} must define sample_blocks(g, seed_nodes, exclude_eids=None)."
        )

    def sample(self, g: Graph, seed_nodes: Ids, exclude_eids: Ids = None) -> Sample:
        """`sample_blocks`, and then the prefetching."""
        found = self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids)
        if not (isinstance(found, Sequence) and len(found) == 3 and isinstance(found[2], Sequence)):
            raise DGLError(
                f"{type(self).__name__}.sample_blocks must return (input_nodes, output_nodes, "
                f"blocks), with the blocks in a list, but returned {found!r:.80}."
            )
        inputs, outputs, blocks = found
        prefetch(blocks[0].state.src, self.prefetch_node_feats)
        prefetch(blocks[-1].state.dst, self.prefetch_labels)
        for block in blocks:
            prefetch(block.state.edges, self.prefetch_edge_feats)
        return inputs, outputs, blocks


def prefetch(frame: Frame, fields: Fields) -> None:
    """Gather `fields` now, except those with a gradient, which cannot leave a worker."""
    if isinstance(fields, Mapping) and len(fields) == 1:  # DGL's form, by node or edge type
        [fields] = fields.values()
    for field in [fields] if isinstance(fields, str) else fields or ():
        column = frame.columns.get(field)
        if frame[field].requires_grad:
            frame.columns[field] = column


class LayerSampler(BlockSampler):
    """Works back from the seeds, one block for each of `sizes`. Subclasses write `block`."""

    sizes: list[int]

    def block(self, g: Graph, seeds: np.ndarray, size: int, excluded: np.ndarray | None) -> Graph:
        """One layer's block into `seeds`, without the edges `excluded`."""
        raise NotImplementedError

    def sample_blocks(self, g: Graph, seed_nodes: Ids, exclude_eids: Ids = None) -> Sample:
        """`(input_nodes, output_nodes, blocks)`, with the first layer's block first."""
        seeds = checked_seeds(g, seed_nodes, "seed_nodes")
        g._require_ordinary(type(self).__name__)
        if exclude_eids is not None:
            exclude_eids = checked_seeds(g, exclude_eids, "exclude_eids", "e")
        blocks: list[Graph] = []
        for size in reversed(self.sizes):
            if blocks:
                seeds = blocks[0].srcdata[NID].to("cpu", copy=True).long().numpy()
            blocks.insert(0, self.block(g, seeds, size, exclude_eids))
        inputs, outputs = blocks[0].srcdata[NID], blocks[-1].dstdata[NID]
        if (device := self.output_device) is None:
            return inputs, outputs, blocks
        return inputs.to(device), outputs.to(device), [block.to(device) for block in blocks]


def per_layer(values: Any, name: str) -> list[tuple[Any, str]]:
    """Each of `values` with its name, after checking that they are a list of some."""
    try:
        found = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    except TypeError:  # a tensor of one number
        found = []
    if not found:
        raise DGLError(f"{name} must be a list with a number for each layer, but is {values!r}.")
    return [(value, f"{name}[{i}]") for i, value in enumerate(found)]


class NeighborSampler(LayerSampler):
    """GraphSAGE's sampler: layer `i` sees `fanouts[i]` in-edges of each node, or all for -1.

    `prob` names an edge field of weights and `mask` one of booleans; see `sample_neighbors`.
    With `edge_dir="out"`, nodes hear from their successors. `fused` is a hint to DGL.

    >>> import minidgl
    >>> g = minidgl.graph(([1, 2, 3], [0, 1, 2]))
    >>> NeighborSampler([5, 5]).sample_blocks(g, [0])[0]
    tensor([0, 1, 2])
    """

    def __init__(
        self,
        fanouts: Sequence[int],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Fields = None,
        prefetch_labels: Fields = None,
        prefetch_edge_feats: Fields = None,
        output_device: Any = None,
        fused: bool = True,
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if prob is not None and mask is not None:
            raise DGLError("Give prob or mask, not both; multiply them to combine them.")
        seed_end(edge_dir)
        self.fanouts = [checked_fanout(*named) for named in per_layer(fanouts, "fanouts")]
        self.edge_dir, self.prob, self.replace = edge_dir, mask if prob is None else prob, replace

    @property
    def sizes(self) -> list[int]:  # type: ignore[override]
        return self.fanouts

    def block(self, g: Graph, seeds: np.ndarray, size: int, excluded: np.ndarray | None) -> Graph:
        end, weights = seed_end(self.edge_dir), edge_weights(g, self.prob)
        picked = pick(
            g.topology, end, seeds, checked_fanout(size, "fanouts"), self.replace, weights
        )
        return block_of(g, seeds, picked.without(excluded))


MultiLayerNeighborSampler = NeighborSampler


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Every in-edge, for `num_layers` layers. Keywords are those of `NeighborSampler`."""

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * at_least_one(num_layers, "num_layers"), **kwargs)


def at_least_one(count: Any, name: str) -> int:
    """`count` as a positive int."""
    try:
        if found := checked_count(count, name):
            return found
    except DGLError:
        pass
    raise DGLError(f"{name} must be a whole number, 1 or more, but is {count!r}.")
