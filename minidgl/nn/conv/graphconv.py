"""The graph convolution of Kipf and Welling (2017), which is part of the core."""

from minidgl.core.layers import GraphConv as GraphConv
