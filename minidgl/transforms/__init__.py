"""Functions and objects that make one graph from another."""

from minidgl.convert import bipartite_from_scipy as bipartite_from_scipy
from minidgl.convert import to_networkx as to_networkx
from minidgl.runtime.imports import export_definitions
from minidgl.transforms import functional as functional
from minidgl.transforms.arranging import merge as merge
from minidgl.transforms.arranging import reorder_graph as reorder_graph
from minidgl.transforms.arranging import slice_batch as slice_batch
from minidgl.transforms.derived import *
from minidgl.transforms.distances import khop_adj as khop_adj
from minidgl.transforms.distances import shortest_dist as shortest_dist
from minidgl.transforms.encodings import *
from minidgl.transforms.functional import *
from minidgl.transforms.modules import *
from minidgl.transforms.partition import metis_partition as metis_partition
from minidgl.transforms.partition import metis_partition_assignment as metis_partition_assignment
from minidgl.transforms.points import knn_graph as knn_graph
from minidgl.transforms.points import radius_graph as radius_graph
from minidgl.transforms.points import segmented_knn_graph as segmented_knn_graph

export_definitions(globals())
