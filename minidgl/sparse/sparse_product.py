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
from minidgl.runtime.compiling import compiled
from minidgl.structure import numpy_view

A, B, C = range(3)


def multiply(left: Topology, right: Topology, a: Tensor, b: Tensor) -> tuple[Topology, Tensor]:
    """The entries, row after row, of the product of two matrices with values `a` and `b`."""
    counts, nowhere = np.zeros(left.num_src, np.int64), np.empty(0, np.int32)
    _run(_reach, left, right, counts, nowhere)
    numpy_view.check_size(counts.sum(), "A @ B", what="entries")
    starts, col = numpy_view.offsets(counts), np.empty(counts.sum(), np.int32)
    _run(_reach, left, right, starts.copy(), col)
    row = np.arange(left.num_src, dtype=np.int32).repeat(counts)
    product = numpy_view.topology_of(row, col, left.num_src, right.num_dst, left)
    dtype = torch.result_type(a, b)
    paths = left, right, starts, col
    return product, _OverPaths.apply(paths, C, a.to(dtype), b.to(dtype), None)


class _OverPaths(torch.autograd.Function):
    """For each entry of the matrix `wanted`, the sum over its paths of the other two's product."""

    @staticmethod
    def forward(paths: tuple[Any, ...], wanted: int, *values: Any) -> Tensor:
        like, (left, right, starts, col) = values[wanted - 1], paths
        dtype = torch.float64 if like.is_floating_point() else like.dtype  # a hub's sum is long
        zeros = torch.zeros((left.num_edges, right.num_edges, len(col))[wanted], dtype=dtype)
        arrays = [(zeros if x is None else x.to(dtype)).numpy(force=True) for x in values]
        # Many rows reach one entry of B, so threads would race for it.
        _run(_add_up, left, right, (starts, col), tuple(arrays), wanted, serial=wanted == B)
        return zeros.to(like.device, like.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.paths, ctx.wanted, *values = inputs
        ctx.save_for_backward(*values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = []
        for i in A, B, C:
            values = list(ctx.saved_tensors)
            values[ctx.wanted], values[i] = grad, None
            needed = ctx.needs_input_grad[2 + i]
            grads.append(_OverPaths.apply(ctx.paths, i, *values) if needed else None)
        return None, None, *grads


def _run(loop: Any, left: Topology, right: Topology, *args: Any, serial: bool = False) -> None:
    """Call `loop` on shares of the rows, each with a table of its own for the columns."""
    indices = numpy_view.compressed(left, "u"), numpy_view.compressed(right, "u")
    work = left.num_edges * (1 + right.num_edges // max(right.num_src, 1))  # about the paths
    loop = compiled(loop, 100 * work) or loop

    def share(first: int, last: int) -> None:
        loop(*indices, first, last, np.full(right.num_dst, -1, np.int32), *args)

    numpy_view.in_shares(share, left.num_src, 0 if serial else work)


def _reach(left: Any, right: Any, first: int, last: int, seen: Any, ends: Any, col: Any) -> None:
    """Advance `ends[row]` for each column that the row reaches, and list it in `col`, if any."""
    (a_starts, a_columns, _), (b_starts, b_columns, _) = left, right
    for row in range(first, last):
        end = ends[row]
        for middle in a_columns[a_starts[row] : a_starts[row + 1]]:
            for column in b_columns[b_starts[middle] : b_starts[middle + 1]]:
                if seen[column] != row:
                    if len(col):
                        col[end] = column
                    seen[column], end = row, end + 1
        ends[row] = end


def _add_up(
    left: Any, right: Any, first: int, last: int, slots: Any, product: Any, values: Any, wanted: int
) -> None:
    (a_starts, a_columns, a_ids), (b_starts, b_columns, b_ids) = left, right
    (c_starts, c_columns), (a, b, c) = product, values
    for row in range(first, last):
        for entry in range(c_starts[row], c_starts[row + 1]):
            slots[c_columns[entry]] = entry
        for i in range(a_starts[row], a_starts[row + 1]):
            middle, in_a = a_columns[i], a_ids[i]
            for j in range(b_starts[middle], b_starts[middle + 1]):
                in_b, in_c = b_ids[j], slots[b_columns[j]]
                if wanted == C:
                    c[in_c] += a[in_a] * b[in_b]
                elif wanted == A:
                    a[in_a] += b[in_b] * c[in_c]
                else:
                    b[in_b] += a[in_a] * c[in_c]
