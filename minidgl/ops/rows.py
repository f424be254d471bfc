"""Dense steps that graph layers take between their messages."""

import torch
from torch import Tensor


def scale_rows(x: Tensor, factors: Tensor) -> Tensor:
    """Row `i` of `x` times `factors[i]`, in the dtype of `x` if that is a float."""
    out = x * factors.reshape(-1, *(1,) * (x.dim() - 1))
    return out.to(x.dtype) if x.is_floating_point() else out


def dot_rows(x: Tensor, vector: Tensor) -> Tensor:
    """`(x * vector).sum(-1, keepdim=True)`, for a `vector` with one row."""
    return (x * vector).sum(-1, keepdim=True)


def sparse_matmul(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix @ x` for a sparse matrix."""
    return torch.sparse.mm(matrix, x)
