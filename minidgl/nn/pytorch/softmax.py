"""DGL's oldest path to `edge_softmax`."""

from minidgl.nn.functional import edge_softmax as edge_softmax
