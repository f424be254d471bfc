"""Loaders of mini-batches."""

from minidgl.dataloading import negative_sampler as negative_sampler
from minidgl.dataloading.ddp import share_graph as share_graph
from minidgl.dataloading.edges import EdgePredictionSampler as EdgePredictionSampler
from minidgl.dataloading.edges import as_edge_prediction_sampler as as_edge_prediction_sampler
from minidgl.dataloading.features import open_features as open_features
from minidgl.dataloading.features import propagate_to_file as propagate_to_file
from minidgl.dataloading.graph_loader import GraphCollator as GraphCollator
from minidgl.dataloading.graph_loader import GraphDataLoader as GraphDataLoader
from minidgl.dataloading.loader import DataLoader as DataLoader
from minidgl.dataloading.samplers import BlockSampler as BlockSampler
from minidgl.dataloading.samplers import FastGCNSampler as FastGCNSampler
from minidgl.dataloading.samplers import (
    MultiLayerFullNeighborSampler as MultiLayerFullNeighborSampler,
)
from minidgl.dataloading.samplers import MultiLayerNeighborSampler as MultiLayerNeighborSampler
from minidgl.dataloading.samplers import NeighborSampler as NeighborSampler
from minidgl.dataloading.samplers import Sampler as Sampler
from minidgl.dataloading.subgraph_samplers import ClusterGCNSampler as ClusterGCNSampler
from minidgl.dataloading.subgraph_samplers import SAINTSampler as SAINTSampler
from minidgl.dataloading.subgraph_samplers import ShaDowKHopSampler as ShaDowKHopSampler
