"""The E(n)-equivariant convolution of Satorras, Hoogeboom and Welling (2021)."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.inputs import check_edges, check_nodes, check_not_overridden
from minidgl.nn.linear import dense, is_plain


class EGNNConv(nn.Module):
    """mⱼᵢ = MLP(hⱼ, hᵢ, |xⱼ - xᵢ|², eⱼᵢ) and h'ᵢ = MLP(hᵢ, Σⱼ mⱼᵢ), over the edges j → i.

    Each point xᵢ moves by the mean of MLP(mⱼᵢ) times the unit vector towards xⱼ. Where two points
    coincide, as on a self-loop, that vector is 0.
    """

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
        self, graph: Graph, node_feat: Tensor, coord_feat: Tensor, edge_feat: Any = None
    ) -> tuple[Tensor, Tensor]:
        """`(num_nodes, in_size)` and `(num_nodes, D)` to `(num_nodes, out_size)` and new points."""
        check_not_overridden(self, "message")
        check_nodes(self, graph, node_feat, self.in_size)
        check_nodes(self, graph, coord_feat)
        offset = ops.u_sub_v(graph, coord_feat, coord_feat)
        own = square = offset.square().sum(1, keepdim=True)
        if self.edge_feat_size:
            check_edges(graph, edge_feat, "edge_feat", self.edge_feat_size)
            own = torch.cat([square, edge_feat], 1)
        mlp: Any = self.edge_mlp
        if is_plain(mlp, kind=nn.Sequential) and is_plain(mlp[0]):
            # The first layer's product with each end is made once for a node, not for each edge.
            first, *others = mlp
            sizes = [self.in_size, self.in_size, own.shape[1]]
            of_src, of_dst, of_edge = first.weight.split(sizes, 1)
            ends = ops.linear(node_feat, of_src), ops.linear(node_feat, of_dst, first.bias)
            message = torch.addmm(ops.u_add_v(graph, *ends), own, of_edge.T)
        else:
            ends = ops.copy_u(graph, node_feat), ops.copy_v(graph, node_feat)
            message, others = mlp(torch.cat([*ends, own], 1)), []
        for layer in others:
            message = dense(layer, message)
        apart = square > 0
        step = self.coord_mlp(message) * apart / torch.where(apart, square, 1).sqrt()
        h = self.node_mlp(torch.cat([node_feat, ops.copy_e_sum(graph, message)], 1))
        return h, coord_feat + ops.copy_e_mean(graph, step * offset)
