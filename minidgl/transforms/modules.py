"""Transforms as objects, to compose and to hand to a data set."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from minidgl import ops
from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph
from minidgl.structure.frame import Frame


class BaseTransform:
    """A callable from a graph to a graph."""

    def __call__(self, g: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, g).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Compose(BaseTransform):
    """Apply `transforms` one after another.

    >>> Compose([AddReverse(), AddSelfLoop()])(Graph(([0], [1]))).edges()
    (tensor([0, 1, 0, 1]), tensor([1, 0, 0, 1]))
    """

    def __init__(self, transforms: Sequence[Callable[[Graph], Graph]]) -> None:
        self.transforms = transforms

    def __call__(self, g: Graph) -> Graph:
        for transform in self.transforms:
            g = transform(g)
        return g

    def __repr__(self) -> str:
        lines = ",\n".join(f"  {transform}" for transform in self.transforms)
        return f"{type(self).__name__}([\n{lines}\n])"


class AddSelfLoop(BaseTransform):
    """`add_self_loop`, after removing the old loops unless `allow_duplicate`.

    A bipartite graph is returned as it is.
    """

    def __init__(
        self,
        allow_duplicate: bool = False,
        new_etypes: bool = False,
        edge_feat_names: Sequence[str] | None = None,
        fill_data: float | str = 1.0,
    ) -> None:
        if new_etypes:
            raise _second_relation("new_etypes=True")
        self.allow_duplicate, self.new_etypes = allow_duplicate, new_etypes
        self.edge_feat_names, self.fill_data = edge_feat_names, fill_data

    def __call__(self, g: Graph) -> Graph:
        if _has_two_types(g):
            return g
        g = g if self.allow_duplicate else g.remove_self_loop()
        return g.add_self_loop(self.edge_feat_names, self.fill_data)


class RemoveSelfLoop(BaseTransform):
    """`remove_self_loop`. A bipartite graph is returned as it is."""

    def __call__(self, g: Graph) -> Graph:
        return g if _has_two_types(g) else g.remove_self_loop()


class AddReverse(BaseTransform):
    """Add the reverse of every edge, loops too. Its fields are 0, or copies if `copy_edata`."""

    def __init__(self, copy_edata: bool = False, sym_new_etype: bool = False) -> None:
        if sym_new_etype:
            raise _second_relation("sym_new_etype=True")
        self.copy_edata, self.sym_new_etype = copy_edata, sym_new_etype

    def __call__(self, g: Graph) -> Graph:
        if _has_two_types(g):
            raise _second_relation("AddReverse on a bipartite graph")
        both = g.add_reverse_edges(exclude_self=False)
        for field, x in g.edata.items():
            both.edata[field] = torch.cat([x, x if self.copy_edata else torch.zeros_like(x)])
        return both


class ToSimple(BaseTransform):
    """`to_simple`, keeping the edges' fields."""

    def __init__(self, return_counts: str | None = "count", aggregator: str = "arbitrary") -> None:
        self.return_counts, self.aggregator = return_counts, aggregator

    def __call__(self, g: Graph) -> Graph:
        return checked_graph(g).to_simple(
            self.return_counts, copy_edata=True, aggregator=self.aggregator
        )


class GCNNorm(BaseTransform):
    """Set `edata[eweight_name]` of the graph itself to `w / sqrt(d[u] * d[v])`.

    `w` is that field, or 1 if there is none, and `d` its sum over each node's in-edges. Where
    `d` is 0, so is the result. A bipartite graph is returned as it is.
    """

    def __init__(self, eweight_name: str = "w") -> None:
        self.eweight_name = eweight_name

    def __call__(self, g: Graph) -> Graph:
        if _has_two_types(g):
            return g
        g._require_ordinary("GCNNorm")
        w = g.edata.get(self.eweight_name)
        degrees = g.in_degrees() if w is None else ops.gspmm(g, "copy_rhs", "sum", None, w)
        none = degrees == 0
        norm = degrees.masked_fill(none, 1).rsqrt().masked_fill(none, 0)
        both = ops.gsddmm(g, "mul", norm, norm)
        g.edata[self.eweight_name] = both if w is None else both * w
        return g


class RowFeatNormalizer(BaseTransform):
    """Divide each row of the named fields by its sum, where that is over 1, in the graph itself.

    With `subtract_min`, the field's least value is subtracted first.
    """

    def __init__(
        self,
        subtract_min: bool = False,
        node_feat_names: Sequence[str] | None = None,
        edge_feat_names: Sequence[str] | None = None,
    ) -> None:
        self.subtract_min = subtract_min
        self.node_feat_names, self.edge_feat_names = node_feat_names or [], edge_feat_names or []

    def row_normalize(self, feat: Tensor) -> Tensor:
        """The new value of one field."""
        if self.subtract_min and feat.numel():
            feat = feat - feat.min()
        return feat / feat.sum(-1, keepdim=True).clamp_min(1)

    def __call__(self, g: Graph) -> Graph:
        return _replace(g, self.node_feat_names, self.edge_feat_names, self.row_normalize)


class FeatMask(BaseTransform):
    """Zero each column of the named fields with probability `p`, in the graph itself."""

    def __init__(
        self,
        p: float = 0.5,
        node_feat_names: Sequence[str] | None = None,
        edge_feat_names: Sequence[str] | None = None,
    ) -> None:
        self.p = _probability(p)
        self.node_feat_names, self.edge_feat_names = node_feat_names or [], edge_feat_names or []

    def __call__(self, g: Graph) -> Graph:
        def mask(x: Tensor) -> Tensor:
            if x.dim() < 2:
                raise DGLError(f"FeatMask needs fields with columns, not {tuple(x.shape)}.")
            return torch.where(_drawn(x.shape[-1], self.p).to(x.device), x.new_zeros(()), x)

        return _replace(g, self.node_feat_names, self.edge_feat_names, mask) if self.p else g


class DropEdge(BaseTransform):
    """A new graph that lacks each edge with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = _probability(p)

    def __call__(self, g: Graph) -> Graph:
        g = checked_graph(g).clone()
        if self.p:
            g._keep_edges(~_drawn(g.num_edges(), self.p).numpy(), store_ids=False)
        return g


class DropNode(BaseTransform):
    """A new graph that lacks each node, and its edges, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = _probability(p)

    def __call__(self, g: Graph) -> Graph:
        g = checked_graph(g).clone()
        for ntype in g.ntypes if self.p else ():
            g.remove_nodes(_drawn(g.num_nodes(ntype), self.p).nonzero()[:, 0], ntype)
        return g


def _has_two_types(g: Graph) -> bool:
    src, _, dst = checked_graph(g).state.types
    return src != dst


def _second_relation(what: str) -> DGLError:
    return DGLError(f"{what} would add a second relation, but a minidgl graph has only one.")


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise DGLError(f"p is a probability, from 0 to 1, but is {p!r}.")
    return p


def _drawn(count: int, p: float) -> Tensor:
    return torch.rand(count, device="cpu") < p  # the draws that DGL makes from the same seed


def _replace(
    g: Graph, nodes: Sequence[str], edges: Sequence[str], new: Callable[[Tensor], Tensor]
) -> Graph:
    """Store new tensors in `g`. Other graphs may share the old ones, which stay as they are."""
    state = checked_graph(g).state.copy()

    def holders(names: Sequence[str], frames: list[Frame]) -> Iterator[tuple[Frame, str]]:
        for name in [names] if isinstance(names, str) else names:
            yield from ((frame, name) for frame in [f for f in frames if name in f] or frames)

    sides = [state.frame(state.node_place(ntype)) for ntype in g.ntypes]
    for frame, name in [*holders(nodes, sides), *holders(edges, [state.edges])]:
        frame[name] = new(frame[name])
    g.state = state
    return g
