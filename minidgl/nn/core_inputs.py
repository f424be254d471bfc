"""What the core's two layers, `GraphConv` and `SGConv`, ask of their arguments."""

from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.layers import SGConv
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import _check_signs
from minidgl.nn.input_checks import check_edges, check_nodes, sources, width_of


def check_layer(layer: Any, graph: Graph, feat: Any, weight: Tensor | None) -> None:
    """Raise unless `layer` can run. `weight` is `GraphConv`'s W, or `SGConv`'s `edge_weight`."""
    if isinstance(layer, SGConv):
        check_nodes(layer, graph, feat, width_of(layer.fc))
        if weight is not None:
            check_edges(graph, weight, "edge_weight")
            if weight.dim() > 1:
                shape = tuple(weight.shape)
                raise DGLError(f"edge_weight must be (num_edges,), but has shape {shape}.")
            _check_signs(weight)
        return
    if weight is not None and layer.weight is not None:
        raise DGLError("This GraphConv has its own weight. To pass one, make it with weight=False.")
    weight = layer.weight if weight is None else weight
    sources(layer, graph, feat, None if weight is None else weight.shape[0])
