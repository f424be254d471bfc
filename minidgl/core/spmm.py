"""A built-in as one pass over the edges: a gSpMM if it is reduced, and else a gSDDMM."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from minidgl.core.autograd import run
from minidgl.core.formula import MESSAGES, Plan
from minidgl.core.topology import Topology
from minidgl.ops.checks import as_float, as_total, joint_shape, reduced_dtype
from minidgl.runtime import private


def send(
    topology: Topology,
    op: str,
    places: str,
    operands: Sequence[Tensor],
    reduce: str | None = None,
    to: str = "v",
) -> Tensor:
    """A built-in message on every edge, reduced into the end `to` if `reduce` is given."""
    if op == "dot" and reduce in ("max", "min"):  # the products are summed before they compete
        op, places, operands = "copy", "e", [send(topology, op, places, operands)]
    rows = [(x.shape[1:], x.dtype) for x in operands]
    planner = _plan if private.tracing() else _cached_plan  # sizes may be symbols
    return run(
        planner(op, places, reduce, to, torch.get_default_dtype(), *rows), topology, operands
    )


def _plan(op: str, places: str, reduce: str | None, to: str, _: torch.dtype, *rows: Any) -> Plan:
    """The plan of a built-in, given the default dtype and each operand's row shape and dtype."""
    shapes, dtypes = zip(*rows)
    shape = out_shape = joint_shape(op, shapes)
    dtype = torch.promote_types(dtypes[0], dtypes[-1])
    if op == "div":
        dtype = as_float(dtype)
    if op == "dot":
        out_shape, dtype = (*shape[:-1], 1) if shape else (), as_total(dtype)
    if reduce is None:
        return Plan(MESSAGES[op], places, "e", "sum", shape, out_shape, dtype)
    return Plan(MESSAGES[op], places, to, reduce, shape, out_shape, reduced_dtype(reduce, dtype))


_cached_plan = lru_cache(maxsize=1024)(_plan)
