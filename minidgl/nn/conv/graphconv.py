"""The graph convolution of Kipf and Welling (2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges, summable
from minidgl.utils import expand_as_pair


class GraphConv(NeedsInEdges):
    """h'ᵢ = σ(b + Σⱼ hⱼ W / cᵢⱼ), over the edges j → i.

    `norm` chooses cᵢⱼ: √(out-degree of j) · √(in-degree of i) for `both`, the in-degree for
    `right`, the out-degree for `left`, or 1 for `none`. It adds no self-loops.

    >>> import minidgl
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
        if weight is not None and self.weight is not None:
            raise DGLError(
                "This GraphConv has its own weight. To pass one, make it with weight=False."
            )
        weight = self.weight if weight is None else weight
        self.check(graph, feat, None if weight is None else (weight.shape[0], None))
        h = expand_as_pair(feat)[0]
        sparse = h.layout is not torch.strided
        # Rows scale the same before W as after it, so the narrower side does the work.
        multiply_first = weight is not None and (sparse or self._in_feats > self._out_feats)
        if weight is not None and multiply_first:
            h = ops.sparse_matmul(h, weight) if sparse else ops.linear(h, weight.T)
        elif sparse:
            h = h.to_dense()
        dtype, h = h.dtype, summable(h)
        if self._norm in ("both", "left"):
            h = ops.scale_rows(h, self._scale(graph.out_degrees(), h))
        with graph.local_scope():
            graph.srcdata["h"] = h
            if edge_weight is None:
                graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
            else:
                graph.edata["edge_weight"] = edge_weight
                graph.update_all(fn.u_mul_e("h", "edge_weight", "m"), fn.sum("m", "h"))
            h = graph.dstdata["h"]
        bias = self.bias
        if self._norm in ("both", "right"):
            last = weight is None or multiply_first  # then one pass adds the bias too
            h = ops.scale_rows(h, self._scale(graph.in_degrees(), h), bias if last else None)
            bias = None if last else bias
        h = h.to(dtype) if dtype.is_floating_point else h
        if weight is not None and not multiply_first:
            h = ops.linear(h, weight.T, bias)
        elif bias is not None:
            h = h + bias
        return h if self._activation is None else self._activation(h)

    def _scale(self, degrees: Tensor, like: Tensor) -> Tensor:
        degrees = degrees.clamp(min=1).to(torch.promote_types(like.dtype, torch.float32))
        return degrees.rsqrt() if self._norm == "both" else degrees.reciprocal()

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
