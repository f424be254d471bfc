"""The simplified graph convolution of Wu et al. (2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.cache import LastResult
from minidgl.nn.checks import NeedsInEdges
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.inputs import check_nodes
from minidgl.nn.linear import dense, width_of


class SGConv(NeedsInEdges):
    """Y = Sᴷ X Θ, with S = √D⁻¹ A √D⁻¹. For the paper's S, add self-loops to the graph first.

    With `cached`, Sᴷ X is reused for as long as the graph and the tensors are the same and
    need no gradient. `norm` is applied to it before Θ.

    >>> import minidgl, torch
    >>> g = minidgl.add_self_loop(minidgl.graph(([0, 1], [1, 2])))
    >>> SGConv(8, 2, k=2)(g, torch.ones(3, 8)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        if k < 0:
            raise DGLError(f"k is the number of hops, so it cannot be {k}.")
        self.fc = nn.Linear(in_feats, out_feats, bias=bias)
        self._k, self._cache = k, LastResult(enabled=cached)
        self.norm = norm
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights and a zero bias."""
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    def forward(self, graph: Graph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`; `edge_weight` is `(num_edges,)`."""
        self.check(graph, feat, width_of(self.fc))
        check_nodes(self, graph, feat)
        inputs = graph, feat, edge_weight
        known = self._cache.get(*inputs)
        if known is None and edge_weight is not None:
            known = self._cache.put(self._propagate_weighted(*inputs), *inputs)
        if known is not None:
            return dense(self.fc, known if self.norm is None else self.norm(known))
        # In half precision, `norm` is float32, and so makes the sums float32 too.
        given, feat, floats = feat, feat.flatten(1), torch.promote_types(feat.dtype, torch.float32)

        with graph.local_scope():
            # 1. D: the in-degrees as floats, at least 1
            degs = graph.in_degrees().to(floats).clamp(min=1)
            # 2. D^-½, as a column
            norm = torch.pow(degs, -0.5).unsqueeze(1)
            # 3. X ← S X = D^-½ A D^-½ X, K times
            for _ in range(self._k):
                feat = feat * norm
                graph.ndata["h"] = feat
                graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
                feat = graph.ndata.pop("h")
                feat = feat * norm

        feat = self._cache.put(feat.type_as(given).reshape_as(given), *inputs)
        # 4. Y = Sᴷ X Θ
        return dense(self.fc, feat if self.norm is None else self.norm(feat))

    def _propagate_weighted(self, graph: Graph, feat: Tensor, edge_weight: Any) -> Tensor:
        """Sᴷ X for a weighted A: the entries of S go on the edges."""
        with graph.local_scope():
            graph.edata["s"] = EdgeWeightNorm("both")(graph, edge_weight)
            graph.ndata["h"] = feat
            for _ in range(self._k):
                graph.update_all(fn.u_mul_e("h", "s", "m"), fn.sum("m", "h"))
            return graph.ndata["h"].to(feat.dtype)
