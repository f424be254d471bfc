"""Principal neighbourhood aggregation, by Corso et al. (2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import DGLError, check_option
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_dtype, check_edges, check_nodes
from minidgl.nn.layer import Layer, degree_power, summable
from minidgl.transforms.readout import broadcast_nodes

MOMENTS = {"var": 2, "std": 2, "moment3": 3, "moment4": 4, "moment5": 5}
SCALERS = {"identity": 0, "amplification": 1, "attenuation": -1}  # powers of log(degree + 1) / δ


class PNAConv(Layer):
    """h'ᵢ = U [hᵢ ‖ each scaler times each aggregator of M [hⱼ ‖ hᵢ ‖ eⱼᵢ]], over the edges j → i.

    `aggregators` are among `sum`, `mean`, `max`, `min`, `var`, `std` and `moment3` to `moment5`.
    `scalers` are among `identity`, `amplification` (log(degree + 1) / `delta`) and `attenuation`
    (its inverse). Each of `num_towers` works on its share of the columns; a last layer mixes them.
    """

    _promotes_integers = True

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


class PNAConvTower(Layer):
    """A tower of `PNAConv`. Its result is divided by √(its graph's size) and batch-normalised."""

    _promotes_integers = True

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

    def forward(self, graph: Graph, node_feat: Tensor, edge_feat: Tensor | None = None) -> Tensor:
        """As `PNAConv.forward`."""
        if hasattr(self, "reduce_func"):
            raise DGLError(
                f"{type(self).__name__} defines reduce_func(), but PNAConvTower reduces with "
                "built-ins. Override forward(), and pass it to update_all there."
            )
        with graph.local_scope():
            graph.ndata["h"] = node_feat if node_feat.is_floating_point() else node_feat.float()
            if self.edge_feat_size:
                graph.edata["a"] = check_edges(graph, edge_feat, "edge_feat", self.edge_feat_size)
                check_dtype(self, graph.edata["a"], "edge_feat")
            graph.apply_edges(self.message)
            dtype, graph.edata["msg"] = graph.edata["msg"].dtype, summable(graph.edata["msg"])
            found = torch.cat([_aggregate(graph, name) for name in self.aggregators], 1)
        scale = degree_power(graph.in_degrees(), 1, found).log1p() / self.delta
        scaled = [(found * scale.pow(SCALERS[name])).to(dtype) for name in self.scalers]
        out = self.U(torch.cat([node_feat, *scaled], 1))
        shrink = broadcast_nodes(graph, degree_power(graph.batch_num_nodes(), -0.5, out))
        return self.dropout(self.batchnorm(out * shrink))

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """M [hⱼ ‖ hᵢ ‖ eⱼᵢ]. The fields have DGL's names, for subclasses."""
        ends = [edges.src["h"], edges.dst["h"]]
        parts = [*ends, edges.data["a"]] if self.edge_feat_size else ends
        return {"msg": self.M(torch.cat(parts, 1))}


def _aggregate(graph: Graph, name: str) -> Tensor:
    """One aggregator of `edata["msg"]`. Built-in reducers keep the layer in one compiled graph."""
    if name not in MOMENTS:
        graph.update_all(fn.copy_e("msg", "m"), getattr(fn, name)("m", "out"))
        return graph.ndata["out"]
    graph.ndata["mean"], power = _aggregate(graph, "mean"), MOMENTS[name]
    graph.update_all(
        lambda edges: {"m": (edges.data["msg"] - edges.dst["mean"]) ** power}, fn.mean("m", "out")
    )
    # Two messages lie evenly about their mean. A root would magnify what rounding leaves.
    moment = graph.ndata["out"] * (graph.in_degrees()[:, None] > 1 + power % 2)
    return moment if name == "var" else moment.sign() * (moment.abs() + 1e-30) ** (1 / power)
