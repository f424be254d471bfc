"""Mini-batches of edges, for edge classification and link prediction."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.dataloading.samplers import BlockSampler, Fields, Sampler, prefetch
from minidgl.graph import Graph
from minidgl.sampling.blocks import rows_of
from minidgl.sampling.picks import checked_seeds, renumbered, to_tensor
from minidgl.structure.ids import Ids, as_ids, paired
from minidgl.structure.state import State
from minidgl.structure.topology import Topology


class EdgePredictionSampler(Sampler):
    """Lets `sampler` start from the ends of a batch of edges.

    A batch is `(input_nodes, pair_graph, blocks)`, or with a `negative_sampler`, `(input_nodes,
    pair_graph, negative_graph, blocks)`. The two graphs hold the pairs to score, on the nodes
    that the last block computes. `exclude` keeps edges out of the blocks, so that a model cannot
    see its answers: `"self"` the batch's own, `"reverse_id"` those and `reverse_eids` of them,
    or a function of the batch's ids. `prefetch_labels` names edge fields of the pair graph.
    """

    seed_place = "e"

    def __init__(
        self,
        sampler: BlockSampler,
        exclude: str | Callable[[Tensor], Ids] | None = None,
        reverse_eids: Ids = None,
        reverse_etypes: Any = None,
        negative_sampler: Callable[[Graph, Tensor], tuple[Ids, Ids]] | None = None,
        prefetch_labels: Fields = None,
    ) -> None:
        if not hasattr(sampler, "sample"):
            raise DGLError(f"sampler must be a sampler, such as NeighborSampler, not {sampler!r}.")
        if negative_sampler is not None and (
            isinstance(negative_sampler, type) or not callable(negative_sampler)
        ):
            raise DGLError(
                "negative_sampler must be a function of (g, eids), as negative_sampler.Uniform(5) "
                f"is, but is {negative_sampler!r}."
            )
        if reverse_etypes is not None:
            raise DGLError("reverse_etypes needs several relations; use exclude='reverse_id'.")
        if not callable(exclude):
            check_option("exclude", exclude, (None, "self", "reverse_id"))
        if exclude == "reverse_id" and reverse_eids is None:
            raise DGLError("exclude='reverse_id' needs reverse_eids: each edge's reverse, by id.")
        if exclude is None and reverse_eids is not None:
            warnings.warn("reverse_eids hides no edge without exclude='reverse_id'.", stacklevel=2)
        self.sampler, self.exclude, self.negative_sampler = sampler, exclude, negative_sampler
        self.reverse_eids = None if reverse_eids is None else as_ids(reverse_eids, "reverse_eids")
        self.prefetch_labels = prefetch_labels

    def sample(self, g: Graph, seed_edges: Ids) -> tuple[Any, ...]:
        """The batch for the edges `seed_edges`."""
        eids = to_tensor(checked_seeds(g, seed_edges, "seed_edges", "e"), g)
        g._require_ordinary("Edge prediction")
        ends = [g.topology.src[eids], g.topology.dst[eids]]
        if self.negative_sampler is not None:
            u, v = (
                torch.from_numpy(checked_seeds(g, ids, "The negative sampler's result"))
                for ids in self.negative_sampler(g, eids)
            )
            ends += paired(u, v)
        every = np.concatenate([ids.cpu().numpy() for ids in ends])
        nodes, places = renumbered(every, every[:0], g.num_nodes())
        seeds = to_tensor(nodes, g)
        local = to_tensor(places, g, torch.int32).split([len(ids) for ids in ends])
        graphs = []
        for src, dst in zip(local[::2], local[1::2]):
            state = State.bare(Topology(src, dst, len(nodes), len(nodes)), g.idtype)
            state.src = state.dst = rows_of(g.state.src, seeds)
            state.types = g.state.types
            graphs.append(Graph(state))
        graphs[0].state.edges = rows_of(g.state.edges, eids)
        prefetch(graphs[0].state.edges, self.prefetch_labels)
        inputs, _, blocks = self.sampler.sample(g, seeds.clone(), self._excluded(g, eids))
        return inputs, *graphs, blocks

    def _excluded(self, g: Graph, eids: Tensor) -> Ids:
        if callable(self.exclude):
            return self.exclude(eids)
        if self.exclude != "reverse_id" or (reverse := self.reverse_eids) is None:
            return None if self.exclude is None else eids
        if len(reverse) != g.num_edges():
            raise DGLError(
                f"reverse_eids has {len(reverse)} ids, but needs one for each of the "
                f"{g.num_edges()} edges."
            )
        back = to_tensor(checked_seeds(g, reverse[eids.to(reverse.device)], "reverse_eids", "e"), g)
        src, dst = g.topology.src, g.topology.dst
        if not (torch.equal(src[back], dst[eids]) and torch.equal(dst[back], src[eids])):
            warnings.warn(  # and no error, because DGL runs such programs
                "reverse_eids pairs edges that are not each other's reverse, so the model can see "
                "the edges it predicts. With u, v = g.edges(), use reverse_eids=g.edge_ids(v, u).",
                stacklevel=2,
            )
        return torch.cat([eids, back])


as_edge_prediction_sampler = EdgePredictionSampler
