"""Run programs that were written for DGL."""

from minidgl.compat import backend, paths
from minidgl.compat.alias import alias_as_dgl
from minidgl.compat.backend import backend_name
from minidgl.graph import Graph

__all__ = ["DGLHeteroGraph", "alias_as_dgl", "backend", "backend_name"]

DGLHeteroGraph = Graph

paths.install()
