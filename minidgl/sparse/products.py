"""Matrix products. With a dense matrix or a diagonal one, each is a pass over the edges."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl import ops, record
from minidgl.base import DGLError
from minidgl.sparse import sparse_product
from minidgl.sparse.convert import diag
from minidgl.sparse.matrix import Operand, SparseMatrix, checked_matrix, checked_tensor
from minidgl.sparse.pattern import Pattern


def matmul(A: SparseMatrix | Tensor, B: Operand) -> Operand:
    """`A @ B`: `spspmm` of two sparse matrices, and `spmm` of a sparse and a dense one."""
    if isinstance(B, SparseMatrix):
        return spspmm(checked_matrix(A, "A"), B)
    return torch.matmul(A, B) if isinstance(A, Tensor) else spmm(A, B)


def spmm(A: SparseMatrix, X: Tensor) -> Tensor:
    """`A @ X`: each entry sends its column's row of `X`, times its value, to its own row.

    For `A` of shape `(L, M)`, `X` is `(M,)` or `(M, N)`, and the result `(L,)` or `(L, N)`. If
    the values are vectors of size `K`, there are `K` products: `(M, N, K)` gives `(L, N, K)`.

    >>> import minidgl
    >>> minidgl.graph(([0, 1], [2, 2])).adj().T @ torch.tensor([1.0, 2.0, 4.0])
    tensor([0., 0., 3.])
    """
    columns, batch = checked_matrix(A, "A").shape[1], A._val_shape
    shape = tuple(checked_tensor(X, "X").shape)
    if shape[:1] != (columns,) or shape[2:] != batch:
        needed = f"({columns}, N, {batch[0]})" if batch else f"({columns},) or ({columns}, N)"
        raise DGLError(f"Cannot multiply {A._describe()} by X of shape {shape}: it needs {needed}.")
    if not A._stored and X.dtype is A.dtype:
        message, out = "copy_u", ops.gspmm(A.pattern.reverse, "copy_lhs", "sum", X, None)
    else:
        message, out = "u_mul_e", ops.gspmm(A.pattern.reverse, "mul", "sum", X, A._read())
    record.add(record.Call(message, "sum", [f"{message}_sum"]))
    return out


def sddmm(A: SparseMatrix, X1: Tensor, X2: Tensor) -> SparseMatrix:
    """`(X1 @ X2) * A`, computed at the entries of `A` alone.

    For `A` of shape `(L, N)`, `X1` is `(L, M)` and `X2` is `(M, N)`; if `M` is 1, they may be
    `(L,)` and `(N,)`. With `(L, M, K)` and `(M, N, K)`, the result has vectors of size `K`.
    """
    rows, columns = checked_matrix(A, "A").shape
    shapes = tuple(checked_tensor(X1, "X1").shape), tuple(checked_tensor(X2, "X2").shape)
    X1, X2 = X1[:, None] if X1.dim() == 1 else X1, X2[None] if X2.dim() == 1 else X2
    inner, batch = X1.shape[1:2], X1.shape[2:3]
    needed = (rows, *inner, *batch), (*inner, columns, *batch)
    if (X1.shape, X2.shape) != needed or A._val_shape not in ((), batch):
        raise DGLError(
            f"X1 has shape {shapes[0]} and X2 {shapes[1]}, but {A._describe()} needs ({rows}, M) "
            f"and (M, {columns}), both with a last axis K for values that are vectors of size K."
        )
    dots = ops.gsddmm(A.pattern.topology, "dot", X1.movedim(1, -1), X2.movedim(0, -1)).squeeze(-1)
    if A._stored:
        dots = dots * (A.val[:, None] if A.val.dim() < dots.dim() else A.val)
    return SparseMatrix(A.pattern, dots)


bspmm, bsddmm = spmm, sddmm


def spspmm(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """`A @ B` for sparse `(L, M)` and `(M, N)`, whose values are numbers.

    A square diagonal matrix only scales the other's values. Otherwise neither may have repeated
    entries, and the result has one wherever a path leads through both.
    """
    A, B = checked_matrix(A, "A"), checked_matrix(B, "B")
    if A.shape[1] != B.shape[0] or A._val_shape or B._val_shape or A.device != B.device:
        raise DGLError(
            f"Cannot multiply {A._describe()} by {B._describe()}: they need shapes (L, M) and "
            "(M, N), a number for each entry, and one device."
        )
    if A.is_diag() and B.is_diag():
        shape, both = (A.shape[0], B.shape[1]), min(A.nnz, B.nnz)
        return diag(F.pad(A.val[:both] * B.val[:both], (0, min(shape) - both)), shape)
    for D, other, end in (A, B, "u"), (B, A, "v"):
        if D.is_diag() and D.shape[0] == D.shape[1]:
            val = ops.gsddmm(other.pattern.topology, "mul", D.val, other._read(), end, "e")
            return SparseMatrix(other.pattern, val)
    if A.has_duplicate() or B.has_duplicate():
        name = "A" if A.has_duplicate() else "B"
        raise DGLError(f"In A @ B, {name} has repeated entries. Add them up: {name}.coalesce().")
    left, right = A.pattern.topology, B.pattern.topology
    product, val = sparse_product.multiply(left, right, A._read(), B._read())
    pattern = Pattern(product, A.pattern.idtype)
    pattern.has_duplicate = False
    return SparseMatrix(pattern, val)
