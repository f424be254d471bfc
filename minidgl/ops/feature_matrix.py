"""Operators on a matrix of features alone, which take no graph."""

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.ops.general import gspmm
from minidgl.structure.parse import Parsed, topology_from


def scale_rows(x: Tensor, factors: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x * factors[:, None] + bias`, in the dtype of `x` if that is a float.

    `x` is `(rows, ...)`, `factors` has one number for each row, and `bias` one for each column.

    >>> scale_rows(torch.ones(2, 2), torch.tensor([2.0, 3.0]))
    tensor([[2., 2.],
            [3., 3.]])
    """
    if factors.numel() != x.shape[0] or (bias is not None and bias.shape != x.shape[-1:]):
        raise DGLError(
            f"x has shape {tuple(x.shape)}, so it needs {x.shape[0]} factors and a bias of "
            f"{x.shape[-1]}, but got {tuple(factors.shape)} and "
            f"{None if bias is None else tuple(bias.shape)}."
        )
    factors = factors.reshape(-1, *(1,) * (x.dim() - 1))
    out = x * factors if bias is None else torch.addcmul(bias, x, factors)
    return out.to(x.dtype) if x.is_floating_point() else out


def sparse_matmul(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix @ x`, for a sparse `(n, k)` matrix in any layout and a dense `(k, ...)` tensor.

    Each stored entry is an edge from its column to its row, so this is `u_mul_e_sum`.
    """
    if matrix.layout is torch.strided or matrix.dim() != 2 or matrix.dense_dim():
        raise DGLError(
            f"matrix must be sparse in both of two axes, but is {matrix.layout} of shape "
            f"{tuple(matrix.shape)}."
        )
    if matrix.layout is torch.sparse_csr:
        values, edges = matrix.values(), (matrix.crow_indices(), matrix.col_indices(), ())
        topology, _ = topology_from(("csc", edges), tuple(matrix.shape)[::-1], None, None)
    else:
        matrix = matrix.to_sparse_coo().coalesce()
        (rows, columns), values = matrix.indices(), matrix.values()
        topology, _ = topology_from(Parsed(columns, rows), tuple(matrix.shape)[::-1], None, None)
    return gspmm(topology, "mul", "sum", x, values)
