"""Make a matrix from indices, from a diagonal or from torch's sparse tensors; and go back."""

from collections.abc import Callable, Sequence, Sized

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.topology import Topology
from minidgl.sparse.matrix import SparseMatrix, checked_matrix, checked_tensor
from minidgl.sparse.pattern import Pattern
from minidgl.structure.ids import as_ids, checked_count, extent
from minidgl.structure.parse import entry_rows
from minidgl.typing import Device, Ids

Values = Tensor | None  # by default, ones
Shape = Sequence[int] | None  # the rows and columns; by default, the least that hold the entries


def spmatrix(indices: Tensor, val: Values = None, shape: Shape = None) -> SparseMatrix:
    """The matrix with `val[i]` in row `indices[0, i]` and column `indices[1, i]`.

    `indices` is `(2, nnz)`. `val` is `(nnz,)` or `(nnz, D)`, by default ones. `shape` is the
    numbers of rows and columns, by default the least that hold the entries.

    >>> spmatrix(torch.tensor([[0, 1], [2, 0]]), torch.tensor([5.0, 7.0])).to_dense()
    tensor([[0., 0., 5.],
            [7., 0., 0.]])
    """
    indices = torch.as_tensor(indices)
    if indices.dim() != 2 or indices.shape[0] != 2:
        raise DGLError(f"indices must have shape (2, nnz), but has shape {tuple(indices.shape)}.")
    A = from_coo(indices[0], indices[1], val, shape)
    A.pattern.keep_index("coo", indices.to(A.pattern.idtype))
    return A


def from_coo(row: Ids, col: Ids, val: Values = None, shape: Shape = None) -> SparseMatrix:
    """`spmatrix`, from the `(nnz,)` rows and columns of the entries."""
    row, col = as_ids(row, "row"), as_ids(col, "col")
    if row.shape != col.shape or row.device != col.device:
        raise DGLError(
            f"row has shape {tuple(row.shape)} on {row.device} and col {tuple(col.shape)} on "
            f"{col.device}; give one of each for every entry, on one device."
        )
    needed = extent(row, "row"), extent(col, "col")
    rows, columns = _checked_shape(needed if shape is None else shape)
    if rows < needed[0] or columns < needed[1]:
        raise DGLError(f"shape is {(rows, columns)}, but the indices need at least {needed}.")
    return SparseMatrix(Pattern(Topology(row, col, rows, columns), row.dtype), val)


def from_csr(indptr: Ids, indices: Ids, val: Values = None, shape: Shape = None) -> SparseMatrix:
    """The matrix whose row `i` has entries in the columns `indices[indptr[i]:indptr[i + 1]]`."""
    return _from_compressed(0, indptr, indices, val, shape)


def from_csc(indptr: Ids, indices: Ids, val: Values = None, shape: Shape = None) -> SparseMatrix:
    """The matrix whose column `j` has entries in the rows `indices[indptr[j]:indptr[j + 1]]`."""
    return _from_compressed(1, indptr, indices, val, shape)


def _from_compressed(
    dim: int, indptr: Ids, indices: Ids, val: Values, shape: Shape
) -> SparseMatrix:
    indptr, indices = as_ids(indptr, "indptr"), as_ids(indices, "indices")
    owners = entry_rows(indptr, len(indices))
    if shape is None:
        shape = [extent(indices, "indices")] * 2
        shape[dim] = len(indptr) - 1
    elif (needed := _checked_shape(shape)[dim] + 1) != len(indptr):
        raise DGLError(f"indptr has shape ({len(indptr)},), but shape {shape} needs ({needed},).")
    row, col = (indices, owners) if dim else (owners, indices)
    A = from_coo(row, col, val, shape)
    A.pattern.keep_index(("csr", "csc")[dim], indptr, indices, None)
    return A


def val_like(mat: SparseMatrix, val: Tensor) -> SparseMatrix:
    """The entries of `mat` with new values, `(nnz,)` or `(nnz, D)`. The indices are shared."""
    return SparseMatrix(checked_matrix(mat, "mat").pattern, val)


def diag(val: Tensor, shape: Shape = None) -> SparseMatrix:
    """The matrix with `val`, `(N,)` or `(N, D)`, on its diagonal. `N` is the lesser of `shape`."""
    count = checked_tensor(val, "val").shape[:1].numel()
    rows, columns = _checked_shape((count, count) if shape is None else shape)
    ids = torch.arange(min(rows, columns), dtype=torch.int32, device=val.device)
    return SparseMatrix(Pattern(Topology(ids, ids, rows, columns), torch.int64, diagonal=True), val)


def identity(
    shape: Sequence[int],
    d: int | None = None,
    dtype: torch.dtype | None = None,
    device: Device | None = None,
) -> SparseMatrix:
    """The matrix with ones on its diagonal, or with vectors of `d` ones."""
    size = min(_checked_shape(shape)), *([] if d is None else [checked_count(d, "d")])
    return diag(torch.ones(size, dtype=dtype, device=device), shape)


def _checked_shape(shape: Shape) -> tuple[int, int]:
    if not isinstance(shape, Sized) or len(shape) != 2:
        raise DGLError(f"shape must be the numbers of rows and of columns, but is {shape!r}.")
    return checked_count(shape[0], "shape[0]"), checked_count(shape[1], "shape[1]")


def from_torch_sparse(torch_sparse_tensor: Tensor) -> SparseMatrix:
    """The matrix of a COO, CSR or CSC tensor, whose values it shares."""
    x, layouts = torch_sparse_tensor, (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    check_option("torch_sparse_tensor.layout", getattr(x, "layout", None), layouts)
    if x.layout is torch.sparse_csr:
        return from_csr(x.crow_indices(), x.col_indices(), x.values(), x.shape[:2])
    if x.layout is torch.sparse_csc:
        return from_csc(x.ccol_indices(), x.row_indices(), x.values(), x.shape[:2])
    if x.requires_grad:  # only `values()` has a gradient, and it needs distinct entries
        x = x.coalesce()
    return spmatrix(x._indices(), x.values() if x.requires_grad else x._values(), x.shape[:2])


def to_torch_sparse_coo(spmat: SparseMatrix) -> Tensor:
    """The matrix as torch's COO tensor, with its entries as they are."""
    return _to_torch(torch.sparse_coo_tensor, spmat, checked_matrix(spmat, "spmat").indices())


def to_torch_sparse_csr(spmat: SparseMatrix) -> Tensor:
    """The matrix as torch's CSR tensor. It is coalesced, as torch requires."""
    A = checked_matrix(spmat, "spmat").coalesce()
    return _to_torch(torch.sparse_csr_tensor, A, *A.csr()[:2])


def to_torch_sparse_csc(spmat: SparseMatrix) -> Tensor:
    """The matrix as torch's CSC tensor. It is coalesced, as torch requires."""
    transposed = checked_matrix(spmat, "spmat").T
    A = spmat if transposed.pattern.is_coalesced else transposed.coalesce().T
    return _to_torch(torch.sparse_csc_tensor, A, *A.csc()[:2])


def _to_torch(make: Callable[..., Tensor], A: SparseMatrix, *index: Tensor) -> Tensor:
    return make(*index, A._read(), (*A.shape, *A._val_shape), check_invariants=False)
