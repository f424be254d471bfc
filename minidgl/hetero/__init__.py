"""Graphs with several node types and relations, and the ways to and from ordinary graphs."""

from minidgl.base import ETYPE, NTYPE
from minidgl.hetero.graph import HeteroGraph as HeteroGraph
from minidgl.hetero.graph import graph_of as graph_of
from minidgl.hetero.homogeneous import to_heterogeneous, to_homogeneous
from minidgl.methods.across_relations import CrossReducer as CrossReducer
from minidgl.utils import apply_each

__all__ = ["ETYPE", "NTYPE", "apply_each", "to_heterogeneous", "to_homogeneous"]
