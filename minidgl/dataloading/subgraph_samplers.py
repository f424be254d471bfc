"""Samplers that give one subgraph for all layers, where others give a block for each."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import EID, DGLError, check_option
from minidgl.core.topology import Topology
from minidgl.dataloading.samplers import Fanouts, Fields, Hidden, NeighborSampler, Sampler, prefetch
from minidgl.files.paths import as_path
from minidgl.files.saved import Saved, cached, may_hold_cache
from minidgl.graph import Graph, ordinary, typed_state
from minidgl.random import generator
from minidgl.sampling import node2vec_random_walk
from minidgl.structure import Array, numpy_view, renumber
from minidgl.structure.ids import checked_count
from minidgl.transforms.partition import metis_partition_assignment
from minidgl.typing import AnyPath, Device, Ids, IdsByType


def _ready(part: Graph, on_nodes: Fields, on_edges: Fields, device: Any) -> Graph:
    prefetch(part, "u", on_nodes)
    prefetch(part, "e", on_edges)
    return part.to(device)


class ShaDowKHopSampler(Sampler):
    """The subgraph induced by the nodes that `NeighborSampler` reaches (Zeng et al., 2021).

    >>> import minidgl
    >>> g = minidgl.graph(([1, 2, 3, 0], [0, 1, 2, 2]))
    >>> inputs, outputs, part = ShaDowKHopSampler([5, 5]).sample(g, [0])
    >>> inputs, part.num_edges()
    (tensor([0, 1, 2]), 3)
    """

    seed_place = "v"

    def __init__(
        self,
        fanouts: Fanouts,
        replace: bool = False,
        prob: str | None = None,
        prefetch_node_feats: Fields = None,
        prefetch_edge_feats: Fields = None,
        output_device: Device | None = None,
    ) -> None:
        self.fanouts, self.replace, self.prob = NeighborSampler(fanouts).fanouts, replace, prob
        self.prefetch_node_feats = prefetch_node_feats
        self.prefetch_edge_feats, self.output_device = prefetch_edge_feats, output_device

    def sample(
        self, g: Graph, seed_nodes: IdsByType, exclude_eids: Hidden = None
    ) -> tuple[Any, Any, Graph]:
        """`(input_nodes, output_nodes, subgraph)`. The seeds are the subgraph's first nodes."""
        sampler = NeighborSampler(self.fanouts, prob=self.prob, replace=self.replace)
        inputs, outputs, _ = sampler.sample_blocks(g, seed_nodes, exclude_eids)
        part = g.subgraph(inputs)
        if exclude_eids is not None:
            for etype, eids in typed_state(g).edge_ids(exclude_eids, "exclude_eids").items():
                found = np.isin(numpy_view.array(part.edges[etype].data[EID]), eids)
                part.remove_edges(np.flatnonzero(found), etype)
        part = _ready(part, self.prefetch_node_feats, self.prefetch_edge_feats, self.output_device)
        return inputs, outputs, part


class SAINTSampler(Sampler):
    """GraphSAINT's subgraphs (Zeng et al., 2020), induced by the nodes that `budget` draws touch.

    `mode="node"` draws nodes by their out-degree, and `"edge"` draws edges u → v by
    1 / out-degree(u) + 1 / in-degree(v). For `"walk"`, `budget` is `(walks, length)`, from uniform
    roots. The chances are computed once for each graph, whatever `cache` says.
    """

    def __init__(
        self,
        mode: str,
        budget: Any,
        cache: bool = True,
        prefetch_ndata: Fields = None,
        prefetch_edata: Fields = None,
        output_device: Device | None = "cpu",
    ) -> None:
        check_option("mode", mode, ("node", "edge", "walk"))
        if mode != "walk":
            budget = checked_count(budget, "budget", 1)
        elif np.shape(budget) == (2,):
            budget = checked_count(budget[0], "budget[0]", 1), checked_count(budget[1], "budget[1]")
        else:
            raise DGLError(f"For mode='walk', budget must be (walks, length), but is {budget!r}.")
        self.mode, self.budget, self.cache, self.output_device = mode, budget, cache, output_device
        self.prefetch_ndata, self.prefetch_edata = prefetch_ndata, prefetch_edata

    def sample(self, g: Graph, indices: object) -> Graph:
        """A fresh subgraph. `indices` is not read: its length only sets a loader's steps."""
        topology = ordinary(g, "SAINTSampler").topology
        if not (g.num_edges() if self.mode == "edge" else g.num_nodes()):
            raise DGLError(f"The graph has nothing for mode={self.mode!r} to draw.")
        if self.mode == "walk":
            roots = generator().integers(g.num_nodes(), size=self.budget[0])
            nodes = numpy_view.array(node2vec_random_walk(g, roots, 1, 1, self.budget[1])).ravel()
        else:
            totals = topology.cached("u", _running_chances, self.mode)
            draws = np.sort(generator().random(self.budget)) * totals[-1]  # sorted, for the cache
            nodes = totals[:-1].searchsorted(draws, "right")
            if self.mode == "edge":
                nodes = np.concatenate([ends[nodes] for ends in numpy_view.ends(topology)])
        part = g.subgraph(renumber.distinct(nodes[nodes >= 0]))  # without the walks' padding
        return _ready(part, self.prefetch_ndata, self.prefetch_edata, self.output_device)


def _running_chances(topology: Topology, _: str, mode: str) -> Array:
    out, into = (numpy_view.array(topology.degrees(end)).clip(1) for end in "uv")
    src, dst = numpy_view.ends(topology)
    return (out if mode == "node" else 1 / out[src] + 1 / into[dst]).cumsum(dtype=float)


class ClusterGCNSampler(Sampler):
    """The subgraph of a few of `k` METIS parts (Chiang et al., 2019). Load `torch.arange(k)`.

    The arguments after `cache_path` go to `metis_partition_assignment`. The parts are kept in the
    file `cache_path`, unless that is None, and reused for the same graph and arguments. A file
    that this class did not write is neither used nor replaced.
    """

    def __init__(
        self,
        g: Graph,
        k: int,
        cache_path: AnyPath | None = "cluster_gcn.pkl",
        balance_ntypes: Tensor | Array | None = None,
        balance_edges: bool = False,
        mode: str = "k-way",
        prefetch_ndata: Fields = None,
        prefetch_edata: Fields = None,
        output_device: Device | None = None,
    ) -> None:
        ordinary(g, "ClusterGCNSampler")
        k = checked_count(k, "k", 1)
        parts = _parts(g, k, cache_path, balance_ntypes, balance_edges, mode)
        self.partition_node_ids = parts.argsort(stable=True)
        self.partition_offset = torch.bincount(parts + 1, minlength=k + 1).cumsum(0)
        self.prefetch_ndata, self.prefetch_edata = prefetch_ndata, prefetch_edata
        self.output_device = output_device

    def sample(self, g: Graph, partition_ids: Ids) -> Graph:
        """The subgraph that these parts' nodes induce."""
        offsets, nodes = self.partition_offset.numpy(), self.partition_node_ids.numpy()
        if ordinary(g, "ClusterGCNSampler").num_nodes() != len(nodes):
            raise DGLError(f"The parts are of {len(nodes)} nodes, but g has {g.num_nodes()}.")
        parts = numpy_view.checked(partition_ids, "partition_ids", len(offsets) - 1, "parts")
        part = g.subgraph(nodes[numpy_view.ranges(*renumber.spans(offsets, parts))])
        return _ready(part, self.prefetch_ndata, self.prefetch_edata, self.output_device)


def _parts(g: Graph, k: int, path: AnyPath | None, classes: Any, *options: Any) -> Tensor:
    """`metis_partition_assignment`, through the file at `path` unless that is someone else's."""

    def build() -> Saved:
        return [], {"parts": metis_partition_assignment(g, k, classes, *options).cpu()}

    if path is None or not may_hold_cache(file := as_path(path, "cache_path")):
        return build()[1]["parts"]
    given = [] if classes is None else [numpy_view.array(torch.as_tensor(classes))]
    sums = [hashlib.sha1(x.tobytes()).digest() for x in (*numpy_view.ends(g.topology), *given)]
    return cached(file, repr((g.num_nodes(), k, options, sums)), build)[1]["parts"]
