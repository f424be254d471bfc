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
from minidgl.structure import numpy_view, reachability

A, B, C = range(3)


def multiply(left: Topology, right: Topology, a: Tensor, b: Tensor) -> tuple[Topology, Tensor]:
    """The sorted entries of the product of two matrices with values `a` and `b`, and its values."""
    row, col = reachability.reachable([left, right])
    product = numpy_view.topology_of(row, col, left.num_src, right.num_dst, left)
    dtype = torch.result_type(a, b)
    return product, _OverPaths.apply((left, right, product), C, a.to(dtype), b.to(dtype), None)


class _OverPaths(torch.autograd.Function):
    """For each entry of the matrix `wanted`, the sum over its paths of the other two's product."""

    @staticmethod
    def forward(matrices: tuple[Topology, ...], wanted: int, *values: Any) -> Tensor:
        like, (left, right, product) = values[wanted - 1], matrices
        dtype = torch.float64 if like.is_floating_point() else like.dtype  # a hub's sum is long
        zeros = torch.zeros(matrices[wanted].num_edges, dtype=dtype)
        arrays = [(zeros if x is None else x.to(dtype)).numpy(force=True) for x in values]
        starts = numpy_view.offsets(numpy_view.array(product.degrees("u")))
        indices = *(numpy_view.compressed(x, "u") for x in (left, right)), starts
        columns, work = numpy_view.ends(product)[1], left.num_edges + product.num_edges
        loop = compiled(_walk, 100 * work) or _walk

        def share(first: int, last: int) -> None:
            slots = np.empty(product.num_dst, np.int32)
            loop(*indices, columns, *arrays, wanted, slots, first, last)

        # Many rows reach one entry of B, so threads would race for it.
        numpy_view.in_shares(share, left.num_src, 0 if wanted == B else work)
        return torch.from_numpy(arrays[wanted]).to(like.device, like.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.matrices, ctx.wanted, *values = inputs
        ctx.save_for_backward(*values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = []
        for i in A, B, C:
            values = list(ctx.saved_tensors)
            values[ctx.wanted], values[i] = grad, None
            needed = ctx.needs_input_grad[2 + i]
            grads.append(_OverPaths.apply(ctx.matrices, i, *values) if needed else None)
        return None, None, *grads


def _walk(
    left: Any,
    right: Any,
    starts: Any,
    columns: Any,
    a: Any,
    b: Any,
    c: Any,
    wanted: int,
    slots: Any,
    first: int,
    last: int,
) -> None:
    (a_starts, a_columns, a_ids), (b_starts, b_columns, b_ids) = left, right
    for row in range(first, last):
        for entry in range(starts[row], starts[row + 1]):
            slots[columns[entry]] = entry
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
