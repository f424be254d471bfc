"""The readout of dgllife's molecular models."""

from torch import Tensor, nn

from minidgl.graph import Graph
from minidgl.nn.input_checks import check_nodes
from minidgl.nn.layer import Layer
from minidgl.transforms.readout import sum_nodes


class WeightAndSum(Layer):
    """r = Σᵢ sigmoid(w · hᵢ + b) hᵢ, over each graph's nodes."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(nn.Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: Graph, feats: Tensor) -> Tensor:
        """`(num_nodes, in_feats)` to `(batch_size, in_feats)`."""
        check_nodes(self, g, feats, self.in_feats)
        with g.local_scope():
            g.ndata.update(h=feats, weight=self.atom_weighting(feats))
            return sum_nodes(g, "h", "weight")
