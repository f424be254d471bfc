"""GraphSAGE, by Hamilton, Ying and Leskovec (2017)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.base import check_option
from minidgl.core.udf import NodeBatch
from minidgl.graph import Graph
from minidgl.nn.blocks import source_and_destination
from minidgl.nn.checks import check_features, summable
from minidgl.nn.linear import dense
from minidgl.nn.parts import RELU_GAIN, degree_power
from minidgl.utils import check_eq_shape, expand_as_pair


class SAGEConv(nn.Module):
    """h'ᵢ = norm(σ(W₁ hᵢ + W₂ aggregate({hⱼ}) + b)), over the edges j → i.

    `aggregator_type` is `mean`; `pool`, the maximum after a dense layer; `lstm`, over the
    neighbours in order of edge id; or `gcn`, the mean of hᵢ and the hⱼ, with no W₁.
    `in_feats` may be a pair of sizes, for sources and destinations.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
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
                nn.init.xavier_uniform_(getattr(self, name).weight, RELU_GAIN)

    def forward(self, graph: Graph, feat: Any, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_src, in_feats)`, or a (source, destination) pair, to `(num_dst, out_feats)`.

        `edge_weight`, `(num_edges,)`, scales the messages.
        """
        check_features(graph, feat, self._in_src_feats if not isinstance(feat, tuple) else None)
        feat = tuple(map(self.feat_drop, feat)) if isinstance(feat, tuple) else self.feat_drop(feat)
        h, h_dst = source_and_destination(feat, graph)
        check_features(graph, (h, h_dst), (self._in_src_feats, self._in_dst_feats))
        kind = self._aggre_type
        # Sums commute with W₂, so where it narrows the features it goes first.
        multiply_first = kind in ("mean", "gcn") and self._in_src_feats > self._out_feats
        if kind == "pool":
            h = dense(self.fc_pool, h).relu()
        elif multiply_first:
            h = dense(self.fc_neigh, h)
        neighbours = self._aggregate(graph, summable(h) if kind == "gcn" else h, edge_weight)
        if kind == "gcn":
            check_eq_shape(feat)
            if multiply_first:
                h_dst = (
                    dense(self.fc_neigh, h_dst)
                    if isinstance(feat, tuple)
                    else expand_as_pair(h, graph)[1]
                )
            share = degree_power(graph.in_degrees() + 1, -1, h, widen=True)
            neighbours = ops.scale_rows(neighbours + h_dst, share)
        neighbours = neighbours.to(h.dtype)
        out = neighbours if multiply_first else dense(self.fc_neigh, neighbours)
        if kind != "gcn":
            out = dense(self.fc_self, h_dst) + out
        elif self.bias is not None:
            out = out + self.bias
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _aggregate(self, graph: Graph, h: Tensor, edge_weight: Tensor | None) -> Tensor:
        builtin = {"mean": fn.mean, "gcn": fn.sum, "pool": fn.max}.get(self._aggre_type)
        if builtin is None and graph.num_edges() == 0:
            builtin = fn.sum  # the zeros that an LSTM cannot make from an empty batch
        with graph.local_scope():
            graph.srcdata["h"], message = h, fn.copy_u("h", "m")
            if edge_weight is not None:
                graph.edata["edge_weight"], message = (
                    edge_weight,
                    fn.u_mul_e("h", "edge_weight", "m"),
                )
            graph.update_all(
                message, self._lstm_reducer if builtin is None else builtin("m", "neigh")
            )
            return graph.dstdata["neigh"]

    def _lstm_reducer(self, nodes: NodeBatch) -> dict[str, Tensor]:
        _, (state, _) = self.lstm(nodes.mailbox["m"])
        return {"neigh": state[0]}
