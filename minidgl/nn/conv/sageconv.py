"""GraphSAGE, by Hamilton, Ying and Leskovec (2017)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import check_option
from minidgl.core.udf import NodeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_edges
from minidgl.nn.layer import Features, Layer, RowFn, Size, apply_to_each, degree_power, summable
from minidgl.nn.second_body import RelationForm, drop_rate
from minidgl.utils import check_eq_shape, expand_as_pair


class SAGEConv(Layer):
    """h'ᵢ = norm(σ(W₁ hᵢ + W₂ aggregate({hⱼ}) + b)), over the edges j → i.

    Args:
        in_feats: The width of the input, or a pair of widths, for sources and destinations.
        out_feats: The width of the output.
        aggregator_type: `mean`; `pool`, the maximum after a dense layer; `lstm`, over the
            neighbours in order of edge id; or `gcn`, the mean of hᵢ and the hⱼ, with no W₁.
        feat_drop: The share of input features that training drops.
        bias: Whether to add b.
        norm: A function of the result, applied last.
        activation: σ, a function of the result, applied before `norm`.

    >>> import minidgl, torch
    >>> SAGEConv(8, 2, "mean")(minidgl.graph(([0, 1], [1, 2])), torch.ones(3, 8)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_feats: Size,
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: RowFn | None = None,
        activation: RowFn | None = None,
    ) -> None:
        super().__init__()
        check_option("aggregator_type", aggregator_type, ("mean", "gcn", "pool", "lstm"))
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._out_feats, self._aggre_type = out_feats, aggregator_type
        self.norm, self.feat_drop, self.activation = norm, nn.Dropout(feat_drop), activation
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(src, src)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(src, src, batch_first=True)
        self.fc_neigh = nn.Linear(src, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = nn.Linear(dst, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU."""
        if self._aggre_type == "lstm":
            self.lstm.reset_parameters()
        for name in "fc_pool", "fc_self", "fc_neigh":
            if hasattr(self, name):
                nn.init.xavier_uniform_(getattr(self, name).weight, nn.init.calculate_gain("relu"))

    def forward(self, graph: Graph, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_src, in_feats)`, or a (source, destination) pair, to `(num_dst, out_feats)`.

        `edge_weight`, `(num_edges,)`, scales the messages.
        """
        both_ends(self, graph, feat, self._in_src_feats, self._in_dst_feats)
        feat, kind = apply_to_each(self.feat_drop, feat), self._aggre_type
        # A mean commutes with W₂, so where that narrows the features it goes first.
        multiply_first = kind in ("mean", "gcn") and self._in_src_feats > self._out_feats
        if kind == "gcn":
            check_eq_shape(feat)
            feat = apply_to_each(self.fc_neigh, feat) if multiply_first else feat
        h, h_dst = expand_as_pair(feat, graph)
        if kind == "pool":
            h = self.fc_pool(h).relu()
        elif kind == "mean" and multiply_first:
            h = self.fc_neigh(h)

        with graph.local_scope():
            graph.srcdata["h"], message = summable(h) if kind == "gcn" else h, fn.copy_u("h", "m")
            if edge_weight is not None:
                graph.edata["w"] = check_edges(graph, edge_weight, "edge_weight")
                message = fn.u_mul_e("h", "w", "m")
            reduce = {"mean": fn.mean, "pool": fn.max}.get(kind, fn.sum)("m", "neigh")
            graph.update_all(message, self._lstm_reducer if kind == "lstm" else reduce)
            neighbours = graph.dstdata["neigh"]

        if kind == "gcn":
            neighbours = (neighbours + h_dst) * degree_power(graph.in_degrees() + 1, -1, neighbours)
        neighbours = neighbours.to(h.dtype)
        out = neighbours if multiply_first else self.fc_neigh(neighbours)
        if kind != "gcn":
            out = self.fc_self(h_dst) + out
        elif self.bias is not None:
            out = out + self.bias
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _lstm_reducer(self, nodes: NodeBatch) -> dict[str, Tensor]:
        _, (state, _) = self.lstm(nodes.mailbox["m"])
        return {"neigh": state[0]}

    def _relation_form(self) -> RelationForm | None:
        """The formula of `forward`, for `HeteroGraphConv` to run on many relations at once."""
        is_linear = self._aggre_type == "mean" and self.norm is None and self.activation is None
        if not is_linear or drop_rate(self.feat_drop):
            return None
        own = self.fc_self
        return RelationForm((0, -1), None, self.fc_neigh.weight, own.bias, own.weight)
