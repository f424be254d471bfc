"""Pooling by sum, mean or maximum."""

from torch import Tensor

from minidgl.graph import Graph
from minidgl.nn.input_checks import check_nodes
from minidgl.nn.layer import Layer
from minidgl.transforms.readout import readout_nodes


class _Pooling(Layer):
    _op: str

    def __init__(self) -> None:
        super().__init__()

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, ...)` to `(batch_size, ...)`. A graph without nodes gets 0."""
        check_nodes(self, graph, feat)
        with graph.local_scope():
            graph.ndata["h"] = feat
            return readout_nodes(graph, "h", op=self._op)


class SumPooling(_Pooling):
    """The sum over each graph's nodes."""

    _op = "sum"


class AvgPooling(_Pooling):
    """The mean over each graph's nodes."""

    _op = "mean"


class MaxPooling(_Pooling):
    """The element-wise maximum over each graph's nodes."""

    _op = "max"
