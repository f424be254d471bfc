"""What layers ask of their arguments, beyond the checks on node features."""

from numbers import Integral
from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.checks import check_features
from minidgl.ops.checks import check_operand, topology_of
from minidgl.utils import expand_as_pair


def both_ends(graph: Graph, feat: Any, widths: Any = None) -> tuple[Tensor, Tensor]:
    """The checked features of the sources and of the destinations."""
    check_features(graph, feat)
    pair = expand_as_pair(feat, graph)
    check_features(graph, pair, widths)
    return pair


def check_nodes(layer: object, graph: Graph, feat: Any, width: int | None = None) -> None:
    """Raise unless `graph` has one set of nodes, and `feat` is one tensor with a row for each."""
    check_features(graph, feat, width)
    name = type(layer).__name__
    if graph.is_unibipartite:
        raise DGLError(f"{name} needs one set of nodes, but got a block or a bipartite graph.")
    if isinstance(feat, tuple):
        raise DGLError(f"{name} takes one tensor of features, but got a tuple.")


def check_edges(graph: Graph, x: Any, name: str, width: int | None = None) -> None:
    """Raise unless `x` has a row for each edge, of `width` numbers if that is given."""
    check_operand(topology_of(graph), x, "e", name)
    if width is not None and x.shape[1:].numel() != width:
        raise DGLError(
            f"{name} has shape {tuple(x.shape)}, but this layer needs ({len(x)}, {width})."
        )


def check_count(name: str, value: Any, least: int) -> None:
    """Raise unless `value` is a whole number of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise DGLError(f"{name} must be a whole number of at least {least}, but is {value!r}.")


def check_not_overridden(layer: object, *names: str) -> None:
    """Raise if a subclass defines a step that DGL's layer calls, and that ours has fused away."""
    for name in names:
        if hasattr(type(layer), name):
            raise DGLError(
                f"{type(layer).__name__} defines {name}(), but the layer that it extends computes "
                "its messages without one. Override forward(), and pass it to update_all there."
            )
