"""Reductions over consecutive rows: message passing in which row `i` is edge `i`."""

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.formula import REDUCERS
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.ops.operands import check_operand
from minidgl.ops.softmax import edge_softmax
from minidgl.runtime import private
from minidgl.structure.ids import as_ids
from minidgl.structure.traced_topology import Traced, run_of_each


def segment_reduce(seglen: Tensor, value: Tensor, reducer: str = "sum") -> Tensor:
    """Reduce `value`, `(rows, ...)`, over runs of `seglen[i]` rows. An empty run gives 0.

    >>> import torch
    >>> segment_reduce(torch.tensor([2, 0, 1]), torch.tensor([1.0, 2.0, 5.0]))
    tensor([3., 0., 5.])
    """
    check_option("reducer", reducer, REDUCERS)
    return send(_segments(seglen, value), "copy", "e", [value], reducer)


def segment_softmax(seglen: Tensor, value: Tensor) -> Tensor:
    """Softmax of `value`, `(rows, ...)`, within each run of `seglen[i]` rows."""
    return edge_softmax(_segments(seglen, value), value)


def _segments(seglen: Tensor, value: Tensor) -> Topology:
    if private.tracing():  # the lengths are checked when it runs, and the op builds the topology
        segment = run_of_each(seglen, value.shape[0])
        return Traced(segment, segment, seglen.shape[0], seglen.shape[0])
    if not isinstance(value, Tensor) or value.dim() == 0:
        raise DGLError(f"value must be a tensor with rows, but is {value!r}.")
    lengths, rows = as_ids(seglen, "seglen", value.device), len(value)
    if ((lengths < 0) | (lengths > rows)).any() or lengths.sum() != rows:
        raise DGLError(
            f"seglen must hold lengths that add up to the {rows} rows of value, but is {lengths}."
        )
    segment = torch.repeat_interleave(lengths)
    topology = Topology(segment, segment, len(lengths), len(lengths))
    check_operand(topology, value, "e", "value")
    return topology
