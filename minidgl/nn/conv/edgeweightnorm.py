"""GCN's normalisation, for weighted edges."""

import torch
from torch import Tensor

from minidgl import ops
from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_weights
from minidgl.nn.layer import Layer


class EdgeWeightNorm(Layer):
    """Divide each weight by weighted degrees, plus `eps`.

    `both` divides by √(weight out of the source) · √(weight into the destination), and `right`
    by the weight into the destination. Pass the result to `GraphConv(norm="none")`.

    A weight of 0 stays 0. A node whose weights are all 0 counts as having a degree of 1, as one
    without edges does, which keeps the gradients of a mask finite.
    """

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        check_option("norm", norm, ("both", "right", "none"))
        self._norm, self._eps = norm, eps

    def forward(self, graph: Graph, edge_weight: Tensor) -> Tensor:
        """`(num_edges,)` to `(num_edges,)`. For `both`, no weight may be negative."""
        check_weights(graph, edge_weight, roots=self._norm == "both")
        if self._norm == "none":
            return edge_weight.clone()
        # Totals of half-precision weights would overflow on hubs.
        weight = edge_weight.to(torch.promote_types(edge_weight.dtype, torch.float32))
        into = ops.copy_e_sum(graph, weight) + self._eps
        if self._norm == "right":
            into = ops.copy_v(graph, into)
            weight = weight / torch.where((into == 0) & (weight == 0), 1, into)
        else:
            out_of = ops.gspmm(graph, "copy_rhs", "sum", None, weight, reverse=True) + self._eps
            weight = weight / ops.u_mul_v(graph, _root(out_of), _root(into))
        return weight.to(edge_weight.dtype) if edge_weight.is_floating_point() else weight


def _root(total: Tensor) -> Tensor:
    # Below the least normal float, the gradient, which is about 1 / total, would overflow.
    return torch.where(total < torch.finfo(total.dtype).tiny, 1, total).sqrt()
