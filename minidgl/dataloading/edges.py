"""Mini-batches of edges, for edge classification and link prediction."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.dataloading.samplers import BlockSampler, Fields, Sampler, prefetch
from minidgl.graph import Graph, checked_graph
from minidgl.hetero.graph import graph_of
from minidgl.structure import Array, edge_lookup, numpy_view
from minidgl.structure.extract import Edges, compacted, edges_at, take
from minidgl.structure.ids import as_ids
from minidgl.structure.typed_state import Etype, Typed
from minidgl.typing import IdsByType
from minidgl.utils import apply_each


class EdgePredictionSampler(Sampler):
    """Lets `sampler` start from the ends of a batch of edges.

    A batch is `(input_nodes, pair_graph, blocks)`, or with a `negative_sampler`, `(input_nodes,
    pair_graph, negative_graph, blocks)`. The two graphs hold the pairs to score, on the nodes
    that the last block computes. With several relations, all ids of edges are dicts by relation,
    as are the negative pairs.

    Args:
        sampler: What makes the blocks, such as `NeighborSampler([10, 10])`.
        exclude: The edges to keep out of the blocks, so that a model cannot see its answers:
            `"self"` for the batch's own, `"reverse_id"` or `"reverse_types"` for those and their
            reverses; or ids, or a function from the batch's ids to them.
        reverse_eids: For `"reverse_id"`, each edge's reverse: `g.edge_ids(v, u)`.
        reverse_etypes: For `"reverse_types"`, a dict from each relation to its reverse.
        negative_sampler: A function of `(g, eids)` that gives the sources and destinations of false
            edges, such as `negative_sampler.Uniform(5)`.
        prefetch_labels: Edge fields of the pair graph to gather at once, and so in the workers.

    >>> import minidgl
    >>> from minidgl.dataloading import NeighborSampler
    >>> g = minidgl.graph(([0, 2], [1, 1]))
    >>> _, pairs, [block] = EdgePredictionSampler(NeighborSampler([5]), "self").sample(g, [0])
    >>> pairs.edata[minidgl.EID], block.edata[minidgl.EID]
    (tensor([0]), tensor([1]))
    """

    seed_place = "e"

    def __init__(
        self,
        sampler: BlockSampler,
        exclude: str | IdsByType | Callable[[Any], IdsByType] | None = None,
        reverse_eids: IdsByType | None = None,
        reverse_etypes: Mapping[Any, Any] | None = None,
        negative_sampler: Callable[[Graph, Any], Any] | None = None,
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
        if not (callable(exclude) or isinstance(exclude, Tensor | Mapping)):
            check_option("exclude", exclude, (None, "self", "reverse_id", "reverse_types"))
        for mode, name, given, meaning in (
            ("reverse_id", "reverse_eids", reverse_eids, "each edge's reverse, by id"),
            ("reverse_types", "reverse_etypes", reverse_etypes, "a dict like {'buys': 'rev_buys'}"),
        ):
            if isinstance(exclude, str) and exclude == mode and given is None:
                raise DGLError(f"exclude={mode!r} needs {name}: {meaning}.")
            if exclude is None and given is not None:
                warnings.warn(f"{name} hides no edge without exclude={mode!r}.", stacklevel=2)
        self.sampler, self.exclude, self.negative_sampler = sampler, exclude, negative_sampler
        if isinstance(reverse_eids, Mapping):
            reverse_eids = apply_each(reverse_eids, as_ids, "reverse_eids")
        elif reverse_eids is not None:
            reverse_eids = as_ids(reverse_eids, "reverse_eids")
        self.reverse_eids, self.reverse_etypes = reverse_eids, dict(reverse_etypes or {})
        self.prefetch_labels = prefetch_labels

    def sample(self, g: Graph, seed_edges: IdsByType) -> tuple[Any, ...]:
        """The batch for the edges `seed_edges`."""
        old = checked_graph(g)._not_a_block("Edge prediction")
        eids = old.edge_ids(seed_edges, "seed_edges")
        own: Any = {e: g._tensor(eids[e].copy()) for e in old.by_etype(seed_edges, "seed_edges")}
        own = own if isinstance(seed_edges, Mapping) else own.popitem()[1]
        sets = [{etype: edges_at(old.relations[etype].topology, x) for etype, x in eids.items()}]
        if self.negative_sampler is not None:
            sets.append(_negatives(g, old, self.negative_sampler(g, own)))
        nodes, sets = compacted(old, sets)
        graphs = [graph_of(take(old, nodes, edges)) for edges in sets]
        prefetch(graphs[0], "e", self.prefetch_labels)
        seeds: Any = {ntype: g._tensor(ids.copy()) for ntype, ids in nodes.items()}
        seeds = seeds if len(seeds) > 1 else seeds.popitem()[1]
        inputs, _, blocks = self.sampler.sample(g, seeds, self._excluded(g, old, eids, own))
        return inputs, *graphs, blocks

    def _excluded(self, g: Graph, old: Typed, eids: dict[Etype, Array], own: Any) -> Any:
        if not isinstance(self.exclude, str):
            return self.exclude(own) if callable(self.exclude) else self.exclude
        hidden = {etype: [ids] for etype, ids in eids.items()}
        if self.exclude == "reverse_id":
            reverses = old.by_etype(self.reverse_eids, "reverse_eids")
            for etype in [etype for etype in eids if len(eids[etype])]:
                hidden[etype].append(_by_id(old, etype, eids[etype], reverses.get(etype, ())))
        elif self.exclude == "reverse_types":
            named = [(old.etype(a), old.etype(b)) for a, b in self.reverse_etypes.items()]
            _warn_of_unpaired(old, [e for e in eids if len(eids[e])], named)
            for etype, other in {*named, *[pair[::-1] for pair in named]}:
                hidden[other].append(_by_type(old, etype, eids[etype], other))
        found = {etype: g._tensor(np.concatenate(lists)) for etype, lists in hidden.items()}
        return found if len(found) > 1 else found.popitem()[1]


def _warn_of_unpaired(old: Typed, predicted: list[Etype], pairs: list[tuple[Etype, Etype]]) -> None:
    for etype in set(predicted).difference(*pairs):
        if others := [e[1] for e in old.relations if (e[2], e[0]) == (etype[0], etype[2])]:
            warnings.warn(
                f"reverse_etypes leaves out {etype[1]!r}, whose edges are predicted, so the model "
                f"can see their reverses if one of {others} holds them. Add it to reverse_etypes.",
                stacklevel=4,
            )


def _negatives(g: Graph, old: Typed, result: Any) -> dict[Etype, Edges]:
    name = "The negative sampler's result"
    found = dict.fromkeys(old.relations, Edges(numpy_view.NONE, numpy_view.NONE, False))
    for etype, (u, v) in old.by_etype(result, name).items():
        found[etype] = Edges(*g[etype]._pairs(u, v, (name, name)), False)
    return found


def _by_id(old: Typed, etype: Etype, eids: Array, reverse: Any) -> Array:
    """The reverses of `eids`, as `reverse_eids` has them."""
    count = old.frame(etype).rows
    if len(reverse) != count:
        raise DGLError(
            f"reverse_eids has {len(reverse)} ids, but needs one for each of the {count} edges"
            f"{f' of {etype}' * (len(old.relations) > 1)}."
        )
    given = reverse[numpy_view.tensor(eids, reverse.device)]
    back = numpy_view.checked(given, "reverse_eids", count, "edges")
    if not _reverses(old, etype, eids, etype, back):
        warnings.warn(  # and no error, because DGL runs such programs
            "reverse_eids pairs edges that are not each other's reverse, so the model can see "
            "the edges it predicts. With u, v = g.edges(), use reverse_eids=g.edge_ids(v, u).",
            stacklevel=2,
        )
    return back


def _by_type(old: Typed, etype: Etype, eids: Array, other: Etype) -> Array:
    """The reverses of `eids` in `other`: the same ids, as a rule, or else found by their ends."""
    if (etype[0], etype[2]) != (other[2], other[0]):
        raise DGLError(f"reverse_etypes pairs {etype} with {other}, which is not its reverse.")
    if eids.max(initial=-1) < old.frame(other).rows and _reverses(old, etype, eids, other, eids):
        return eids
    src, dst, *_ = edges_at(old.relations[etype].topology, eids)
    return edge_lookup.between(old.relations[other].topology, dst, src)[1]


def _reverses(old: Typed, etype: Etype, eids: Array, other: Etype, back: Array) -> bool:
    a, b = (edges_at(old.relations[e].topology, ids) for e, ids in ((etype, eids), (other, back)))
    return np.array_equal(a.src, b.dst) and np.array_equal(a.dst, b.src)


as_edge_prediction_sampler = EdgePredictionSampler
