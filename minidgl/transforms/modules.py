"""Transforms as objects, to compose and to hand to a data set."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.hetero.graph import graph_of
from minidgl.methods.edits import only, with_loops, without_loops
from minidgl.ops import copy_e_sum, gsddmm
from minidgl.runtime.imports import export_definitions
from minidgl.structure import numpy_view
from minidgl.structure.concat import Names, listed
from minidgl.structure.frame_edits import extended
from minidgl.structure.typed_state import Etype, Wiring, typed
from minidgl.transforms.derived import metapath_reachable_graph
from minidgl.transforms.functional import to_simple
from minidgl.typing import EType


class BaseTransform:
    """A callable from a graph to a graph."""

    def __call__(self, g: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, g).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(eq=False, repr=False)
class Compose(BaseTransform):
    """Apply `transforms` one after another.

    >>> Compose([AddReverse(), AddSelfLoop()])(Graph(([0], [1]))).edges()
    (tensor([0, 1, 0, 1]), tensor([1, 0, 0, 1]))
    """

    transforms: Sequence[Callable[[Graph], Graph]]

    def __call__(self, g: Graph) -> Graph:
        for transform in self.transforms:
            g = transform(g)
        return g

    def __repr__(self) -> str:
        lines = ",\n".join(f"  {transform}" for transform in self.transforms)
        return f"{type(self).__name__}([\n{lines}\n])"


@dataclass(eq=False, repr=False)
class AddSelfLoop(BaseTransform):
    """`add_self_loop`, after removing the old loops unless `allow_duplicate`.

    Relations between two types stay as they are. With `new_etypes`, each type also gets the
    relation `(ntype, "self", ntype)`.
    """

    allow_duplicate: bool = False
    new_etypes: bool = False
    edge_feat_names: Sequence[str] | None = None
    fill_data: float | str = 1.0

    def __call__(self, g: Graph) -> Graph:
        g = checked_graph(g) if self.allow_duplicate else RemoveSelfLoop()(g)
        change = partial(with_loops, names=self.edge_feat_names, fill_data=self.fill_data)
        g = g._changed(change, _within_a_type(g))
        if not self.new_etypes:
            return g
        loops: Wiring = {}
        for ntype, frame in g._not_a_block("AddSelfLoop").nodes.items():
            ids, n = np.arange(frame.rows), frame.rows
            topology = numpy_view.topology_of(ids, ids, n, n, g)
            loops[ntype, "self", ntype] = topology, Frame("", n, g.device)
        return _with_relations(g, loops | typed_state(g).wiring())


class RemoveSelfLoop(BaseTransform):
    """`remove_self_loop`. Relations between two types stay as they are."""

    def __call__(self, g: Graph) -> Graph:
        return checked_graph(g)._changed(without_loops, _within_a_type(g))


@dataclass(eq=False, repr=False)
class AddReverse(BaseTransform):
    """Add the reverse of every edge, loops too. Its fields are 0, or copies if `copy_edata`.

    A relation between two types, or any if `sym_new_etype`, gets them in a new relation instead,
    `(dst, "rev_" + name, src)`, in which they keep their ids. It has fields only if `copy_edata`.
    Leaving out a mask gives a warning, since held-out edges could come back as their reverses.
    """

    copy_edata: bool = False
    sym_new_etype: bool = False

    def __call__(self, g: Graph) -> Graph:
        edges = checked_graph(g)._not_a_block("AddReverse").wiring()
        fields = [item for _, x in edges.values() if not self.copy_edata for item in x.items()]
        if masks := sorted({k for k, x in fields if x.dtype is torch.bool or "mask" in str(k)}):
            warnings.warn(
                f"AddReverse does not copy the masks {masks} to the reverse edges, so held-out "
                "edges can reach a model through their reverses. Pass copy_edata=True.",
                stacklevel=2,
            )
        for (src, name, dst), (topology, frame) in list(edges.items()):
            if src != dst or self.sym_new_etype:
                copied = frame.copy() if self.copy_edata else frame.empty(frame.rows)
                _add(edges, (dst, f"rev_{name}", src), topology.reverse(), copied)
                continue
            both = g[src, name, dst].add_reverse_edges(exclude_self=False).topology
            rows = {k: x if self.copy_edata else torch.zeros_like(x) for k, x in frame.items()}
            edges[src, name, dst] = both, extended(frame, frame.rows, rows)
        return _with_relations(g, edges)


@dataclass(eq=False, repr=False)
class AddMetaPaths(BaseTransform):
    """Add each of `metapaths`, a dict from a name to a list of relations, as a relation.

    Its edges are those of `metapath_reachable_graph`. Without `keep_orig_edges`, only these remain.
    """

    metapaths: Mapping[str, Sequence[EType]]
    keep_orig_edges: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.metapaths, Mapping) or not self.metapaths:
            raise DGLError(f"metapaths must be a dict of lists of relations, not {self.metapaths}.")

    def __call__(self, g: Graph) -> Graph:
        edges = typed_state(g).wiring() if self.keep_orig_edges else {}
        for name, metapath in self.metapaths.items():
            found = metapath_reachable_graph(g, metapath).state
            _add(edges, (found.types[0], name, found.types[2]), found.topology, found.edges)
        return _with_relations(g, edges)


@dataclass(eq=False, repr=False)
class ToSimple(BaseTransform):
    """`to_simple`, keeping the edges' fields."""

    return_counts: str | None = "count"
    aggregator: str = "arbitrary"

    def __call__(self, g: Graph) -> Graph:
        return to_simple(g, self.return_counts, copy_edata=True, aggregator=self.aggregator)


@dataclass(eq=False, repr=False)
class GCNNorm(BaseTransform):
    """Set `edata[eweight_name]` of the graph itself to `w / sqrt(d[u] * d[v])`.

    `w` is that field, or 1 if there is none, and `d` its sum over each node's in-edges. Where
    `d` is 0, so is the result. Relations between two types stay as they are.
    """

    eweight_name: str = "w"

    def __call__(self, g: Graph) -> Graph:
        for part in [g[etype] for etype in _within_a_type(g)]:
            part._require_ordinary("GCNNorm")
            w = part.edata.get(self.eweight_name)
            degrees = part.in_degrees() if w is None else copy_e_sum(part, w)
            none = degrees == 0
            norm = degrees.masked_fill(none, 1).rsqrt().masked_fill(none, 0)
            both = gsddmm(part, "mul", norm, norm)
            part.edata[self.eweight_name] = both if w is None else both * w
        return g


@dataclass(eq=False, repr=False)
class RowFeatNormalizer(BaseTransform):
    """Divide each row of the named fields by its sum, where that is over 1, in the graph itself.

    With `subtract_min`, the field's least value is subtracted first.
    """

    subtract_min: bool = False
    node_feat_names: Sequence[str] | None = None
    edge_feat_names: Sequence[str] | None = None

    def row_normalize(self, feat: Tensor) -> Tensor:
        """The new value of one field."""
        if self.subtract_min and feat.numel():
            feat = feat - feat.min()
        return feat / feat.sum(-1, keepdim=True).clamp_min(1)

    def __call__(self, g: Graph) -> Graph:
        if self.subtract_min:
            checked_graph(g)._require_whole()
        return _replace(g, self.node_feat_names, self.edge_feat_names, self.row_normalize)


@dataclass(eq=False, repr=False)
class _Random(BaseTransform):
    p: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise DGLError(f"p is a probability, from 0 to 1, but is {self.p!r}.")

    def _drawn(self, count: int) -> Tensor:
        return torch.rand(count, device="cpu") < self.p  # the draws that DGL makes from this seed


@dataclass(eq=False, repr=False)
class FeatMask(_Random):
    """Zero each column of the named fields with probability `p`, in the graph itself."""

    node_feat_names: Sequence[str] | None = None
    edge_feat_names: Sequence[str] | None = None

    def __call__(self, g: Graph) -> Graph:
        def mask(x: Tensor) -> Tensor:
            if x.dim() < 2:
                raise DGLError(f"FeatMask needs fields with columns, not {tuple(x.shape)}.")
            return torch.where(self._drawn(x.shape[-1]).to(x.device), x.new_zeros(()), x)

        checked_graph(g)._require_whole()  # ranks would draw different columns
        return _replace(g, self.node_feat_names, self.edge_feat_names, mask) if self.p else g


class DropEdge(_Random):
    """A new graph that lacks each edge with probability `p`."""

    def __call__(self, g: Graph) -> Graph:
        if not self.p:
            return checked_graph(g).clone()
        return checked_graph(g)._changed(lambda s: only(s, ~self._drawn(s.edges.rows).numpy()))


class DropNode(_Random):
    """A new graph that lacks each node, and its edges, with probability `p`."""

    def __call__(self, g: Graph) -> Graph:
        g = checked_graph(g).clone()
        for ntype in g.ntypes if self.p else ():
            g.remove_nodes(self._drawn(g.num_nodes(ntype)).nonzero()[:, 0], ntype)
        return g


def _within_a_type(g: Graph) -> list[Etype]:
    return [etype for etype in checked_graph(g).canonical_etypes if etype[0] == etype[2]]


def _add(edges: Wiring, etype: Etype, topology: Topology, frame: Frame) -> None:
    if etype in edges:
        raise DGLError(f"The graph has the relation {etype} already, which this would replace.")
    edges[etype] = topology, frame


def _with_relations(g: Graph, edges: Wiring) -> Graph:
    old = typed_state(g)
    return graph_of(old.remade(old.frames(), dict(sorted(edges.items()))))


def _replace(g: Graph, nodes: Names, edges: Names, new: Callable[[Tensor], Tensor]) -> Graph:
    """Store new tensors in `g`. Other graphs may share the old ones, which stay as they are."""
    whole = typed(state := checked_graph(g).state.copy())
    for names, places in (nodes, whole.places().values()), (edges, whole.relations):
        frames = [whole.frame(place) for place in places]
        for name in listed(names):
            for frame in [frame for frame in frames if name in frame] or frames:  # none: it raises
                frame[name] = new(frame[name])
    g.state = state
    return g


export_definitions(globals())
