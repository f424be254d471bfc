"""Global pooling: a row for each graph of a batch, from the rows of its nodes."""

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_nodes, width_of
from minidgl.nn.layer import Layer, RowFn
from minidgl.runtime.imports import export_definitions
from minidgl.transforms import readout


class _Pooling(Layer):
    _op: str

    def __init__(self) -> None:
        super().__init__()

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, ...)` to `(batch_size, ...)`. A graph without nodes gets 0."""
        check_nodes(self, graph, feat)
        with graph.local_scope():
            graph.ndata["h"] = feat
            return readout.readout_nodes(graph, "h", op=self._op)


class SumPooling(_Pooling):
    """The sum over each graph's nodes."""

    _op = "sum"


class AvgPooling(_Pooling):
    """The mean over each graph's nodes."""

    _op = "mean"


class MaxPooling(_Pooling):
    """The element-wise maximum over each graph's nodes."""

    _op = "max"


class WeightAndSum(Layer):
    """r = Σᵢ sigmoid(w · hᵢ + b) hᵢ, over each graph's nodes, as in dgllife's models."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(nn.Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: Graph, feats: Tensor) -> Tensor:
        """`(num_nodes, in_feats)` to `(batch_size, in_feats)`."""
        check_nodes(self, g, feats, self.in_feats)
        with g.local_scope():
            g.ndata.update(h=feats, weight=self.atom_weighting(feats))
            return readout.sum_nodes(g, "h", "weight")


class GlobalAttentionPooling(Layer):
    """r = Σᵢ softmaxᵢ(`gate_nn`(hᵢ)) `feat_nn`(hᵢ), over each graph's nodes (Li et al., 2016)."""

    def __init__(self, gate_nn: RowFn, feat_nn: RowFn | None = None) -> None:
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
            graph.ndata["weight"] = weight = readout.softmax_nodes(graph, "score")
            graph.ndata["h"] = feat if self.feat_nn is None else self.feat_nn(feat)
            out = readout.sum_nodes(graph, "h", "weight")
        return (out, weight) if get_attention else out


class Set2Set(Layer):
    """q = LSTM(q ‖ r), then r = Σᵢ softmaxᵢ(hᵢ · q) hᵢ over each graph's nodes, `n_iters` times.

    It is the order-free readout of Vinyals, Bengio and Kudlur (2016).
    """

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        self.input_dim, self.output_dim = input_dim, 2 * input_dim
        self.n_iters = check_count("n_iters", n_iters, 0)
        self.n_layers = check_count("n_layers", n_layers, 1)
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
        owners = readout.broadcast_nodes(graph, graphs.to(nodes.dtype))
        edges = {("node", "in", "graph"): (nodes, owners)}
        into = heterograph(edges, {"node": nodes.shape[0], "graph": graphs.shape[0]})
        out, memory = feat.new_zeros(graphs.shape[0], self.output_dim), None
        for _ in range(self.n_iters):
            (query,), memory = self.lstm(out[None], memory)
            weight = ops.edge_softmax(into, ops.u_dot_v(into, feat, query))
            out = torch.cat([query, ops.u_mul_e_sum(into, feat, weight)], dim=-1)
        return out


class SortPooling(Layer):
    """Each graph's `k` nodes with the largest single feature, each with its features sorted.

    A graph of fewer nodes is padded with zeros. This is DGL's variant of Zhang et al. (2018).
    """

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = check_count("k", k, 1)

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, width)` to `(batch_size, k * width)`."""
        check_nodes(self, graph, feat)
        if feat.dim() != 2:
            raise DGLError(f"feat must be (num_nodes, width), but has shape {tuple(feat.shape)}.")
        with graph.local_scope():
            graph.ndata["h"] = torch.cat([feat.detach().amax(1, keepdim=True), feat], 1)
            chosen = readout.topk_nodes(graph, "h", self.k, sortby=0)[0][..., 1:]
        return chosen.sort(-1).values.flatten(1)


export_definitions(globals())
