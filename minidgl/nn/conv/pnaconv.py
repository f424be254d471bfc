"""Principal neighbourhood aggregation, by Corso et al. (2020)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.base import DGLError, check_option
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.checks import summable
from minidgl.nn.inputs import check_count, check_edges, check_nodes, check_not_overridden
from minidgl.nn.linear import is_plain
from minidgl.transforms.readout import broadcast_nodes

MOMENTS = {"var": 2, "std": 2, "moment3": 3, "moment4": 4, "moment5": 5}
SCALERS = {"identity": 0, "amplification": 1, "attenuation": -1}  # powers of log(degree + 1) / δ


class PNAConv(nn.Module):
    """h'ᵢ = U [hᵢ ‖ each scaler times each aggregator of M [hⱼ ‖ hᵢ ‖ eⱼᵢ]], over the edges j → i.

    `aggregators` are among `sum`, `mean`, `max`, `min`, `var`, `std` and `moment3` to `moment5`.
    `scalers` are among `identity`, `amplification` (log(degree + 1) / `delta`) and `attenuation`
    (its inverse). Each of `num_towers` works on its share of the columns; a last layer mixes them.
    """

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        num_towers: int = 1,
        edge_feat_size: int = 0,
        residual: bool = True,
    ) -> None:
        super().__init__()
        check_count("num_towers", num_towers, 1)
        if in_size % num_towers or out_size % num_towers:
            raise DGLError(
                f"num_towers={num_towers} must divide in_size={in_size} and out_size={out_size}."
            )
        self.in_size, self.out_size, self.edge_feat_size = in_size, out_size, edge_feat_size
        self.residual = residual and in_size == out_size
        sizes = in_size // num_towers, out_size // num_towers
        self.towers = nn.ModuleList(
            PNAConvTower(*sizes, aggregators, scalers, delta, dropout, edge_feat_size)
            for _ in range(num_towers)
        )
        self.mixing_layer = nn.Sequential(nn.Linear(out_size, out_size), nn.LeakyReLU())

    def forward(self, graph: Graph, node_feat: Tensor, edge_feat: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_size)` and `(num_edges, edge_feat_size)` to `(num_nodes, out_size)`."""
        check_nodes(self, graph, node_feat, self.in_size)
        shares = zip(self.towers, node_feat.chunk(len(self.towers), 1))
        out = self.mixing_layer(torch.cat([tower(graph, h, edge_feat) for tower, h in shares], 1))
        return out + node_feat if self.residual else out


class PNAConvTower(nn.Module):
    """A tower of `PNAConv`. Its result is divided by √(its graph's size) and batch-normalised."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        edge_feat_size: int = 0,
    ) -> None:
        super().__init__()
        for name in aggregators:
            check_option("aggregators", name, ("sum", "mean", "max", "min", *MOMENTS))
        for name in scalers:
            check_option("scalers", name, SCALERS)
        self.in_size, self.out_size, self.edge_feat_size = in_size, out_size, edge_feat_size
        self.aggregators, self.scalers, self.delta = aggregators, scalers, delta
        self.M = nn.Linear(2 * in_size + edge_feat_size, in_size)
        self.U = nn.Linear((1 + len(scalers) * len(aggregators)) * in_size, out_size)
        self.dropout, self.batchnorm = nn.Dropout(dropout), nn.BatchNorm1d(out_size)

    def forward(self, graph: Graph, node_feat: Tensor, edge_feat: Any = None) -> Tensor:
        """As `PNAConv.forward`."""
        check_not_overridden(self, "message", "reduce_func")
        if self.edge_feat_size:
            check_edges(graph, edge_feat, "edge_feat", self.edge_feat_size)
        degrees = graph.in_degrees()[:, None]
        sent, on_edges, own = self._parts(graph, node_feat, edge_feat)
        with graph.local_scope():
            graph.ndata["sent"] = summable(sent)
            graph.edata.clear()
            graph.edata.update({} if on_edges is None else {"sent": on_edges})
            found = _aggregates(graph, self.aggregators, own * (degrees > 0), degrees)
        joined = torch.cat(found, 1).to(own.dtype)
        scale = degrees.clamp(min=1).to(torch.promote_types(own.dtype, torch.float32)).log1p()
        factors = [(scale / self.delta).pow(SCALERS[x]).to(own.dtype) for x in self.scalers]
        if is_plain(self.U):  # a node's factor comes out of the product, so nothing is copied
            sizes = [self.in_size] + [joined.shape[1]] * len(factors)
            of_self, *weights = self.U.weight.split(sizes, 1)
            out = ops.linear(node_feat, of_self, self.U.bias)
            for factor, weight in zip(factors, weights):
                out = torch.addcmul(out, ops.linear(joined, weight), factor)
        else:
            out = self.U(torch.cat([node_feat, *[joined * factor for factor in factors]], 1))
        shrink = broadcast_nodes(graph, graph.batch_num_nodes()[:, None].to(scale.dtype).rsqrt())
        return self.dropout(self.batchnorm(out * shrink.to(out.dtype)))

    def _parts(self, graph: Graph, h: Tensor, e: Any) -> tuple[Tensor, Tensor | None, Tensor]:
        """A message as a sum of three parts: its source's, its edge's and its destination's."""
        if not is_plain(self.M):
            rows = [ops.copy_u(graph, h), ops.copy_v(graph, h), *[e] * bool(self.edge_feat_size)]
            whole = self.M(torch.cat(rows, 1))
            return whole.new_zeros(h.shape), whole, whole.new_zeros(h.shape)
        of_src, of_dst, of_edge = self.M.weight.split([self.in_size] * 2 + [self.edge_feat_size], 1)
        on_edges = ops.linear(e, of_edge) if self.edge_feat_size else None
        return ops.linear(h, of_src), on_edges, ops.linear(h, of_dst, self.M.bias)


def _aggregates(graph: Graph, names: Sequence[str], own: Tensor, degrees: Tensor) -> list[Tensor]:
    """Of the messages `src["sent"] + data["sent"] + own`, in which `own` is the destination's."""
    on_edges = graph.edata.get("sent")

    def reduced(how: str) -> Tensor:
        message = "copy_lhs" if on_edges is None else "add"
        return ops.gspmm(graph, message, how, graph.ndata["sent"], on_edges)

    def moment(power: int) -> Tensor:
        def deviation(edges: EdgeBatch) -> dict[str, Tensor]:
            sent = edges.src["sent"] if on_edges is None else edges.src["sent"] + edges.data["sent"]
            return {"m": (sent - edges.dst["mean"]) ** power}

        graph.update_all(deviation, fn.mean("m", "moment"))
        # Two messages lie evenly about their mean. A root would magnify what rounding leaves.
        return graph.ndata["moment"] * (degrees > 1 + power % 2)

    graph.ndata["mean"] = mean = reduced("mean")
    found = []
    for name in names:
        if name == "var":
            found.append(moment(2))
        elif name in MOMENTS:
            value = moment(MOMENTS[name])
            found.append(value.sign() * (value.abs() + 1e-30) ** (1 / MOMENTS[name]))
        elif name == "sum":
            found.append((mean + own) * degrees)
        else:
            found.append(own + (mean if name == "mean" else reduced(name)))
    return found
