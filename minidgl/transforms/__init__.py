"""Functions and objects that make one graph from another."""

from minidgl.convert import bipartite_from_scipy, to_networkx
from minidgl.transforms import derived, encodings, functional, modules
from minidgl.transforms.adjacency_algebra import adj_product_graph, adj_sum_graph
from minidgl.transforms.arranging import merge, reorder_graph, slice_batch
from minidgl.transforms.derived import *
from minidgl.transforms.distances import khop_adj, shortest_dist
from minidgl.transforms.encodings import *
from minidgl.transforms.functional import *
from minidgl.transforms.modules import *
from minidgl.transforms.partition import metis_partition, metis_partition_assignment
from minidgl.transforms.points import knn_graph, radius_graph, segmented_knn_graph

__all__ = [
    "adj_product_graph",
    "adj_sum_graph",
    "bipartite_from_scipy",
    "khop_adj",
    "knn_graph",
    "merge",
    "metis_partition",
    "metis_partition_assignment",
    "radius_graph",
    "reorder_graph",
    "segmented_knn_graph",
    "shortest_dist",
    "slice_batch",
    "to_networkx",
]
for _module in derived, encodings, functional, modules:
    __all__ += vars(_module)["__all__"]
