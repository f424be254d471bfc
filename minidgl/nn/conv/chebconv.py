"""Chebyshev filters, by Defferrard, Bresson and Vandergheynst (2016)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import Layer, RowFn, degree_power
from minidgl.transforms.readout import broadcast_nodes


class ChebConv(Layer):
    """H' = σ(b + Σₙ Tₙ(L̃) H Wₙ), over the first `k` Chebyshev polynomials Tₙ.

    L̃ = 2 L / λ - I, where L = I - √D⁻¹ A √D⁻¹ and λ is its largest eigenvalue.
    """

    _promotes_integers = True

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: RowFn | None = F.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_count("k", k, 1)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self.activation = activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias=bias)

    def forward(
        self, graph: Graph, feat: Tensor, lambda_max: Sequence[float] | Tensor | None = None
    ) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`.

        `lambda_max` holds λ for each graph of the batch, as `laplacian_lambda_max` gives it.
        Without it λ is 2, the upper bound.
        """
        check_nodes(self, graph, feat, self._in_feats)
        norm = degree_power(graph.in_degrees(), -0.5, feat)
        stretch = None if lambda_max is None else 2 / _on_nodes(graph, lambda_max, norm)

        def laplacian(h: Tensor) -> Tensor:
            """L̃ H = (2 / λ) (H - S H) - H, which is -S H for λ = 2."""
            with graph.local_scope():
                graph.ndata["h"] = h * norm
                graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
                if stretch is None:
                    return graph.ndata["h"] * -norm
                return torch.addcmul(h * (stretch - 1), graph.ndata["h"], -stretch * norm)

        terms = [feat.to(norm.dtype)]
        for n in range(1, self._k):  # T₁ = L̃, and then Tₙ = 2 L̃ Tₙ₋₁ - Tₙ₋₂
            terms.append(laplacian(feat) if n == 1 else 2 * laplacian(terms[-1]) - terms[-2])
        out = self.linear(torch.cat(terms, dim=-1))
        return out if self.activation is None else self.activation(out)


def _on_nodes(graph: Graph, lambda_max: Sequence[float] | Tensor, like: Tensor) -> Tensor:
    values = torch.as_tensor(lambda_max, dtype=like.dtype, device=like.device).reshape(-1, 1)
    if values.shape[0] != graph.batch_size:
        raise DGLError(
            f"lambda_max holds {len(values)} values, but needs one for each of the batch's "
            f"{graph.batch_size} graphs. minidgl.laplacian_lambda_max(graph) computes them."
        )
    return broadcast_nodes(graph, values).view_as(like)
