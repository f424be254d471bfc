"""Blocks, and the samplers that make them."""

from minidgl.convert import create_block
from minidgl.sampling.blocks import to_block
from minidgl.sampling.negative import (
    global_uniform_negative_sampling as global_uniform_negative_sampling,
)
from minidgl.sampling.neighbors import sample_neighbors as sample_neighbors
from minidgl.sampling.node2vec import node2vec_random_walk as node2vec_random_walk
from minidgl.sampling.node2vec import pack_traces as pack_traces
from minidgl.sampling.pinsage import PinSAGESampler as PinSAGESampler
from minidgl.sampling.pinsage import RandomWalkNeighborSampler as RandomWalkNeighborSampler
from minidgl.sampling.topk import select_topk as select_topk
from minidgl.sampling.walks import random_walk as random_walk

__all__ = ["create_block", "to_block"]  # those that are at the top level too
