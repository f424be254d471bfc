"""The graph isomorphism network of Xu et al. (2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.nn.inputs import both_ends, check_edges
from minidgl.nn.parts import AGGREGATORS, add_scalar
from minidgl.utils import check_eq_shape


class GINConv(nn.Module):
    """h'ᵢ = σ(f((1 + ε) hᵢ + Σⱼ hⱼ)), over the edges j → i, where f is `apply_func`.

    `aggregator_type` can put `mean` or `max` in place of the sum.

    >>> import minidgl
    >>> GINConv()(minidgl.graph(([0, 1], [2, 2])), torch.tensor([1.0, 2.0, 4.0]))
    tensor([1., 2., 7.])
    """

    eps: Tensor

    def __init__(
        self,
        apply_func: Callable[[Tensor], Tensor] | None = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_option("aggregator_type", aggregator_type, AGGREGATORS)
        self.apply_func, self.activation = apply_func, activation
        self._aggregator_type = aggregator_type
        add_scalar(self, "eps", init_eps, learn_eps)

    def forward(self, graph: Graph, feat: Any, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_src, ...)`, or a pair, to a row per destination. `edge_weight` scales messages."""
        h_src, h_dst = both_ends(graph, feat)
        check_eq_shape((h_src, h_dst))
        if edge_weight is not None:
            check_edges(graph, edge_weight, "edge_weight")
        message = "copy_lhs" if edge_weight is None else "mul"
        neighbours = ops.gspmm(graph, message, self._aggregator_type, h_src, edge_weight)
        out = torch.addcmul(neighbours, h_dst, 1 + self.eps)
        if self.apply_func is not None:
            out = self.apply_func(out)
        return out if self.activation is None else self.activation(out)
