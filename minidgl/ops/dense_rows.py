"""The steps that graph layers take between their messages, on the same kernels."""

from functools import lru_cache

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.autograd import run
from minidgl.core.formula import Formula, Plan
from minidgl.core.topology import Topology
from minidgl.ops.checks import FLOATS
from minidgl.ops.general import gspmm
from minidgl.runtime import private
from minidgl.structure.parse import Parsed, topology_from

LARGE = 2**22  # numbers from which torch spends more time getting fresh memory than computing


def scale_rows(x: Tensor, factors: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x * factors[:, None] + bias`, in one pass, and in the dtype of `x` if that is a float.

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
    operands = [x, factors.reshape(-1)] + ([] if bias is None else [bias.unsqueeze(0)])
    if (
        private.tracing()
        or x.numel() < LARGE
        or x.dim() < 2
        or not all(map(_suits_kernel, operands))
    ):
        factors = factors.reshape(-1, *(1,) * (x.dim() - 1))
        out = x * factors if bias is None else torch.addcmul(bias, x, factors)
        return out.to(x.dtype) if x.is_floating_point() else out
    formula: Formula = ("mul", 0, 1) if bias is None else ("add", ("mul", 0, 1), 2)
    shape = tuple(x.shape[1:])
    plan = Plan(formula, "eeg"[: len(operands)], "e", "sum", shape, shape, x.dtype)
    return run(plan, _rows_as_edges(x.shape[0]), operands)


def _suits_kernel(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in FLOATS and x.layout is torch.strided


@lru_cache(maxsize=4)
def _rows_as_edges(rows: int) -> Topology:
    """An edge for each row. They end in many nodes, so that threads can share a sum over all."""
    groups = torch.arange(rows, device="cpu") // 1024
    return Topology(groups, groups, -(-rows // 1024), -(-rows // 1024))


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
