"""SchNet's continuous-filter convolution, by Schütt et al. (2017)."""

import math

from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_edges, check_input, sources, width_of
from minidgl.nn.layer import Features, Layer


class ShiftedSoftplus(Layer):
    """softplus(x) - log(`shift`), which by default is 0 at 0."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        self.shift, self.softplus = shift, nn.Softplus(beta, threshold)

    def forward(self, inputs: Tensor) -> Tensor:
        """Element by element."""
        return self.softplus(inputs) - math.log(self.shift)


class CFConv(Layer):
    """h'ᵢ = ssp(W₂ Σⱼ W₁ hⱼ ∘ MLP(eⱼᵢ)), over the edges j → i, where ssp is `ShiftedSoftplus`."""

    def __init__(
        self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int
    ) -> None:
        super().__init__()
        self._node_in_feats = node_in_feats
        steps = *_dense(edge_in_feats, hidden_feats), *_dense(hidden_feats, hidden_feats)
        self.project_edge = nn.Sequential(*steps)
        self.project_node = nn.Linear(node_in_feats, hidden_feats)
        self.project_out = nn.Sequential(*_dense(hidden_feats, out_feats))

    def forward(self, g: Graph, node_feats: Features, edge_feats: Tensor) -> Tensor:
        """`(num_src, node_in_feats)` and `(num_edges, edge_in_feats)` to `(num_dst, out_feats)`."""
        h = sources(self, g, node_feats, self._node_in_feats)
        check_edges(g, edge_feats, "edge_feats")
        check_input(self, edge_feats, "edge_feats", width_of(self.project_edge))
        with g.local_scope():
            g.srcdata["h"], g.edata["e"] = self.project_node(h), edge_feats
            g.update_all(self.message, fn.sum("m", "out"))
            return self.project_out(g.dstdata["out"])

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """W₁ hⱼ ∘ MLP(eⱼᵢ)."""
        return {"m": edges.src["h"] * self.project_edge(edges.data["e"])}


def _dense(in_feats: int, out_feats: int) -> tuple[nn.Module, nn.Module]:
    return nn.Linear(in_feats, out_feats), ShiftedSoftplus()
