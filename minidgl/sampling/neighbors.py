"""A random few of each node's edges."""

from minidgl.graph import Graph
from minidgl.methods.as_function import as_function

sample_neighbors = as_function(Graph.sample_neighbors, __name__)
