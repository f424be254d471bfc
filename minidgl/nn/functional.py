"""DGL's path to `edge_softmax`."""

from minidgl.ops import edge_softmax as edge_softmax
