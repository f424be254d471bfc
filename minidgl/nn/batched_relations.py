"""The sum of one kind of layer over many relations, as one pass over all of their edges.

Run one by one, each layer would compute, and keep for its gradient, a row for every node. Here
there is a row for each (relation, node) pair that has an edge, and a node's other relations add a
constant. Only stock `GraphConv`, `SAGEConv` and `GATConv` run so, and only on finite numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.nn.conv import GATConv, GraphConv, SAGEConv
from minidgl.nn.second_body import RelationForm, all_finite, can_read_values, may_skip
from minidgl.ops.typed_products import Pairs, grouped
from minidgl.runtime import private
from minidgl.structure.typed_state import typed

POINTWISE = (F.relu, F.elu, F.leaky_relu, F.gelu, F.silu, torch.relu, torch.tanh, torch.sigmoid)
PLAIN = (nn.ReLU, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
STOCK = {kind: kind.forward for kind in (GraphConv, SAGEConv, GATConv)}
POWERS = {"both": (-0.5, -0.5), "left": (-1, 0), "right": (0, -1), "none": (0, 0)}
OVERHEAD = 2000  # calling a layer costs about as much as this many rows of its result


class Call(NamedTuple):
    """What `HeteroGraphConv` has to run on one relation."""

    etype: tuple[str, str, str]
    module: Any
    feat: tuple[Tensor, Tensor]
    args: tuple
    kwargs: Mapping[str, Any]

    def run(self, g: Graph) -> Tensor:
        """The layer's own result."""
        try:
            return self.module(g[self.etype], self.feat, *self.args, **self.kwargs)
        except DGLError as error:
            error.args = (f"On the relation {self.etype}: {error}",)
            raise


def run_together(g: Graph, calls: list[Call], add: Callable[[str, Tensor], None]) -> list[Call]:
    """`add(node type, sum)` for each group of `calls` that can run as one. Returns the others."""
    if len(calls) < 2 or not can_read_values():
        return calls
    state, groups, ready = typed(g.state), dict[tuple, list](), list[Any]()
    for call in calls:
        edges, form = state.relations[call.etype].topology, _form_of(call)
        if form and _fits(call, form, edges):
            groups.setdefault(_kind(call, form), []).append((call, form, edges.num_edges))
    for members, forms, counts in (zip(*group) for group in groups.values()):
        # With more edges than pairs, the layers' own rows are not the main cost.
        if len(members) > 1 and sum(counts) < len(members) * (len(members[0].feat[1]) + OVERHEAD):
            merged, senders, _ = state.merged([call.etype for call in members])
            inputs = {call.etype[0]: call.feat[0] for call in members}
            x = torch.cat([inputs[ntype] for ntype in senders])
            ready.append((members, merged, counts, x, _stacked(forms)))
    if not all_finite(y for members, *_, x, form in ready for y in (x, members[0].feat[1], *form)):
        return calls
    for members, *rest in ready:
        # Only the layer knows what autocast makes of its inputs.
        casts = private.autocast(torch.float32, g.device) is not torch.float32
        like = members[0].run(g) if casts else members[0].feat[0]
        add(members[0].etype[2], _sum(members, *rest).to(like.dtype))
    done = {call.etype for members, *_ in ready for call in members}
    return [call for call in calls if call.etype not in done]


def _form_of(call: Call) -> RelationForm | None:
    """The formula of the call's module, if that is all that calling it would do."""
    layer, given = call.module, {name for name, x in call.kwargs.items() if x is not None}
    is_stock = may_skip([layer], *STOCK) and type(layer).forward is STOCK[type(layer)]
    if call.args or not is_stock or not vars(layer).get("_allow_zero_in_degree", True):
        return None
    takes = {"weight"} if type(layer) is GraphConv and layer.weight is None else set()
    if given - {"edge_weight"} != takes or not all(map(_is_stock, layer.named_children())):
        return None
    if type(layer) is not GraphConv:
        return layer._relation_form()
    weight: Any = call.kwargs["weight"] if takes else layer.weight
    return RelationForm(POWERS[layer._norm], layer._activation, weight.mT, layer.bias)


def _is_stock(child: tuple[str, nn.Module]) -> bool:
    """Whether a part of a layer does only what the layer's formula says."""
    name, part = child
    if name.startswith("fc"):
        return may_skip([part], nn.Linear) and (name == "fc_self" or part.bias is None)
    if name.endswith("_drop"):
        return may_skip([part], nn.Dropout, nn.Identity)
    return may_skip([part], *((nn.LeakyReLU,) if name == "leaky_relu" else PLAIN))


def _fits(call: Call, form: RelationForm, edges: Topology) -> bool:
    """Whether the arguments are right. If they are not, the layer runs alone and says so."""
    scale, weight, count = call.kwargs.get("edge_weight"), form.weight, edges.num_edges
    widths = weight.shape[1], (weight if form.weight_dst is None else form.weight_dst).shape[1]
    return (
        (form.activation in (None, *POINTWISE) or type(form.activation) in PLAIN)
        and (scale is None or getattr(scale, "shape", None) in ((count,), (count, 1)))
        and all(
            type(x) in (Tensor, nn.Parameter)
            and (x.shape, x.layout, x.device) == (shape, torch.strided, weight.device)
            and private.autocast(x.dtype, x.device) is private.autocast(weight.dtype, x.device)
            for x, shape in zip(call.feat, zip((edges.num_src, edges.num_dst), widths))
        )
    )


def _kind(call: Call, form: RelationForm) -> tuple:
    """What the members of a group have in common."""
    activation = repr(form.activation) if type(form.activation) in PLAIN else form.activation
    shapes = (getattr(x, "shape", None) for x in form)
    weighted = call.kwargs.get("edge_weight") is not None
    return call.etype[2], call.feat[0].dtype, form.settings, activation, weighted, *shapes


def _stacked(forms: Sequence[RelationForm]) -> RelationForm:
    """One form whose tensors have an axis of relations in front."""
    fields: Any = (torch.stack(xs) if isinstance(xs[0], Tensor) else xs[0] for xs in zip(*forms))
    return RelationForm(*fields)


def _sum(calls: Sequence[Call], edges: Topology, counts: tuple, x: Tensor, form: Any) -> Tensor:
    """`edges` holds `counts[r]` edges of each relation r in turn, and `x` their sources' rows."""
    pairs, x_dst, scale = edges.cached("v", _pairs, counts), calls[0].feat[1], None
    if calls[0].kwargs.get("edge_weight") is not None:
        scale = torch.cat([call.kwargs["edge_weight"].reshape(-1) for call in calls])
    if form.attn_src is not None:
        rows = _attended(edges, counts, form, x, x_dst, scale)
        return _onto_nodes(pairs, rows, form).unflatten(1, (form.settings[0], -1))
    if any(form.settings):
        exact = torch.promote_types(x.dtype, torch.float32)
        norm = edges.cached("v", _norm, counts, form.settings, exact)
        scale = norm if scale is None else scale * norm
    sums = ops.gspmm(pairs.into, "copy_lhs" if scale is None else "mul", "sum", x, scale)
    out = _onto_nodes(pairs, ops.segment_mm(sums.to(x.dtype), form.weight.mT, pairs.lengths), form)
    return out if form.weight_dst is None else out + F.linear(x_dst, form.weight_dst.sum(0))


def _onto_nodes(pairs: Pairs, rows: Tensor, form: RelationForm) -> Tensor:
    """For each node, the sum over all relations of σ(its pair's row, or else 0, + the bias)."""
    activation, idle = form.activation, form.bias  # `idle`: a relation's row for a node it misses
    if activation is not None:
        kinds = pairs.onto.cached("u", _runs, tuple(pairs.lengths))
        idle = rows.new_zeros(len(pairs.lengths), rows.shape[1]) if idle is None else idle
        rows = activation(rows + idle.index_select(0, kinds))
        idle = activation(idle.clone())
        rows = rows - idle.index_select(0, kinds)
    out = ops.copy_u_sum(pairs.onto, rows)
    return out if idle is None else out + idle.sum(0)


def _attended(
    edges: Topology, counts: tuple, form: Any, x: Tensor, x_dst: Tensor, scale: Tensor | None
) -> Tensor:
    """`GATConv`'s weighted sum, for each pair of a relation and a destination."""
    heads, slope, dropout = form.settings
    senders, receivers = (edges.cached(end, _pairs, counts) for end in "uv")
    x, x_dst = ops.copy_v(senders.onto, x), ops.copy_v(receivers.onto, x_dst)

    def scores(rows: Tensor, attn: Tensor, matrix: Tensor, pairs: Pairs) -> Tensor:
        probe = torch.einsum("rhd,rhdi->rih", attn[:, 0], matrix.unflatten(1, (heads, -1)))
        return ops.segment_mm(rows, probe, pairs.lengths).unsqueeze(-1)

    left = scores(x, form.attn_src, form.weight, senders)
    right = scores(x_dst, form.attn_dst, form.weight_dst, receivers)
    values = ops.segment_mm(x, form.weight.mT, senders.lengths).unflatten(1, (heads, -1))
    between = edges.cached("v", _between, counts)
    return ops.attention(between, left, right, values, slope, dropout, scale).flatten(1)


# What the merged edges keep between calls


def _runs(edges: Topology, _: str, lengths: tuple[int, ...]) -> Tensor:
    """0, `lengths[0]` times, then 1, and so on."""
    return torch.repeat_interleave(torch.tensor(lengths).to(edges.device), output_size=sum(lengths))


def _pairs(edges: Topology, end: str, counts: tuple[int, ...]) -> Pairs:
    """The (relation, node) pairs of the sources (`u`) or of the destinations (`v`)."""
    kinds = _runs(edges, end, counts)
    return grouped(edges if end == "v" else edges.reverse(), kinds, len(counts), run=2**31)


def _between(edges: Topology, _: str, counts: tuple[int, ...]) -> Topology:
    """The edges, from their sources' pairs to their destinations'."""
    src, dst = (edges.cached(end, _pairs, counts).into for end in "uv")
    return Topology.shared(src.dst, dst.dst, src.num_dst, dst.num_dst)


def _norm(edges: Topology, _: str, counts: tuple, powers: tuple, dtype: torch.dtype) -> Tensor:
    """For each edge, its two ends' degrees in its relation, to these powers, multiplied."""
    norm = torch.ones(edges.num_edges, dtype=dtype, device=edges.device)
    for end, power in zip("uv", powers):
        if power:
            into = edges.cached(end, _pairs, counts).into
            norm *= into.degrees("v").to(dtype).pow(power).index_select(0, into.dst)
    return norm
