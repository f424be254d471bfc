"""Loaders of mini-batches."""

from minidgl.dataloading import negative_sampler
from minidgl.dataloading.edges import EdgePredictionSampler, as_edge_prediction_sampler
from minidgl.dataloading.fastgcn import FastGCNSampler
from minidgl.dataloading.features import open_features, propagate_to_file
from minidgl.dataloading.graph_loader import GraphCollator, GraphDataLoader
from minidgl.dataloading.loader import DataLoader
from minidgl.dataloading.ranks import share_graph
from minidgl.dataloading.samplers import (
    BlockSampler,
    MultiLayerFullNeighborSampler,
    MultiLayerNeighborSampler,
    NeighborSampler,
    Sampler,
)
from minidgl.dataloading.subgraph_samplers import ClusterGCNSampler, SAINTSampler, ShaDowKHopSampler

__all__ = [
    "BlockSampler",
    "ClusterGCNSampler",
    "DataLoader",
    "EdgePredictionSampler",
    "FastGCNSampler",
    "GraphCollator",
    "GraphDataLoader",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "SAINTSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "as_edge_prediction_sampler",
    "negative_sampler",
    "open_features",
    "propagate_to_file",
    "share_graph",
]
