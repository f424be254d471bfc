"""The gated readout of Li et al. (2016)."""

from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_nodes, width_of
from minidgl.nn.layer import Layer, RowFn
from minidgl.transforms.readout import softmax_nodes, sum_nodes


class GlobalAttentionPooling(Layer):
    """r = Σᵢ softmaxᵢ(`gate_nn`(hᵢ)) `feat_nn`(hᵢ), over each graph's nodes."""

    def __init__(
        self,
        gate_nn: RowFn,
        feat_nn: RowFn | None = None,
    ) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(
        self, graph: Graph, feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_nodes, width)` to a row per graph; with `get_attention`, the softmax as well."""
        check_nodes(self, graph, feat, width_of(self.gate_nn))
        score = self.gate_nn(feat)
        if score.shape[-1] != 1:
            raise DGLError(
                f"gate_nn returned shape {tuple(score.shape)}, but must give each node one score: "
                "end it with nn.Linear(width, 1)."
            )
        with graph.local_scope():
            graph.ndata["score"] = score
            graph.ndata["weight"] = weight = softmax_nodes(graph, "score")
            graph.ndata["h"] = feat if self.feat_nn is None else self.feat_nn(feat)
            out = sum_nodes(graph, "h", "weight")
        return (out, weight) if get_attention else out
