"""The atomic convolution of Gomes et al. (2017)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_edges, check_nodes
from minidgl.nn.layer import Layer


class RadialPooling(Layer):
    """K filters of a distance r: exp(-γ (r - μ)²), faded by a cosine to 0 at the cutoff."""

    def __init__(
        self, interaction_cutoffs: Tensor, rbf_kernel_means: Tensor, rbf_kernel_scaling: Tensor
    ) -> None:
        super().__init__()
        self.interaction_cutoffs = nn.Parameter(interaction_cutoffs.reshape(-1, 1, 1))
        self.rbf_kernel_means = nn.Parameter(rbf_kernel_means.reshape(-1, 1, 1))
        self.rbf_kernel_scaling = nn.Parameter(rbf_kernel_scaling.reshape(-1, 1, 1))

    def forward(self, distances: Tensor) -> Tensor:
        """`(num_edges, 1)` to `(K, num_edges, 1)`."""
        bump = (-self.rbf_kernel_scaling * (distances - self.rbf_kernel_means).square()).exp()
        fade = (1 + (torch.pi * distances / self.interaction_cutoffs).cos()) / 2
        return bump * torch.where(distances <= self.interaction_cutoffs, fade, 0)


class AtomicConv(Layer):
    """For each kind of atom and each radial filter, the filter's sum over neighbours of that kind.

    The first three arguments hold a number for each of K filters. `features_to_use` lists the
    atomic numbers to tell apart; without it, each neighbour counts by its features.
    """

    def __init__(
        self,
        interaction_cutoffs: Tensor,
        rbf_kernel_means: Tensor,
        rbf_kernel_scaling: Tensor,
        features_to_use: Tensor | None = None,
    ) -> None:
        super().__init__()
        filters = interaction_cutoffs, rbf_kernel_means, rbf_kernel_scaling
        self.radial_pooling = RadialPooling(*filters)
        self.num_channels = 1 if features_to_use is None else len(features_to_use)
        kinds = features_to_use
        self.features_to_use = None if kinds is None else nn.Parameter(kinds, requires_grad=False)

    def forward(self, graph: Graph, feat: Tensor, distances: Tensor) -> Tensor:
        """`(num_nodes, 1)` atomic numbers and `(num_edges, 1)` to `(num_nodes, kinds * K)`."""
        check_nodes(self, graph, feat)
        check_edges(graph, distances, "distances", 1)
        filters = self.radial_pooling(distances.reshape(-1, 1)).permute(1, 2, 0)
        filters = filters.to(feat.dtype) if feat.is_floating_point() else filters
        kinds = feat[:, None] if feat.dim() == 1 else feat
        if self.features_to_use is not None:
            kinds = (kinds == self.features_to_use).to(filters.dtype)
        with graph.local_scope():
            graph.ndata["kinds"], graph.edata["filters"] = kinds.unsqueeze(-1), filters
            graph.update_all(fn.u_mul_e("kinds", "filters", "m"), fn.sum("m", "out"))
            return graph.ndata["out"].flatten(1)
