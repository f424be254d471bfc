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
from minidgl.nn.relation_pairs import Relations
from minidgl.nn.second_body import RelationForm, all_finite, can_read_values, may_skip

POINTWISE = (F.relu, F.elu, F.leaky_relu, F.gelu, F.silu, torch.relu, torch.tanh, torch.sigmoid)
PLAIN = (nn.ReLU, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
STOCK = {kind: kind.forward for kind in (GraphConv, SAGEConv, GATConv)}
POWERS = {"both": (-0.5, -0.5), "left": (-1, 0), "right": (0, -1), "none": (0, 0)}


class Call(NamedTuple):
    """What `HeteroGraphConv` has to run on one relation."""

    etype: tuple[str, str, str]
    module: nn.Module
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
    groups: dict[tuple, list[tuple[Call, RelationForm]]] = {}
    for call in calls:
        if (form := _form_of(call)) and (key := _kind(call, form)):
            groups.setdefault(key, []).append((call, form))
    ready, read = [], {}
    for members, forms in (zip(*group) for group in groups.values() if len(group) > 1):
        relations = Relations(g, [call.etype for call in members])
        if _suits(relations, members, forms[0]):
            ready.append((members, relations, form := _stacked(forms)))
            inputs = [*form, *(x for call in members for x in call.feat)]
            read |= {id(x): x for x in inputs if isinstance(x, Tensor)}
    if not all_finite(read.values()):
        return calls
    for members, relations, form in ready:
        out = _sum(relations, members, form)
        if torch.is_autocast_enabled(out.device.type):  # only the layer knows what that gives it
            out = out.to(members[0].run(g).dtype)
        add(members[0].etype[2], out)
    done = {call.etype for members, _, _ in ready for call in members}
    return [call for call in calls if call.etype not in done]


def _form_of(call: Call) -> RelationForm | None:
    """The formula of the call's module, if that is all that calling it would do."""
    module: Any = call.module
    given = {name for name, x in call.kwargs.items() if x is not None} - {"edge_weight"}
    if (
        call.args
        or not may_skip([module], *STOCK)
        or type(module).forward is not STOCK[type(module)]
    ):
        return None
    if not all(_is_stock(*part) for part in module.named_children()):
        return None
    if not vars(module).get("_allow_zero_in_degree", True):
        return None
    if type(module) is not GraphConv:
        return None if given else module._relation_form()
    if given != (set() if module.weight is not None else {"weight"}):
        return None
    weight = call.kwargs["weight"] if module.weight is None else module.weight
    return RelationForm(POWERS[module._norm], module._activation, weight.mT, module.bias)


def _is_stock(name: str, part: nn.Module) -> bool:
    """Whether a layer's `part` does only what its formula says."""
    if name.startswith("fc"):
        return may_skip([part], nn.Linear) and (name == "fc_self" or part.bias is None)
    if name.endswith("_drop"):
        return may_skip([part], nn.Dropout, nn.Identity)
    return may_skip([part], *((nn.LeakyReLU,) if name == "leaky_relu" else PLAIN))


def _kind(call: Call, form: RelationForm) -> tuple | None:
    """What the members of a group have in common; None if the call must run alone."""
    activation, (x, x_dst) = form.activation, call.feat
    if activation is not None:
        if form.own is not None or not (activation in POINTWISE or type(activation) in PLAIN):
            return None
        activation = repr(activation) if isinstance(activation, nn.Module) else activation
    of_dst = form.own if form.weight_dst is None else form.weight_dst
    for rows, weight in (x, form.weight), (x_dst, of_dst):
        if weight is not None and not (
            type(rows) in (Tensor, nn.Parameter)
            and rows.layout is torch.strided
            and weight.dim() == rows.dim() == 2
            and rows.shape[1] == weight.shape[1]
            and rows.dtype in _accepted(weight)
            and rows.device == weight.device
        ):
            return None
    absent = form.bias is None, of_dst is None, call.kwargs.get("edge_weight") is None
    return call.etype[2], form.settings, form.weight.shape, x.dtype, activation, absent


def _accepted(weight: Tensor) -> tuple[torch.dtype, ...]:
    casts = torch.is_autocast_enabled(weight.device.type) and weight.dtype is not torch.float64
    return (torch.float32, torch.bfloat16, torch.float16) if casts else (weight.dtype,)


def _suits(relations: Relations, calls: tuple[Call, ...], form: RelationForm) -> bool:
    """Whether it pays, and the shapes are right. If they are not, the layers say so themselves."""
    for call, (num_src, num_dst, num_edges) in zip(calls, relations.sizes):
        (x, x_dst), weight = call.feat, call.kwargs.get("edge_weight")
        if x.shape[0] != num_src or getattr(x_dst, "shape", ())[:1] != (num_dst,):
            return False
        shapes = (num_edges,), (num_edges, 1)
        if weight is not None and getattr(weight, "shape", ()) not in shapes:
            return False
    narrows = form.weight.shape[1] > 2 * form.weight.shape[0]  # alone, they would multiply first
    return not narrows or 2 * relations.topology.num_edges < len(calls) * num_dst


def _stacked(forms: Sequence[RelationForm]) -> RelationForm:
    """One form whose tensors have an axis of relations in front."""
    fields: Any = (torch.stack(xs) if isinstance(xs[0], Tensor) else xs[0] for xs in zip(*forms))
    return RelationForm(*fields)


def _sum(relations: Relations, calls: tuple[Call, ...], form: RelationForm) -> Tensor:
    x = relations.sources({call.etype[0]: call.feat[0] for call in calls})
    x_dst, scale = calls[0].feat[1], None
    if calls[0].kwargs.get("edge_weight") is not None:
        scale = torch.cat([call.kwargs["edge_weight"].reshape(-1) for call in calls])
    if form.weight_dst is not None:
        rows = _attended(relations, form, x, x_dst, scale)
        return _onto_nodes(relations, rows, form).unflatten(1, (form.settings[0], -1))
    if any(form.settings):
        norm = relations.norm(form.settings, torch.promote_types(x.dtype, torch.float32))
        scale = norm if scale is None else scale * norm

    def sums(into: Topology) -> Tensor:
        return ops.gspmm(into, "copy_lhs" if scale is None else "mul", "sum", x, scale).to(x.dtype)

    if form.activation is None and len(calls) * len(x_dst) < relations.topology.num_edges:
        # A table of all pairs is smaller than the edges, and needs only one product.
        table = sums(relations.into_all()).view(len(x_dst), -1)
        bias = None if form.bias is None else form.bias.sum(0)
        out = F.linear(table, form.weight.transpose(0, 1).flatten(1), bias)
    else:
        pairs = relations.pairs("v")
        rows = ops.segment_mm(sums(pairs.into), form.weight.mT, pairs.lengths)
        out = _onto_nodes(relations, rows, form)
    return out if form.own is None else out + F.linear(x_dst, form.own.sum(0))


def _onto_nodes(relations: Relations, rows: Tensor, form: RelationForm) -> Tensor:
    """For each node, the sum over all relations of σ(its pair's row, or else 0, + the bias)."""
    pairs, activation = relations.pairs("v"), form.activation
    idle = form.bias  # what a relation gives a node without edges
    if activation is not None:
        idle = rows.new_zeros(len(pairs.lengths), rows.shape[1]) if idle is None else idle
        rows = activation(rows + idle.index_select(0, relations.kinds()))
        idle = activation(idle.clone())
        rows = rows - idle.index_select(0, relations.kinds())
    out = ops.copy_u_sum(pairs.onto, rows)
    return out if idle is None else out + idle.sum(0)


def _attended(
    relations: Relations, form: Any, x: Tensor, x_dst: Tensor, scale: Tensor | None
) -> Tensor:
    """`GATConv`'s weighted sum, for each pair of a relation and a destination."""
    heads, slope, dropout = form.settings
    senders, receivers = relations.pairs("u"), relations.pairs("v")
    x, x_dst = ops.copy_v(senders.onto, x), ops.copy_v(receivers.onto, x_dst)
    scores = []
    for rows, attn, matrix, pairs in [
        (x, form.attn_src, form.weight, senders),
        (x_dst, form.attn_dst, form.weight_dst, receivers),
    ]:
        probe = torch.einsum("rhd,rhdi->rih", attn[:, 0], matrix.unflatten(1, (heads, -1)))
        scores.append(ops.segment_mm(rows, probe, pairs.lengths).unsqueeze(-1))
    values = ops.segment_mm(x, form.weight.mT, senders.lengths).unflatten(1, (heads, -1))
    out = ops.attention(relations.between(), scores[0], scores[1], values, slope, dropout, scale)
    return out.flatten(1)
