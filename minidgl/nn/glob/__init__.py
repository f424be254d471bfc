"""Global pooling: a row for each graph of a batch, from the rows of its nodes."""

from minidgl.nn.glob.attention import GlobalAttentionPooling
from minidgl.nn.glob.plain import AvgPooling, MaxPooling, SumPooling
from minidgl.nn.glob.set2set import Set2Set
from minidgl.nn.glob.sortpooling import SortPooling
from minidgl.nn.glob.weighted import WeightAndSum

__all__ = [
    "AvgPooling",
    "GlobalAttentionPooling",
    "MaxPooling",
    "Set2Set",
    "SortPooling",
    "SumPooling",
    "WeightAndSum",
]
