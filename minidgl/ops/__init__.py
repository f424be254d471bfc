"""Fused, differentiable operators on a graph and plain tensors."""

from torch.nn.functional import linear as linear

from minidgl.ops.feature_matrix import scale_rows as scale_rows
from minidgl.ops.feature_matrix import sparse_matmul as sparse_matmul
from minidgl.ops.gat_attention import attention as attention
from minidgl.ops.general import gsddmm as gsddmm
from minidgl.ops.general import gspmm as gspmm
from minidgl.ops.named import *
from minidgl.ops.segment import segment_reduce as segment_reduce
from minidgl.ops.segment import segment_softmax as segment_softmax
from minidgl.ops.softmax import edge_softmax as edge_softmax
from minidgl.ops.typed_products import gather_mm as gather_mm
from minidgl.ops.typed_products import segment_mm as segment_mm
from minidgl.ops.typed_products import typed_pairs as typed_pairs
from minidgl.ops.typed_products import typed_spmm as typed_spmm
