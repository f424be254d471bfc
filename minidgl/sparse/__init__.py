"""Sparse matrices, with the names of `dgl.sparse`: a graph's edges, and a value on each.

>>> import torch
>>> A = spmatrix(torch.tensor([[0, 1], [1, 0]])) + identity((2, 2))
>>> D = diag(A.sum(1)) ** -0.5
>>> D @ A @ D @ torch.tensor([2.0, 4.0])
tensor([3.0000, 3.0000])
"""

from minidgl.sparse.convert import *
from minidgl.sparse.elementwise import *
from minidgl.sparse.matrix import SparseMatrix
from minidgl.sparse.products import *

# All that those modules define, but for what they share among themselves.
_OURS = {name for name, x in vars().items() if getattr(x, "__module__", "").startswith(__name__)}
__all__ = sorted(_OURS - {"Pattern", "checked_matrix", "checked_tensor", "Operand"})
