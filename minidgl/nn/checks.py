"""Input checks that several layers share."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.ops.checks import topology_of
from minidgl.runtime import private


def check_features(graph: Graph, feat: Any, widths: Any = None) -> None:
    """Raise unless `feat`, a tensor or a (source, destination) pair, suits `graph`.

    `widths` is the size of the last axis, or a pair of sizes.
    """
    topology_of(graph)  # refuses what is no graph, or one of several relations
    pair = feat if isinstance(feat, tuple) else (feat,)
    for x, rows, width in zip(
        pair,
        (graph.num_src_nodes(), graph.num_dst_nodes()),
        widths if isinstance(widths, tuple) else (widths,) * 2,
    ):
        if not isinstance(x, Tensor):
            raise DGLError(f"feat must be a tensor, but is a {type(x).__name__}.")
        if (
            x.dim() == 0
            or x.shape[0] != rows
            or (width is not None and (x.dim() < 2 or x.shape[-1] != width))
        ):
            raise DGLError(
                f"feat has shape {tuple(x.shape)}, but this graph and layer need ({rows}, "
                f"{'...' if width is None else width}): a row per node. "
                "For two sets of nodes, give a pair: (sources, destinations)."
            )
        if x.device != graph.device:
            raise DGLError(
                f"feat is on {x.device}, but the graph is on {graph.device}. Move one with .to()."
            )


def is_eager() -> bool:
    """Whether a layer may branch on the values in a tensor."""
    return not private.tracing()


def summable(x: Tensor) -> Tensor:
    """`x` in a dtype that can hold its sum over a hub, before that is divided by the degree."""
    return x.float() if x.dtype is torch.float16 else x


class NeedsInEdges(nn.Module):
    """A layer whose output means nothing for a node that gets no message."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Whether to accept graphs in which some node has no in-edge."""
        self._allow_zero_in_degree = set_value

    def check(self, graph: Graph, feat: Any, widths: Any = None) -> None:
        """`check_features`, and that every node has an in-edge."""
        check_features(graph, feat, widths)
        if not self._allow_zero_in_degree and graph.has_zero_in_degree:
            loops = "" if graph.is_unibipartite else "Add loops with minidgl.add_self_loop(g). "
            raise DGLError(
                "There are 0-in-degree nodes in the graph: they get no message, so "
                f"{type(self).__name__} would ignore their features. {loops}"
                "To accept that, make the layer with allow_zero_in_degree=True."
            )
