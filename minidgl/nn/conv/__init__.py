"""Graph convolutions, one to a file."""

from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.conv.gatconv import GATConv
from minidgl.nn.conv.graphconv import GraphConv
from minidgl.nn.conv.sageconv import SAGEConv
from minidgl.nn.conv.sgconv import SGConv

__all__ = ["EdgeWeightNorm", "GATConv", "GraphConv", "SAGEConv", "SGConv"]
