"""Layers one after another, each of which is given the graph."""

from collections.abc import Sequence

from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.graph import Graph


class Sequential(nn.Sequential):
    """Calls each layer with a graph and with what the layer before it returned.

    >>> import minidgl, torch
    >>> from minidgl.nn import GINConv
    >>> Sequential(GINConv(), GINConv())(minidgl.graph(([0], [1])), torch.ones(2))
    tensor([1., 3.])
    """

    def forward(
        self, graph: Graph | Sequence[Graph], *feats: Tensor
    ) -> Tensor | tuple[Tensor, ...]:
        """`graph` is one for all layers, or a list with one for each, such as blocks."""
        graphs = graph if isinstance(graph, Sequence) else [graph] * len(self)
        if len(graphs) != len(self):
            raise DGLError(
                f"graph is a list of {len(graphs)}, but there are {len(self)} layers. Give one "
                "graph for each layer, or one for all."
            )
        out: Tensor | tuple[Tensor, ...] = feats
        for layer, g in zip(self, graphs):
            out = layer(g, *out) if isinstance(out, tuple) else layer(g, out)
        return out
