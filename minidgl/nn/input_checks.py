"""What layers ask of their arguments."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.base import check_count as check_count
from minidgl.core.layers import GraphConv, SGConv
from minidgl.graph import Graph
from minidgl.nn.layer import Features
from minidgl.ops.operands import check_operand, check_tensor, topology_of
from minidgl.runtime import private
from minidgl.utils import expand_as_pair


def sources(layer: nn.Module, graph: Graph, feat: Features, width: int | None = None) -> Tensor:
    """The sources' features, checked. `width` is the size of their last axis."""
    topology_of(graph)  # refuses what is no graph, or one of several relations
    h_src, options = expand_as_pair(feat)[0], layer.__dict__
    if isinstance(given := options.get("activation") or options.get("_activation"), (str, type)):
        raise DGLError(f"activation is {given!r}, but must be a function: F.relu, or nn.ReLU().")
    _check_rows(layer, graph, h_src, graph.num_src_nodes(), width)
    if not getattr(layer, "_allow_zero_in_degree", True) and graph.has_zero_in_degree:
        loops = "" if graph.is_unibipartite else "Add loops with g = minidgl.add_self_loop(g). "
        raise DGLError(
            "There are 0-in-degree nodes in the graph: they get no message, so "
            f"{type(layer).__name__} would ignore their features. {loops}"
            "To accept that, make the layer with allow_zero_in_degree=True."
        )
    return h_src


def both_ends(
    layer: nn.Module,
    graph: Graph,
    feat: Features,
    src_width: int | None = None,
    dst_width: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The features of the sources and of the destinations, checked."""
    h_src, h_dst = sources(layer, graph, feat, src_width), expand_as_pair(feat, graph)[1]
    _check_rows(layer, graph, h_dst, graph.num_dst_nodes(), dst_width)
    return h_src, h_dst


def check_nodes(layer: nn.Module, graph: Graph, feat: Tensor, width: int | None = None) -> None:
    """Raise unless `graph` has one set of nodes, and `feat` is one tensor with a row for each."""
    sources(layer, graph, feat, width)
    name = type(layer).__name__
    if graph.is_unibipartite:
        raise DGLError(f"{name} needs one set of nodes, but got a block or a bipartite graph.")
    if isinstance(feat, tuple):
        raise DGLError(f"{name} takes one tensor of features, but got a tuple.")


def _check_rows(layer: nn.Module, graph: Graph, x: Tensor, rows: int, width: int | None) -> None:
    check_tensor(x, "feat", graph.device)
    if x.dim() == 0 or x.shape[0] != rows:
        raise DGLError(
            f"feat has shape {tuple(x.shape)}, but this graph and layer need ({rows}, "
            f"{width or '...'}): a row per node. "
            "For two sets of nodes, give a pair: (sources, destinations)."
        )
    check_input(layer, x, "feat", width)


def check_input(layer: nn.Module, x: Tensor, name: str, width: int | None) -> None:
    """Raise unless the layer's weights can multiply `x`, if it has an input `width`."""
    if width is None:
        return
    if x.dim() < 2 or x.shape[-1] != width:
        has_heads = x.shape[1:].numel() == width > 1
        raise DGLError(
            f"{name} has shape {tuple(x.shape)}, but this {type(layer).__name__}'s weights need "
            f"({len(x)}, {width}). Its input size, such as in_feats, must be the width of {name}."
            + (" To join several heads, use .flatten(1)." if has_heads else "")
        )
    check_dtype(layer, x, name)


def check_dtype(layer: nn.Module, x: Tensor, name: str) -> None:
    """Raise unless `x` has the dtype of the layer's weights, or will get it before it meets them.

    Autocast gives it that, and so does a layer that first scales integers or joins them to floats.
    """
    dtype = None
    for weight in layer.parameters():
        if (dtype := weight.dtype) is x.dtype:
            return
    if x.is_floating_point():
        gets = dtype and private.autocast(x.dtype, x.device) is private.autocast(dtype, x.device)
    else:
        promotes = getattr(layer, "_promotes_integers", isinstance(layer, (GraphConv, SGConv)))
        gets = promotes and dtype is torch.float32
    if dtype is not None and not gets:
        convert = ".float()" if dtype is torch.float32 else f".to({dtype})"
        raise DGLError(
            f"{name} is {x.dtype}, but this {type(layer).__name__}'s weights are {dtype}. "
            f"Convert it: {name} = {name}{convert}."
        )


def width_of(part: object) -> int | None:
    """How many features a layer's `part` takes, unless it is a module that does not say."""
    part = part[0] if isinstance(part, nn.Sequential) and len(part) else part
    return getattr(part, "in_features", getattr(part, "in_size", None))


def check_edges(graph: Graph, x: Tensor | None, name: str, width: int | None = None) -> Tensor:
    """`x`, if it has a row for each edge, of `width` numbers if that is given."""
    check_operand(topology_of(graph), x, "e", name)
    assert x is not None
    if width is not None and x.shape[1:].numel() != width:
        raise DGLError(
            f"{name} has shape {tuple(x.shape)}, but this layer needs ({len(x)}, {width})."
        )
    return x


def check_weights(graph: Graph, weight: Tensor, roots: bool) -> None:
    """Raise unless `weight` is a number for each edge, and not negative if `roots` are taken."""
    if check_edges(graph, weight, "edge_weight").dim() > 1:
        raise DGLError(f"edge_weight must be (num_edges,), but has shape {tuple(weight.shape)}.")
    message = "edge_weight must not be negative for norm='both', which takes square roots"
    if roots and private.tracing():
        private.assert_when_run(~(weight < 0).any(), message)
    elif roots and (values := torch.func.debug_unwrap(weight).detach()).lt(0).any():
        raise DGLError(f"{message}, but holds {values.min().item()}.")


def check_layer(layer: Any, graph: Graph, feat: Any, weight: Tensor | None) -> None:
    """For the core's two layers. `weight` is `GraphConv`'s W, or `SGConv`'s `edge_weight`."""
    if isinstance(layer, SGConv):
        check_nodes(layer, graph, feat, width_of(layer.fc))
        return None if weight is None else check_weights(graph, weight, roots=True)
    if weight is not None and layer.weight is not None:
        raise DGLError(
            "This GraphConv has its own weight. To pass one, make it with weight=False. For "
            "weights on the edges, use layer(g, x, edge_weight=w)."
        )
    weight = layer.weight if weight is None else weight
    sources(layer, graph, feat, None if weight is None else weight.shape[0])
