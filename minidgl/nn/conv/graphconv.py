"""The graph convolution of Kipf and Welling (2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges, summable
from minidgl.nn.parts import degree_power, is_sparse, multiply
from minidgl.utils import expand_as_pair


class GraphConv(NeedsInEdges):
    """h'ᵢ = σ(b + Σⱼ hⱼ W / cᵢⱼ), over the edges j → i.

    `norm` chooses cᵢⱼ: √(out-degree of j) · √(in-degree of i) for `both`, the in-degree for
    `right`, the out-degree for `left`, or 1 for `none`. It adds no self-loops.

    >>> import minidgl, torch
    >>> g = minidgl.add_self_loop(minidgl.graph(([0, 1], [1, 2])))
    >>> GraphConv(8, 2)(g, torch.ones(3, 8)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        check_option("norm", norm, ("both", "right", "left", "none"))
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights and a zero bias."""
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: Graph,
        feat: Any,
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """`(num_src, ..., in_feats)` to `(num_dst, ..., out_feats)`.

        `feat` may be a sparse matrix, or a (source, destination) pair. `weight` is W, for a layer
        made without one. `edge_weight`, `(num_edges,)`, scales messages but not degrees.
        """
        feat, weight = self._checked(graph, feat, weight)
        narrows = weight is not None and (is_sparse(feat) or self._in_feats > self._out_feats)
        power = -0.5 if self._norm == "both" else -1.0

        # 1. Each source has a factor: its out-degree^-½
        out_norm = degree_power(graph.out_degrees(), power, feat, widen=True)
        # 2. Multiply by W first if that narrows the features, and then by the factors
        h = multiply(feat, weight) if narrows else feat
        dtype, h = h.dtype, summable(h)
        if self._norm in ("both", "left"):
            h = h * out_norm
        # 3. Each node sums what its in-edges bring
        with graph.local_scope():
            graph.srcdata["h"], message = h, fn.copy_u("h", "m")
            if edge_weight is not None:
                graph.edata["w"], message = edge_weight, fn.u_mul_e("h", "w", "m")
            graph.update_all(message, fn.sum("m", "h"))
            h = graph.dstdata["h"]
        # 4. Scale each destination by its in-degree^-½, and multiply by W if that is still to do
        if self._norm in ("both", "right"):
            h = h * degree_power(graph.in_degrees(), power, h, widen=True)
        h = h.to(dtype) if dtype.is_floating_point else h
        if weight is not None and not narrows:
            h = multiply(h, weight)
        # 5. Add the bias, and apply the activation
        if self.bias is not None:
            h = h + self.bias
        return h if self._activation is None else self._activation(h)

    def _checked(self, graph: Graph, feat: Any, weight: Tensor | None) -> tuple[Tensor, Any]:
        """The sources' features, and W if there is one."""
        if weight is not None and self.weight is not None:
            raise DGLError(
                "This GraphConv has its own weight. To pass one, make it with weight=False."
            )
        weight = self.weight if weight is None else weight
        self.check(graph, feat, None if weight is None else (weight.shape[0], None))
        feat = expand_as_pair(feat)[0]
        return feat.to_dense() if weight is None and is_sparse(feat) else feat, weight

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
