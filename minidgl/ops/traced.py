"""A pass while torch traces.

`torch.export` and `torch.jit.trace` see the reference kernel, so that what they make runs without
minidgl. `torch.compile` sees registered ops; eager calls skip those, as the dispatcher is slow.
"""

from ast import literal_eval
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from minidgl import kernels
from minidgl.core import autograd
from minidgl.core.formula import Plan
from minidgl.core.reference import aligned
from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure.traced_topology import Traced, find

_EDGES = "Tensor src, Tensor dst, SymInt num_src, SymInt num_dst"
_PLAN = (
    "str formula, str places, str to, str reduce, "
    "SymInt[] shape, SymInt[] out_shape, ScalarType dtype"
)
torch.library.define("minidgl::run", f"(Tensor[] operands, {_EDGES}, {_PLAN}) -> Tensor[]")
torch.library.define("minidgl::degrees", f"({_EDGES}, str end) -> Tensor")


_parsed = cache(literal_eval)


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """`autograd.run`."""
    edges = topology.src, topology.dst, topology.num_src, topology.num_dst
    if private.exporting() or not private.has("kernels"):
        out = kernels.plain(plan, Traced(*edges), operands)
        if plan.reduce in ("max", "min") and plan.dtype.is_floating_point and private.in_export():
            return _with_nan_and_infinity(out, plan, Traced(*edges), operands)
        return out
    formula, *rest = plan
    return torch.ops.minidgl.run(list(operands), *edges, repr(formula), *rest)[0]


def _with_nan_and_infinity(
    out: Tensor, plan: Plan, topology: Topology, operands: Sequence[Tensor]
) -> Tensor:
    """ONNX's maximum skips NaN, and starts from the least finite number. Put both right."""
    worst = -torch.inf if plan.reduce == "max" else torch.inf
    messages = kernels.plain(plan._replace(to="e", reduce="sum"), topology, operands)
    marks = torch.where(messages.isnan(), torch.nan, (messages != worst).float())
    count = Plan(0, "e", plan.to, "sum", plan.out_shape, plan.out_shape, torch.float32)
    better = kernels.plain(count, topology, [marks])
    only_worst = (better == 0) & aligned(topology.degrees(plan.to) > 0, out.dim())
    return out.masked_fill(only_worst, worst).masked_fill(better.isnan(), torch.nan)


def degrees(topology: Topology, end: str) -> Tensor:
    """`topology.degrees(end)`, in a form that torch can trace."""
    if type(topology) is not Traced and not private.tracing():
        return topology.degrees(end)
    edges = topology.src, topology.dst, topology.num_src, topology.num_dst
    if private.exporting():
        return Traced(*edges).degrees(end)
    return torch.ops.minidgl.degrees(*edges, end)


def _plan(
    formula: str, places: str, to: str, reduce: str, shape: Any, out: Any, dtype: Any
) -> Plan:
    return Plan(_parsed(formula), places, to, reduce, tuple(shape), tuple(out), dtype)


def _run(operands: list[Tensor], *args: Any) -> list[Tensor]:
    with torch.no_grad():
        plan, topology = _plan(*args[4:]), find(*args[:4])
        outs = kernels.choose(plan, topology, operands)(plan, topology, operands, True)
    return [out.contiguous() for out in outs]


def _run_fake(
    operands: list[Tensor], src: Tensor, dst: Tensor, num_src: int, num_dst: int, *args: Any
) -> list[Tensor]:
    plan = _plan(*args)
    shape = ({"u": num_src, "v": num_dst, "e": src.shape[0]}[plan.to], *plan.out_shape)
    dtypes = [plan.dtype, torch.int32] if plan.reduce in ("max", "min") else [plan.dtype]
    return [src.new_empty(shape, dtype=dtype) for dtype in dtypes]


def _setup(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.edges = inputs[1:5]
    autograd.remember(ctx, _plan(*inputs[5:]), inputs[0], output)


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    real = type(ctx.edges[0]) is Tensor
    topology: Any = find(*ctx.edges) if real else Traced(*ctx.edges)
    nothing = [[None] * len(x) if isinstance(x, list) else None for x in ctx.needs_input_grad[1:]]
    return autograd.gradients(ctx, topology, grads[0]), *nothing


def _degrees(src: Tensor, dst: Tensor, num_src: int, num_dst: int, end: str) -> Tensor:
    return find(src, dst, num_src, num_dst).degrees(end).clone()


def _degrees_fake(src: Tensor, dst: Tensor, num_src: int, num_dst: int, end: str) -> Tensor:
    return src.new_empty(num_src if end == "u" else num_dst, dtype=torch.int64)


torch.library.impl("minidgl::run", "default", _run)
torch.library.register_fake("minidgl::run", _run_fake)
torch.library.register_autograd("minidgl::run", _backward, setup_context=_setup)
torch.library.impl("minidgl::degrees", "default", _degrees)
torch.library.register_fake("minidgl::degrees", _degrees_fake)
