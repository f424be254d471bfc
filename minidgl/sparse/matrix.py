"""`SparseMatrix`: a `Pattern` and its values. Methods that compute are calls of `minidgl.ops`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Number
from textwrap import indent
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from minidgl import ops
from minidgl.base import DGLError, check_option
from minidgl.core.topology import Topology
from minidgl.runtime.memory import lasting
from minidgl.sparse.pattern import Pattern
from minidgl.structure import edge_lookup, neighbor_sampling, numpy_view, renumber
from minidgl.typing import Device, Ids

Scalar = float | Tensor  # a number, or a tensor without axes
Operand = TypeVar("Operand", Tensor, "SparseMatrix")  # a product is of its second factor's kind

_REDUCERS = {"sum": "sum", "smax": "max", "smin": "min", "smean": "mean", "sprod": "prod"}
# Not Tensor.matmul: torch.compile presents `A @ x` as that, with the operands swapped.
_TORCH_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul)
_NOT_A_TENSOR = (
    "is for torch's tensors, and this is a minidgl.sparse.SparseMatrix. Use its val and indices(), "
    "or get a tensor from g.adj_external() or minidgl.sparse.to_torch_sparse_coo(A)."
)


def _conversion(target: str | torch.dtype) -> Callable[[SparseMatrix], SparseMatrix]:
    def method(self: SparseMatrix) -> SparseMatrix:
        return self.to(target)

    method.__doc__ = f"`to({target!r})`."
    return method


class SparseMatrix:
    """A matrix of `nnz` entries, each a number or a vector. Repeated entries add up.

    Make one with `spmatrix`, `diag` or `g.adj()`. Every result is differentiable in `val`.
    """

    def __init__(self, pattern: Pattern, val: Tensor | None = None) -> None:
        self.pattern = pattern
        self.shape = pattern.topology.num_src, pattern.topology.num_dst
        """The numbers of rows and of columns."""
        self.nnz = pattern.topology.num_edges
        """The number of entries."""
        self.device = pattern.topology.device
        """Where the values and indices are."""
        # While the values are ones that nobody has asked for, `A @ X` only copies and sums.
        # This list is then empty. Transposes share it.
        self._stored = [] if val is None else [self._checked(val)]

    def _checked(self, val: object) -> Tensor:
        val, nnz = checked_tensor(val, "val"), self.nnz
        if val.dim() not in (1, 2) or val.shape[0] != nnz or val.device != self.device:
            raise DGLError(
                f"val has shape {tuple(val.shape)} on {val.device}, but this matrix of shape "
                f"{self.shape} needs ({nnz},) or ({nnz}, D) on {self.device}: a row for each entry."
            )
        return val

    @property
    def val(self) -> Tensor:
        """The values, `(nnz,)` or `(nnz, D)`."""
        if not self._stored:
            self._stored.append(lasting(self._read))
        return self._stored[0]

    def _read(self) -> Tensor:
        return self._stored[0] if self._stored else torch.ones(self.nnz, device=self.device)

    @property
    def _val_shape(self) -> tuple[int, ...]:
        return tuple(self._stored[0].shape[1:]) if self._stored else ()

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self._stored[0].dtype if self._stored else torch.get_default_dtype()

    @property
    def row(self) -> Tensor:
        """The row of each entry, `(nnz,)`."""
        return self.indices()[0]

    @property
    def col(self) -> Tensor:
        """The column of each entry, `(nnz,)`."""
        return self.indices()[1]

    def indices(self) -> Tensor:
        """`row` and `col` as one `(2, nnz)` tensor."""
        return self.pattern.index("coo")[0]

    def coo(self) -> tuple[Tensor, Tensor]:
        """`row` and `col`."""
        return self.row, self.col

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Where each row starts, the columns, and their places in `val` (or None: in order)."""
        return self.pattern.index("csr")

    def csc(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Where each column starts, the rows, and their places in `val` (or None: in order)."""
        return self.pattern.index("csc")

    def to_dense(self) -> Tensor:
        """A tensor of `shape`, with a last axis `D` if the values are vectors."""
        (rows, columns), topology, val = self.shape, self.pattern.topology, self._read()
        places = topology.src.long() * columns + topology.dst
        flat = val.new_zeros(rows * columns, *self._val_shape).index_add_(0, places, val)
        return flat.view(rows, columns, *self._val_shape)

    def transpose(self) -> SparseMatrix:
        """The transpose, which shares the values and indices. Also `T` and `t()`."""
        pattern = self.pattern
        other = SparseMatrix(Pattern(pattern.reverse, pattern.idtype, pattern.diagonal))
        other._stored, other.pattern.reverse = self._stored, pattern.topology
        return other

    t = transpose
    T = property(transpose)

    def is_diag(self) -> bool:
        """Whether this was made as a diagonal matrix, by `diag` or `identity` or from those."""
        return self.pattern.diagonal

    def has_duplicate(self) -> bool:
        """Whether two entries have the same row and column."""
        return self.pattern.has_duplicate

    def coalesce(self) -> SparseMatrix:
        """The same matrix with repeated entries added up, sorted by row and then by column."""
        if self.pattern.is_coalesced:
            return self
        row, col, counts, entries = edge_lookup.merged(self.pattern.topology)
        val = self._at(entries)
        if len(row) < self.nnz:
            places = numpy_view.tensor(np.arange(len(row)).repeat(counts), self.device)
            val = val.new_zeros(len(row), *self._val_shape).index_add_(0, places, val)
        return self._with_entries((row, col), self.shape, val)

    def _at(self, entries: np.ndarray) -> Tensor:
        if not self._stored:
            return torch.ones(len(entries), device=self.device)
        return self.val.index_select(0, numpy_view.tensor(entries, self.device, None))

    def _with_entries(self, ids: Any, shape: Any, val: Tensor | None) -> SparseMatrix:
        """A matrix on the same device, which keeps `ids`: two arrays of rows and columns."""
        topology = numpy_view.topology_of(ids[0], ids[1], shape[0], shape[1], self.pattern.topology)
        return SparseMatrix(Pattern(topology, self.pattern.idtype), val)

    # Arithmetic

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        if self._lines_up_with(other, "add"):
            return SparseMatrix(self.pattern, self._read() + other._read()).coalesce()
        ids = np.hstack([numpy_view.ends(x.pattern.topology) for x in (self, other)])
        val = torch.cat([self._read(), other._read()])
        return self._with_entries(ids, self.shape, val).coalesce()

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self + -other if isinstance(other, SparseMatrix) else NotImplemented

    def __mul__(self, other: SparseMatrix | Scalar) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return self._with_scalar(operator.mul, other)
        if self._lines_up_with(other, "multiply") and not self.has_duplicate():
            return SparseMatrix(self.pattern, self._read() * other._read()).coalesce()
        (A, B), (in_A, in_B) = self._shared(other)
        ids = [x.take(in_A) for x in numpy_view.ends(A.pattern.topology)]
        return A._with_entries(ids, A.shape, A._at(in_A) * B._at(in_B))

    __rmul__ = __mul__

    def __truediv__(self, other: SparseMatrix | Scalar) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return self._with_scalar(operator.truediv, other)
        if self._lines_up_with(other, "divide") and not self.has_duplicate():
            return SparseMatrix(self.pattern, self._read() / other._read())
        (A, B), (in_A, in_B) = self._shared(other)
        if not A.nnz == B.nnz == len(in_A):
            raise DGLError(
                f"A / B needs entries at the same places, but A has {A.nnz}, B has {B.nnz}, and "
                f"they share {len(in_A)}. For those that they share, use A * B ** -1."
            )
        return SparseMatrix(A.pattern, A._read() / B._at(in_B.take(in_A.argsort())))

    def __pow__(self, exponent: Scalar) -> SparseMatrix:
        return self._with_scalar(operator.pow, exponent)

    def neg(A) -> SparseMatrix:
        """`-A`."""
        return SparseMatrix(checked_matrix(A, "A").pattern, -A._read())

    __neg__ = neg

    def inv(A) -> SparseMatrix:
        """The inverse of a square diagonal matrix of numbers."""
        if not checked_matrix(A, "A").is_diag() or A.shape[0] != A.shape[1] or A._val_shape:
            raise DGLError(f"inv needs a square diag() of numbers, but got {A._describe()}.")
        return SparseMatrix(A.pattern, 1 / A._read())

    def _with_scalar(self, op: Callable[[Tensor, Any], Tensor], x: object) -> SparseMatrix:
        return SparseMatrix(self.pattern, op(self._read(), x)) if is_scalar(x) else NotImplemented

    def _shared(self, other: SparseMatrix) -> tuple[list[SparseMatrix], list[np.ndarray]]:
        """Both matrices without repeats, and each one's entries at the places that both have."""
        pair = [x.coalesce() if x.has_duplicate() else x for x in (self, other)]
        a, b = (edge_lookup.by_ends(x.pattern.topology) for x in pair)
        _, in_a, in_b = np.intersect1d(a.keys, b.keys, assume_unique=True, return_indices=True)
        return pair, [a.eids.take(in_a), b.eids.take(in_b)]

    def _lines_up_with(self, other: SparseMatrix, verb: str) -> bool:
        """Check that the two can be combined. Are their entries known to be at the same places?"""
        if len({(x.shape, x._val_shape, x.device) for x in (self, other)}) > 1:
            raise DGLError(
                f"Cannot {verb} {self._describe()} and {other._describe()} entry by entry: "
                "they need the same shape, size of a value and device."
            )
        same = self.pattern.topology is other.pattern.topology
        return same or (self.is_diag() and other.is_diag())

    def __matmul__(self, other: Operand) -> Operand:
        from minidgl.sparse.products import matmul  # which imports this module

        return matmul(self, other)

    # Reductions. They are the package's functions too, where DGL calls the matrix `input`.

    def reduce(input, dim: int | None = None, rtype: str = "sum") -> Tensor:
        """`sum`, `smax`, `smin`, `smean` or `sprod`, by name, of the entries that are stored.

        `dim=0` gives a result for each column, `dim=1` for each row, and None one for the whole
        matrix. A row or column without entries gives 0.
        """
        check_option("rtype", rtype, _REDUCERS)
        val, reducer = checked_matrix(input, "input")._read(), _REDUCERS[rtype]
        if dim is None:
            if reducer == "mean" and not val.is_floating_point():  # which torch refuses
                return val.sum(0) / len(val)
            return getattr(val, {"max": "amax", "min": "amin"}.get(reducer, reducer))(0)
        topology = input.pattern.reverse if _axis(dim) else input.pattern.topology
        if reducer != "prod":
            return ops.gspmm(topology, "copy_rhs", reducer, None, val)
        places = topology.dst.long().view(-1, *[1] * len(input._val_shape)).expand_as(val)
        zeros = val.new_zeros(topology.num_dst, *input._val_shape)
        return zeros.scatter_reduce(0, places, val, "prod", include_self=False)

    def sum(input, dim: int | None = None) -> Tensor:
        """The sum of each column (`dim=0`), of each row (`dim=1`) or of all entries."""
        return SparseMatrix.reduce(input, dim, "sum")

    def smax(input, dim: int | None = None) -> Tensor:
        """The largest stored entry; see `reduce`."""
        return SparseMatrix.reduce(input, dim, "smax")

    def smin(input, dim: int | None = None) -> Tensor:
        """The smallest stored entry; see `reduce`."""
        return SparseMatrix.reduce(input, dim, "smin")

    def smean(input, dim: int | None = None) -> Tensor:
        """The mean of the stored entries; see `reduce`."""
        return SparseMatrix.reduce(input, dim, "smean")

    def sprod(input, dim: int | None = None) -> Tensor:
        """The product of the stored entries; see `reduce`."""
        return SparseMatrix.reduce(input, dim, "sprod")

    def softmax(input, dim: int = 1) -> SparseMatrix:
        """Softmax over the stored entries of each row, or with `dim=0` of each column."""
        pattern = checked_matrix(input, "input").pattern
        topology = pattern.reverse if _axis(dim) else pattern.topology
        return SparseMatrix(pattern, ops.edge_softmax(topology, input._read()))

    # Parts

    def index_select(self, dim: int, index: Ids) -> SparseMatrix:
        """The rows (`dim=0`) or columns (`dim=1`) `index`: ids, in that order, or a slice."""
        dim = _axis(dim)
        ids, topology = self._checked_ids(dim, index, "index"), self.pattern.topology
        _, others, entries = renumber.incident(topology, "uv"[dim], ids)
        counts = numpy_view.array(topology.degrees("uv"[dim])).take(ids)
        return self._part(dim, len(ids), np.arange(len(ids)).repeat(counts), others, entries)

    range_select = index_select

    def sample(
        self,
        dim: int,
        fanout: int,
        ids: Ids | None = None,
        replace: bool = False,
        bias: bool = False,
    ) -> SparseMatrix:
        """The rows (`dim=0`) or columns `ids`, or all, each with up to `fanout` random entries.

        A `fanout` of -1 takes every entry. With `replace` an entry may be drawn again, and with
        `bias` its chance is proportional to its value.
        """
        dim, fanout = _axis(dim), neighbor_sampling.checked_fanout(fanout, "fanout")
        if bias and self._val_shape:
            raise DGLError(f"bias needs a number for each entry, but got {self._describe()}.")
        seeds = self._checked_ids(dim, slice(None) if ids is None else ids, "ids")
        weights = neighbor_sampling.numbers_of(self.val) if bias and self._stored else None
        topology, end = self.pattern.topology, "uv"[dim]
        picked = neighbor_sampling.pick(topology, end, seeds, fanout, replace, weights)
        return self._part(dim, len(seeds), picked.owners, picked.ends, picked.eids())

    def _part(self, dim: int, size: int, ids: Any, others: Any, entries: Any) -> SparseMatrix:
        """Some `entries`, at new `ids` along `dim`, where there are now `size`."""
        val, order = self._at(entries) if self._stored else None, -1 if dim else 1
        return self._with_entries((ids, others)[::order], (size, self.shape[1 - dim])[::order], val)

    def compact(self, dim: int, leading_indices: Ids | None = None) -> tuple[SparseMatrix, Tensor]:
        """The matrix without its empty rows (`dim=0`) or columns, and the old ids of the rest.

        `leading_indices` come first, even if they are empty. The others keep their order.
        """
        dim, topology = _axis(dim), self.pattern.topology
        given = [] if leading_indices is None else leading_indices
        used = numpy_view.array(topology.degrees("uv"[dim])).nonzero()[0]
        wanted = np.concatenate([self._checked_ids(dim, given, "leading_indices"), used])
        kept, ends = renumber.renumbered(wanted, self.shape[dim])[0], numpy_view.ends(topology)
        ids = renumber.numbered(kept, self.shape[dim]).take(ends[dim])
        part = self._part(dim, len(kept), ids, ends[1 - dim].copy(), np.arange(self.nnz))
        return part, numpy_view.tensor(kept, self.device, self.pattern.idtype)

    def _checked_ids(self, dim: int, ids: Ids, name: str) -> np.ndarray:
        return numpy_view.checked(ids, name, self.shape[dim], ("rows", "columns")[dim])

    # As one of torch's tensors

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, kwargs: Any = None) -> Any:
        """Torch's matrix products take a `SparseMatrix` for a sparse tensor."""
        from minidgl.sparse.convert import to_torch_sparse_coo

        if function not in _TORCH_PRODUCTS:
            raise TypeError(f"{function.__name__} {_NOT_A_TENSOR}")
        if len(args) == 2 and not kwargs and getattr(args[1], "layout", None) is torch.strided:
            return cls.__matmul__(*args)
        args = [to_torch_sparse_coo(x) if isinstance(x, cls) else x for x in args]
        return function(*args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        advice = f" It {_NOT_A_TENSOR}" if hasattr(Tensor, name) else ""
        raise AttributeError(f"A SparseMatrix has no attribute {name!r}.{advice}")

    def _describe(self) -> str:
        vectors = f" with values of shape {self._val_shape}" if self._val_shape else ""
        return f"a sparse matrix of shape {self.shape}{vectors} on {self.device}"

    def __repr__(self) -> str:
        tensors = {"indices=": self.indices(), "values=": self._read()}
        lines = [name + indent(str(x), " " * len(name)).lstrip() for name, x in tensors.items()]
        vectors = f", val_size={self._val_shape}" if self._val_shape else ""
        body = ",\n".join([*lines, f"shape={self.shape}, nnz={self.nnz}{vectors}"])
        return f"SparseMatrix({indent(body, ' ' * len('SparseMatrix(')).lstrip()})"

    def to(
        self, device: Device | torch.dtype | None = None, dtype: torch.dtype | None = None
    ) -> SparseMatrix:
        """The matrix on `device`, with values of `dtype`; itself if it is that already."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        old, pattern = self._read(), self.pattern
        if (val := old.to(device, dtype)) is old:
            return self
        if val.device != self.device:
            ends = pattern.topology.src.to(val.device), pattern.topology.dst.to(val.device)
            pattern = Pattern(Topology(*ends, *self.shape), pattern.idtype, pattern.diagonal)
        return SparseMatrix(pattern, val)

    cpu, cuda = map(_conversion, ["cpu", "cuda"])
    float, double, int, long = map(_conversion, [torch.float, torch.double, torch.int, torch.long])


def checked_matrix(A: object, name: str) -> SparseMatrix:
    """`A`, the argument `name`, if it is a `SparseMatrix`."""
    if not isinstance(A, SparseMatrix):
        advice = "Make one with spmatrix, from_torch_sparse or g.adj()."
        raise DGLError(f"{name} must be a SparseMatrix, but is a {type(A).__name__}. {advice}")
    return A


def checked_tensor(x: object, name: str) -> Tensor:
    """`x`, the argument `name`, if it is a dense tensor."""
    if not isinstance(x, Tensor) or x.layout is not torch.strided:
        found = getattr(x, "layout", type(x).__name__)
        raise DGLError(f"{name} must be a dense tensor, but is a {found}.")
    return x


def is_scalar(x: object) -> bool:
    """Whether `x` is a number, or a tensor without axes."""
    return isinstance(x, Number) or (isinstance(x, Tensor) and x.dim() == 0)


def _axis(dim: int) -> int:
    check_option("dim", dim, (0, 1, -2, -1))
    return dim % 2
