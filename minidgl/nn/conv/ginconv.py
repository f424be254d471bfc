"""The graph isomorphism network of Xu et al. (2019)."""

import torch
from torch import Tensor

import minidgl.function as fn
from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_edges, check_input, width_of
from minidgl.nn.layer import AGGREGATORS, Features, Layer, RowFn, add_scalar
from minidgl.utils import check_eq_shape


class GINConv(Layer):
    """h'ᵢ = σ(f((1 + ε) hᵢ + Σⱼ hⱼ)), over the edges j → i, where f is `apply_func`.

    Args:
        apply_func: f, such as an MLP. Without one, the sum is returned as it is.
        aggregator_type: `sum`, or `mean` or `max` in its place.
        init_eps: ε, the extra weight of a node's own features.
        learn_eps: Whether training changes ε.
        activation: σ, a function of the result.

    >>> import minidgl
    >>> GINConv()(minidgl.graph(([0, 1], [2, 2])), torch.tensor([1.0, 2.0, 4.0]))
    tensor([1., 2., 7.])
    """

    eps: Tensor

    def __init__(
        self,
        apply_func: RowFn | None = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: RowFn | None = None,
    ) -> None:
        super().__init__()
        check_option("aggregator_type", aggregator_type, AGGREGATORS)
        self.apply_func, self.activation = apply_func, activation
        self._aggregator_type = aggregator_type
        add_scalar(self, "eps", init_eps, learn_eps)

    def forward(self, graph: Graph, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_src, ...)`, or a (source, destination) pair, to a row per destination.

        `edge_weight`, `(num_edges,)`, scales the messages.
        """
        h_src, h_dst = both_ends(self, graph, feat)
        check_eq_shape((h_src, h_dst))
        with graph.local_scope():
            graph.srcdata["h"], message = h_src, fn.copy_u("h", "m")
            if edge_weight is not None:
                graph.edata["w"] = check_edges(graph, edge_weight, "edge_weight")
                message = fn.u_mul_e("h", "w", "m")
            graph.update_all(message, getattr(fn, self._aggregator_type)("m", "neighbours"))
            out = torch.addcmul(graph.dstdata["neighbours"], h_dst, 1 + self.eps)
        check_input(self, out, "feat", width_of(self.apply_func))
        if self.apply_func is not None:
            out = self.apply_func(out)
        return out if self.activation is None else self.activation(out)
