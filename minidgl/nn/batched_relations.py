"""The sum of one kind of layer over many relations, as one pass over all of their edges.

Run one by one, each layer would compute, and keep for its gradient, a row for every node. Here
there is a row for each (relation, node) pair that has an edge, and a node's other relations add a
constant. Only stock `GraphConv`, `SAGEConv` and `GATConv` run so, and only if nothing could tell.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops, record
from minidgl.graph import Graph
from minidgl.nn.checks import is_eager
from minidgl.nn.conv import GATConv, GraphConv, SAGEConv
from minidgl.nn.relation_pairs import Pairs, Relations
from minidgl.runtime import private

POINTWISE = (F.relu, F.elu, F.leaky_relu, F.gelu, F.silu, torch.relu, torch.tanh, torch.sigmoid)
PLAIN = (nn.ReLU, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
STOCK = {kind: kind.forward for kind in (GraphConv, SAGEConv, GATConv)}
POWERS = {"both": (-0.5, -0.5), "left": (-1, 0), "right": (0, -1), "none": (0, 0)}


class Call(NamedTuple):
    """What `HeteroGraphConv` has to run on one relation."""

    etype: tuple[str, str, str]
    module: Any
    feat: tuple[Any, Any]
    args: tuple
    kwargs: Mapping[str, Any]

    def run(self, g: Graph) -> Tensor:
        """The layer's own result."""
        return self.module(g[self.etype], self.feat, *self.args, **self.kwargs)


class Layer(NamedTuple):
    """σ(Σⱼ cⱼᵢ hⱼ `weight`ᵀ + hᵢ `own`ᵀ + `bias`). Layers of equal `settings` can run together."""

    settings: tuple  # for c: the degrees' two powers; or attention's heads, slope and dropout
    weight: Tensor
    bias: Tensor | None
    activation: Any
    own: Tensor | None = None
    attention: tuple[Tensor, Tensor, Tensor] | None = None  # aₗ, aᵣ, and the destinations' weight


def run_together(g: Graph, calls: list[Call], add: Callable[[str, Tensor], None]) -> list[Call]:
    """`add(node type, sum)` for each group of `calls` that can run as one. Returns the others."""
    if len(calls) < 2 or not is_eager() or record.is_watched():
        return calls
    groups: dict[tuple, dict[tuple, tuple[Call, Layer]]] = {}
    for call in calls:
        if (layer := _read(call)) and (key := _kind(call, layer)):
            groups.setdefault(key, {})[call.etype] = call, layer
    done: set[tuple] = set()
    for group in groups.values():
        if len(group) > 1:
            members, layers = zip(*group.values())
            relations = Relations(g, list(group))
            if _suits(relations, members, layers[0]):
                add(members[0].etype[2], _sum(relations, members, layers))
                done.update(group)
    return [call for call in calls if call.etype not in done]


def _read(call: Call) -> Layer | None:
    """The formula of the call's module, if that is all that calling it would do."""
    module, given = call.module, {k for k, x in call.kwargs.items() if x is not None}
    kind, given = type(module), given - {"edge_weight"}
    if kind not in STOCK or kind.forward is not STOCK[kind] or call.args:
        return None
    if private.has_hooks(module) or not all(_is_stock(*part) for part in module.named_children()):
        return None
    if not vars(module).get("_allow_zero_in_degree", True):
        return None
    if kind is GraphConv:
        weight = module.weight
        if given != (set() if weight is not None else {"weight"}):
            return None
        weight = call.kwargs["weight"] if weight is None else weight
        return Layer(POWERS[module._norm], weight.mT, module.bias, module._activation)
    if given or _chance(module.feat_drop):
        return None
    if kind is SAGEConv:
        if module._aggre_type != "mean" or module.norm is not None:
            return None
        own = module.fc_self
        return Layer((0, -1), module.fc_neigh.weight, own.bias, module.activation, own.weight)
    if module.res_fc is not None:
        return None
    src, dst = (module.fc,) * 2 if hasattr(module, "fc") else (module.fc_src, module.fc_dst)
    settings = module._num_heads, module.leaky_relu.negative_slope, _chance(module.attn_drop)
    attention = module.attn_l, module.attn_r, dst.weight
    return Layer(settings, src.weight, module.bias, module.activation, None, attention)


def _is_stock(name: str, part: nn.Module) -> bool:
    """Whether a layer's `part` does only what its formula says."""
    if name.startswith("fc"):
        fits = type(part) is nn.Linear and (name == "fc_self" or part.bias is None)
    elif name == "leaky_relu":
        fits = type(part) is nn.LeakyReLU
    else:
        fits = type(part) in ((nn.Dropout, nn.Identity) if name.endswith("_drop") else PLAIN)
    return fits and not private.has_hooks(part)


def _chance(dropout: Any) -> float:
    return dropout.p if isinstance(dropout, nn.Dropout) and dropout.training else 0.0


def _kind(call: Call, layer: Layer) -> tuple | None:
    """What the members of a group have in common; None if the call must run alone."""
    activation, (x, x_dst) = layer.activation, call.feat
    if activation is not None:
        if layer.own is not None or not (activation in POINTWISE or type(activation) in PLAIN):
            return None
        activation = repr(activation) if isinstance(activation, nn.Module) else activation
    of_dst = layer.own if layer.attention is None else layer.attention[2]
    for rows, weight in (x, layer.weight), (x_dst, of_dst):
        if weight is not None and not (
            type(rows) in (Tensor, nn.Parameter)
            and rows.layout is torch.strided
            and weight.dim() == rows.dim() == 2
            and rows.shape[1] == weight.shape[1]
            and rows.is_floating_point()
        ):
            return None
    absent = layer.bias is None, of_dst is None, call.kwargs.get("edge_weight") is None
    return call.etype[2], layer.settings, layer.weight.shape, x.dtype, activation, absent


def _suits(relations: Relations, calls: tuple[Call, ...], layer: Layer) -> bool:
    """Whether it pays, and the shapes are right. If they are not, the layers say so themselves."""
    for call, (num_src, num_dst, num_edges) in zip(calls, relations.sizes):
        (x, x_dst), weight = call.feat, call.kwargs.get("edge_weight")
        if x.shape[0] != num_src or getattr(x_dst, "shape", ())[:1] != (num_dst,):
            return False
        if weight is not None and getattr(weight, "shape", ()) not in (
            (num_edges,),
            (num_edges, 1),
        ):
            return False
    narrows = layer.weight.shape[1] > 2 * layer.weight.shape[0]  # alone, they would multiply first
    return not narrows or 2 * relations.topology.num_edges < len(calls) * num_dst


def _sum(relations: Relations, calls: tuple[Call, ...], layers: tuple[Layer, ...]) -> Tensor:
    first, x_dst = layers[0], calls[0].feat[1]
    x = relations.sources({call.etype[0]: call.feat[0] for call in calls})
    weight, scale = _stacked(layer.weight for layer in layers), None
    biases = None if first.bias is None else _stacked(layer.bias for layer in layers)
    if calls[0].kwargs.get("edge_weight") is not None:
        scale = torch.cat([call.kwargs["edge_weight"].reshape(-1) for call in calls])
    if first.attention is None and any(first.settings):
        norm = relations.norm(first.settings, torch.promote_types(x.dtype, torch.float32))
        scale = norm if scale is None else scale * norm

    def sums(into: Any) -> Tensor:
        return ops.gspmm(into, "copy_lhs" if scale is None else "mul", "sum", x, scale).to(x.dtype)

    linear = first.attention is None and first.activation is None
    if linear and len(layers) * len(x_dst) < relations.topology.num_edges:
        # A table of all pairs is smaller than the edges, and needs only one product.
        table = sums(relations.into_all()).view(len(x_dst), -1)
        bias = None if biases is None else biases.sum(0)
        out = ops.linear(table, weight.transpose(0, 1).flatten(1), bias)
    else:
        pairs = relations.pairs("v")
        if first.attention is None:
            rows = ops.segment_mm(sums(relations.into()), weight.mT, pairs.lengths)
        else:
            rows = _attended(relations, layers, x, x_dst, weight, scale)
        out = _onto_nodes(pairs, rows, biases, first.activation)
    if first.own is not None:
        out = out + ops.linear(x_dst, _stacked(layer.own for layer in layers).sum(0))
    return out if first.attention is None else out.unflatten(1, (first.settings[0], -1))


def _onto_nodes(pairs: Pairs, rows: Tensor, biases: Tensor | None, activation: Any) -> Tensor:
    """For each node, the sum over all relations of σ(its pair's row, or else 0, + the bias)."""
    idle = biases  # what a relation gives a node without edges
    if activation is not None:
        idle = rows.new_zeros(len(pairs.lengths), rows.shape[1]) if idle is None else idle
        rows = activation(rows + idle.index_select(0, pairs.kinds))
        idle = activation(idle.clone())
        rows = rows - idle.index_select(0, pairs.kinds)
    out = ops.copy_u_sum(pairs.onto, rows)
    return out if idle is None else out + idle.sum(0)


def _attended(
    relations: Relations, layers: Any, x: Tensor, x_dst: Tensor, weight: Tensor, scale: Any
) -> Tensor:
    """`GATConv`'s weighted sum, for each pair of a relation and a destination."""
    heads, slope, dropout = layers[0].settings
    left, right, of_dst = map(_stacked, zip(*[layer.attention for layer in layers]))
    senders, receivers = relations.pairs("u"), relations.pairs("v")
    x, x_dst = ops.copy_v(senders.onto, x), ops.copy_v(receivers.onto, x_dst)
    scores = []
    for rows, attn, matrix, pairs in (x, left, weight, senders), (x_dst, right, of_dst, receivers):
        probe = torch.einsum("rhd,rhdi->rih", attn[:, 0], matrix.unflatten(1, (heads, -1)))
        scores.append(ops.segment_mm(rows, probe, pairs.lengths).unsqueeze(-1))
    values = ops.segment_mm(x, weight.mT, senders.lengths).unflatten(1, (heads, -1))
    out = ops.attention(relations.between(), scores[0], scores[1], values, slope, dropout, scale)
    return out.flatten(1)


def _stacked(tensors: Any) -> Tensor:
    return torch.stack(list(tensors))
