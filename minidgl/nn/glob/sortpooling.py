"""SortPooling, by Zhang et al. (2018), in DGL's variant."""

import torch
from torch import Tensor, nn

from minidgl.errors import DGLError
from minidgl.graph import Graph
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.readout import topk_nodes


class SortPooling(nn.Module):
    """Each graph's `k` nodes with the largest single feature, each with its features sorted.

    A graph of fewer nodes is padded with zeros.
    """

    def __init__(self, k: int) -> None:
        super().__init__()
        check_count("k", k, 1)
        self.k = k

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, width)` to `(batch_size, k * width)`."""
        check_nodes(self, graph, feat)
        if feat.dim() != 2:
            raise DGLError(f"feat must be (num_nodes, width), but has shape {tuple(feat.shape)}.")
        with graph.local_scope():
            # Choosing needs only each row's maximum, so only the chosen rows get sorted.
            graph.ndata["h"] = torch.cat([feat, feat.detach().amax(1, keepdim=True)], dim=1)
            chosen = topk_nodes(graph, "h", self.k, sortby=-1)[0][..., :-1]
        return chosen.sort(dim=-1).values.flatten(1)
