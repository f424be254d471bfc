"""The order-free readout of Vinyals, Bengio and Kudlur (2016)."""

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.convert import heterograph
from minidgl.graph import Graph
from minidgl.nn.input_checks import (
    check_count,
    check_nodes,
)
from minidgl.nn.layer import (
    Layer,
)
from minidgl.transforms.readout import broadcast_nodes


class Set2Set(Layer):
    """q = LSTM(q ‖ r), then r = Σᵢ softmaxᵢ(hᵢ · q) hᵢ over each graph's nodes, `n_iters` times."""

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        check_count("n_iters", n_iters, 0)
        check_count("n_layers", n_layers, 1)
        self.input_dim, self.output_dim = input_dim, 2 * input_dim
        self.n_iters, self.n_layers = n_iters, n_layers
        self.lstm = nn.LSTM(self.output_dim, input_dim, n_layers)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A fresh LSTM."""
        self.lstm.reset_parameters()

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, input_dim)` to the last q ‖ r, `(batch_size, 2 * input_dim)`."""
        check_nodes(self, graph, feat, self.input_dim)
        # This is attention along an edge from each node to its graph.
        nodes, graphs = graph.nodes(), torch.arange(graph.batch_size, device=feat.device)
        into = heterograph(
            {("node", "in", "graph"): (nodes, broadcast_nodes(graph, graphs.to(nodes.dtype)))},
            {"node": nodes.shape[0], "graph": graphs.shape[0]},
        )
        out, memory = feat.new_zeros(graphs.shape[0], self.output_dim), None
        for _ in range(self.n_iters):
            (query,), memory = self.lstm(out[None], memory)
            weight = ops.edge_softmax(into, ops.u_dot_v(into, feat, query))
            out = torch.cat([query, ops.u_mul_e_sum(into, feat, weight)], dim=-1)
        return out
