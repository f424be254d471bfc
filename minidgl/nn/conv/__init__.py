"""Graph convolutions, one to a file."""

from minidgl.nn.conv.agnnconv import AGNNConv
from minidgl.nn.conv.appnpconv import APPNPConv
from minidgl.nn.conv.atomicconv import AtomicConv
from minidgl.nn.conv.cfconv import CFConv
from minidgl.nn.conv.chebconv import ChebConv
from minidgl.nn.conv.dotgatconv import DotGatConv
from minidgl.nn.conv.edgeconv import EdgeConv
from minidgl.nn.conv.edgegatconv import EdgeGATConv
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.conv.egatconv import EGATConv
from minidgl.nn.conv.egnnconv import EGNNConv
from minidgl.nn.conv.gatconv import GATConv
from minidgl.nn.conv.gatedgcnconv import GatedGCNConv
from minidgl.nn.conv.gatedgraphconv import GatedGraphConv
from minidgl.nn.conv.gatv2conv import GATv2Conv
from minidgl.nn.conv.gcn2conv import GCN2Conv
from minidgl.nn.conv.ginconv import GINConv
from minidgl.nn.conv.gineconv import GINEConv
from minidgl.nn.conv.gmmconv import GMMConv
from minidgl.nn.conv.graphconv import GraphConv
from minidgl.nn.conv.hgtconv import HGTConv
from minidgl.nn.conv.lightgcn import LightGCN
from minidgl.nn.conv.nnconv import NNConv
from minidgl.nn.conv.pnaconv import PNAConv
from minidgl.nn.conv.relgraphconv import RelGraphConv
from minidgl.nn.conv.sageconv import SAGEConv
from minidgl.nn.conv.sgconv import SGConv
from minidgl.nn.conv.tagconv import TAGConv

__all__ = [
    "AGNNConv",
    "APPNPConv",
    "AtomicConv",
    "CFConv",
    "ChebConv",
    "DotGatConv",
    "EGATConv",
    "EGNNConv",
    "EdgeConv",
    "EdgeGATConv",
    "EdgeWeightNorm",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GINConv",
    "GINEConv",
    "GMMConv",
    "GatedGCNConv",
    "GatedGraphConv",
    "GraphConv",
    "HGTConv",
    "LightGCN",
    "NNConv",
    "PNAConv",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "TAGConv",
]
