"""SchNet's continuous-filter convolution, by Schütt et al. (2017)."""

import math
from typing import Any

from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import check_features
from minidgl.nn.inputs import check_edges
from minidgl.utils import expand_as_pair


class ShiftedSoftplus(nn.Module):
    """softplus(x) - log(`shift`), which by default is 0 at 0."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        self.shift, self.softplus = shift, nn.Softplus(beta, threshold)

    def forward(self, inputs: Tensor) -> Tensor:
        """Element by element."""
        return self.softplus(inputs) - math.log(self.shift)


class CFConv(nn.Module):
    """h'ᵢ = ssp(W₂ Σⱼ W₁ hⱼ ∘ MLP(eⱼᵢ)), over the edges j → i, where ssp is `ShiftedSoftplus`."""

    def __init__(
        self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int
    ) -> None:
        super().__init__()
        self._node_in_feats = node_in_feats
        self.project_edge = nn.Sequential(
            *_dense(edge_in_feats, hidden_feats), *_dense(hidden_feats, hidden_feats)
        )
        self.project_node = nn.Linear(node_in_feats, hidden_feats)
        self.project_out = nn.Sequential(*_dense(hidden_feats, out_feats))

    def forward(self, g: Graph, node_feats: Any, edge_feats: Tensor) -> Tensor:
        """`(num_src, node_in_feats)` and `(num_edges, edge_in_feats)` to `(num_dst, out_feats)`."""
        sources = expand_as_pair(node_feats)[0]
        check_features(g, sources, self._node_in_feats)
        check_edges(g, edge_feats, "edge_feats")
        filters = self.project_edge(edge_feats)
        return self.project_out(ops.u_mul_e_sum(g, self.project_node(sources), filters))


def _dense(in_feats: int, out_feats: int) -> tuple[nn.Module, nn.Module]:
    return nn.Linear(in_feats, out_feats), ShiftedSoftplus()
