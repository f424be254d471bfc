"""The product of two sparse matrices, row by row (Gustavson's algorithm), on the CPU.

It walks the paths `i` → `k` → `j`, each of which joins an entry of `A`, of `B` and of `C = A @ B`.
The product and its gradients are the derivatives of the sum of `a * b * c` over the paths, so one
loop computes any of the three from the other two.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.structure import numpy_view

A, B, C, COUNT = range(4)  # what a walk finds: a matrix's values, or the size of each row of C


def multiply(left: Topology, right: Topology, a: Tensor, b: Tensor) -> tuple[Topology, Tensor]:
    """The entries, row after row, of the product of two matrices with values `a` and `b`."""
    counts = np.zeros(left.num_src, np.int64)
    _walk(left, right, counts, np.empty(0, np.int32), (np.empty(0),) * 3, COUNT)
    numpy_view.check_size(counts.sum(), "A @ B", what="entries")
    starts, dtype = numpy_view.offsets(counts), torch.result_type(a, b)
    col, row = np.empty(starts[-1], np.int32), np.arange(len(counts), dtype=np.int32).repeat(counts)
    val = _OverPaths.apply((left, right, starts, col), C, a.to(dtype), b.to(dtype), None)
    return numpy_view.topology_of(row, col, left.num_src, right.num_dst, left), val


class _OverPaths(torch.autograd.Function):
    """For each entry of the matrix `wanted`, the sum over its paths of the other two's product."""

    @staticmethod
    def forward(paths: tuple[Any, ...], wanted: int, *values: Any) -> Tensor:
        like, (left, right, starts, _) = values[wanted - 1], paths
        dtype = torch.float64 if like.is_floating_point() else like.dtype  # a hub's sum is long
        zeros = torch.zeros((left.num_edges, right.num_edges, starts[-1])[wanted], dtype=dtype)
        arrays = [(zeros if x is None else x.cpu().to(dtype)).numpy(force=True) for x in values]
        _walk(left, right, starts, paths[3], tuple(arrays), wanted)
        return zeros.to(like.dtype).to(like.device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        (*paths, _), ctx.wanted, *values = inputs
        ctx.paths = *paths, np.empty(0, np.int32)  # the columns are written once
        ctx.save_for_backward(*values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = []
        for i, needed in enumerate(ctx.needs_input_grad[2:]):
            values = list(ctx.saved_tensors)
            values[ctx.wanted], values[i] = grad, None
            grads.append(_OverPaths.apply(ctx.paths, i, *values) if needed else None)
        return None, None, *grads


def _walk(left: Topology, right: Topology, *args: Any) -> None:
    """`_rows` on shares of the rows, each with a table of its own for the columns."""
    indices = numpy_view.compressed(left, "u"), numpy_view.compressed(right, "u")
    work = left.num_src + int((left.degrees("v") * (right.degrees("u") + 1)).sum())  # steps
    loop = numpy_view.loop(_rows, work)

    def share(first: int, last: int) -> None:
        loop(indices, (first, last, np.full(right.num_dst, -1)), args)

    # Many rows reach one entry of B, so threads would race for it.
    numpy_view.in_shares(share, left.num_src, 0 if args[-1] == B else work)


def _rows(indices: Any, share: Any, args: Any) -> None:
    """A row's entries in C are numbered as they are first reached, which every walk repeats."""
    (a_starts, a_columns, a_ids), (b_starts, b_columns, b_ids) = indices
    (first, last, entry_in), (c_starts, c_columns, (a, b, c), wanted) = share, args
    end = 0
    for row in range(first, last):
        start = end = end if wanted == COUNT else c_starts[row]
        for i in range(a_starts[row], a_starts[row + 1]):
            middle, in_a = a_columns[i], a_ids[i]
            for j in range(b_starts[middle], b_starts[middle + 1]):
                column, in_b = b_columns[j], b_ids[j]
                is_new = entry_in[column] < start  # then it is an earlier row's
                in_c = entry_in[column] = end if is_new else entry_in[column]
                end += is_new
                if len(c_columns):
                    c_columns[in_c] = column
                if wanted == C:
                    c[in_c] += a[in_a] * b[in_b]
                elif wanted == A:
                    a[in_a] += b[in_b] * c[in_c]
                elif wanted == B:
                    b[in_b] += a[in_a] * c[in_c]
        if wanted == COUNT:
            c_starts[row] = end - start
