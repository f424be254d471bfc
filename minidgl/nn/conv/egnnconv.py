"""The E(n)-equivariant convolution of Satorras, Hoogeboom and Welling (2021)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_dtype, check_edges, check_nodes
from minidgl.nn.layer import Layer


class EGNNConv(Layer):
    """mⱼᵢ = MLP(hⱼ, hᵢ, |xⱼ - xᵢ|², eⱼᵢ) and h'ᵢ = MLP(hᵢ, Σⱼ mⱼᵢ), over the edges j → i.

    Each point xᵢ moves by the mean of MLP(mⱼᵢ) times the unit vector towards xⱼ. Where two points
    coincide, as on a self-loop, that vector is 0.
    """

    _promotes_integers = True

    def __init__(
        self, in_size: int, hidden_size: int, out_size: int, edge_feat_size: int = 0
    ) -> None:
        super().__init__()
        self.in_size, self.hidden_size, self.out_size = in_size, hidden_size, out_size
        self.edge_feat_size, silu = edge_feat_size, nn.SiLU()

        def mlp(inputs: int, outputs: int, bias: bool = True) -> nn.Sequential:
            first = nn.Linear(inputs, hidden_size)
            return nn.Sequential(first, silu, nn.Linear(hidden_size, outputs, bias))

        self.edge_mlp = mlp(2 * in_size + 1 + edge_feat_size, hidden_size).append(silu)
        self.node_mlp = mlp(in_size + hidden_size, out_size)
        self.coord_mlp = mlp(hidden_size, 1, bias=False)

    def forward(
        self, graph: Graph, node_feat: Tensor, coord_feat: Tensor, edge_feat: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`(num_nodes, in_size)` and `(num_nodes, D)` to `(num_nodes, out_size)` and new points."""
        check_nodes(self, graph, node_feat, self.in_size)
        check_nodes(self, graph, coord_feat)
        if coord_feat.dtype is torch.float64:
            check_dtype(self, coord_feat, "coord_feat")
        with graph.local_scope():
            graph.ndata["h"], graph.ndata["x"] = node_feat, coord_feat
            if self.edge_feat_size:
                graph.edata["a"] = check_edges(graph, edge_feat, "edge_feat", self.edge_feat_size)
                check_dtype(self, graph.edata["a"], "edge_feat")
            graph.apply_edges(fn.u_sub_v("x", "x", "x_diff"))
            graph.edata["radial"] = square = graph.edata["x_diff"].square().sum(1, keepdim=True)
            apart = square > 0
            graph.edata["x_diff"] = graph.edata["x_diff"] * (apart / square.where(apart, 1).sqrt())
            graph.apply_edges(self.message)
            graph.update_all(fn.copy_e("msg_h", "m"), fn.sum("m", "total"))
            graph.update_all(fn.copy_e("msg_x", "m"), fn.mean("m", "step"))
            h = self.node_mlp(torch.cat([node_feat, graph.ndata["total"]], 1))
            return h, coord_feat + graph.ndata["step"]

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """mⱼᵢ, and the step that it asks of xᵢ. The fields have DGL's names, for subclasses."""
        parts = [edges.src["h"], edges.dst["h"], edges.data["radial"]]
        m = self.edge_mlp(torch.cat([*parts, edges.data["a"]] if self.edge_feat_size else parts, 1))
        return {"msg_h": m, "msg_x": self.coord_mlp(m) * edges.data["x_diff"]}
