"""A matrix's operators and reductions as functions, and its arithmetic with a row or a column."""

from torch import Tensor

from minidgl import ops
from minidgl.base import DGLError, check_option
from minidgl.sparse.matrix import Scalar, SparseMatrix, checked_matrix

neg, inv, softmax = SparseMatrix.neg, SparseMatrix.inv, SparseMatrix.softmax
reduce, sum, sprod = SparseMatrix.reduce, SparseMatrix.sum, SparseMatrix.sprod
smax, smin, smean = SparseMatrix.smax, SparseMatrix.smin, SparseMatrix.smean


def add(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """`A + B`, coalesced, with an entry wherever either has one."""
    return A + B


def sub(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """`A - B`, coalesced, with an entry wherever either has one."""
    return A - B


def mul(A: SparseMatrix | Scalar, B: SparseMatrix | Scalar) -> SparseMatrix:
    """`A * B`, entry by entry, with an entry wherever both have one. Either may be a number."""
    return A * B  # type: ignore[return-value]


def div(A: SparseMatrix, B: SparseMatrix | Scalar) -> SparseMatrix:
    """`A / B`, where `B` is a number or has entries at the same places."""
    return A / B


def power(A: SparseMatrix, scalar: Scalar) -> SparseMatrix:
    """`A ** scalar`, of each stored entry."""
    return A**scalar


def sp_broadcast_v(A: SparseMatrix, v: Tensor, op: str) -> SparseMatrix:
    """`op` (`add`, `sub`, `mul` or `truediv`) of each stored entry and an element of `v`.

    If `A` is `(L, M)`, then `v` is `(L, 1)` for an element per row, and `(1, M)` or `(M,)` for
    one per column.
    """
    check_option("op", op, ("add", "sub", "mul", "truediv"))
    rows, columns = checked_matrix(A, "A").shape
    places = {(rows, 1): "u", (1, columns): "v", (columns,): "v"}
    if (shape := tuple(getattr(v, "shape", ()))) not in places:
        raise DGLError(f"v has shape {shape}, but {A._describe()} needs one of {list(places)}.")
    op, topology = op.removeprefix("true"), A.pattern.topology
    val = ops.gsddmm(topology, op, A._read(), v.flatten(), "e", places[shape])
    return SparseMatrix(A.pattern, val)


def sp_add_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """`sp_broadcast_v(A, v, "add")`."""
    return sp_broadcast_v(A, v, "add")


def sp_sub_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """`sp_broadcast_v(A, v, "sub")`."""
    return sp_broadcast_v(A, v, "sub")


def sp_mul_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """`sp_broadcast_v(A, v, "mul")`."""
    return sp_broadcast_v(A, v, "mul")


def sp_div_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """`sp_broadcast_v(A, v, "truediv")`."""
    return sp_broadcast_v(A, v, "truediv")
