"""SortPooling, by Zhang et al. (2018), in DGL's variant."""

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.input_checks import (
    check_count,
    check_nodes,
)
from minidgl.nn.layer import (
    Layer,
)
from minidgl.runtime import private
from minidgl.transforms.readout import broadcast_nodes


class SortPooling(Layer):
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
        sizes = graph.batch_num_nodes().long()
        if feat.shape[0] == 0:
            return feat.new_zeros(sizes.shape[0], self.k * feat.shape[1])
        # Rank the nodes by their maximum, then group them by graph. Only the chosen get sorted.
        stable = {} if private.in_export() else {"stable": True}  # ONNX's has no option
        order = feat.detach().amax(1).argsort(descending=True, **stable)
        owner = broadcast_nodes(graph, torch.arange(sizes.shape[0], device=feat.device))
        order = order[(owner[order] * feat.shape[0] + torch.ones_like(order).cumsum(0)).argsort()]
        ranks = torch.arange(self.k, device=feat.device)
        slots = ((sizes.cumsum(0) - sizes)[:, None] + ranks).clamp(max=feat.shape[0] - 1)
        chosen = feat.index_select(0, order[slots.flatten()]).sort(dim=1).values
        padding = (ranks >= sizes[:, None]).view(-1, 1)
        return chosen.masked_fill(padding, 0).view(sizes.shape[0], -1)
