"""Chebyshev filters, by Defferrard, Bresson and Vandergheynst (2016)."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.nn.parts import degree_power
from minidgl.transforms.readout import broadcast_nodes


class ChebConv(nn.Module):
    """H' = σ(b + Σₙ Tₙ(L̃) H Wₙ), over the first `k` Chebyshev polynomials Tₙ.

    L̃ = 2 L / λ - I, where L = I - √D⁻¹ A √D⁻¹ and λ is its largest eigenvalue.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: Callable[[Tensor], Tensor] | None = F.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_count("k", k, 1)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self.activation = activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias=bias)

    def forward(self, graph: Graph, feat: Tensor, lambda_max: Any = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`.

        `lambda_max` holds λ for each graph of the batch, as `laplacian_lambda_max` gives it.
        Without it λ is 2, the upper bound.
        """
        check_nodes(self, graph, feat, self._in_feats)
        norm = degree_power(graph.in_degrees(), -0.5, feat)
        # L̃ H = (stretch - 1) H - stretch S H, whose first term vanishes for λ = 2.
        stretch = 1.0 if lambda_max is None else 2 / _on_nodes(graph, lambda_max, norm)
        terms = [feat]
        for n in range(1, self._k):  # T₁ = L̃, and then Tₙ = 2 L̃ Tₙ₋₁ - Tₙ₋₂
            factor = min(n, 2)
            term = ops.copy_u_sum(graph, terms[-1] * norm) * (-factor * stretch * norm)
            if isinstance(stretch, Tensor):
                term = torch.addcmul(term, terms[-1], factor * (stretch - 1))
            terms.append(term if n == 1 else term - terms[-2])
        out = self.linear(torch.cat(terms, dim=-1))
        return out if self.activation is None else self.activation(out)


def _on_nodes(graph: Graph, lambda_max: Any, like: Tensor) -> Tensor:
    values = torch.as_tensor(lambda_max, dtype=like.dtype, device=like.device).reshape(-1, 1)
    if values.shape[0] != graph.batch_size:
        raise DGLError(
            f"lambda_max holds {len(values)} values, but needs one for each of the batch's "
            f"{graph.batch_size} graphs. minidgl.laplacian_lambda_max(graph) computes them."
        )
    return broadcast_nodes(graph, values).view_as(like)
