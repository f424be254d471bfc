"""The ops that torch.compile sees. Eager calls skip them: the dispatcher is slow."""

from ast import literal_eval
from typing import Any

import torch
from torch import Tensor

from minidgl import kernels
from minidgl.kernels.formula import Plan
from minidgl.ops import autograd
from minidgl.structure.topology import Topology, Traced

_EDGES = "Tensor src, Tensor dst, SymInt num_src, SymInt num_dst"
_PLAN = (
    "str formula, str places, str to, str reduce, "
    "SymInt[] shape, SymInt[] out_shape, ScalarType dtype"
)
torch.library.define("minidgl::run", f"(Tensor[] operands, {_EDGES}, {_PLAN}) -> Tensor[]")
torch.library.define("minidgl::degrees", f"({_EDGES}, str end) -> Tensor")


def _plan(
    formula: str, places: str, to: str, reduce: str, shape: Any, out: Any, dtype: Any
) -> Plan:
    return Plan(literal_eval(formula), places, to, reduce, tuple(shape), tuple(out), dtype)


def _run(operands: list[Tensor], *args: Any) -> list[Tensor]:
    with torch.no_grad():
        outs = kernels.run(_plan(*args[4:]), Topology.of(*args[:4]), operands, True)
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
    topology: Any = Topology.of(*ctx.edges) if real else Traced(*ctx.edges)
    nothing = [[None] * len(x) if isinstance(x, list) else None for x in ctx.needs_input_grad[1:]]
    return autograd.gradients(ctx, topology, grads[0]), *nothing


def _degrees(src: Tensor, dst: Tensor, num_src: int, num_dst: int, end: str) -> Tensor:
    return Topology.of(src, dst, num_src, num_dst).degrees(end).clone()


def _degrees_fake(src: Tensor, dst: Tensor, num_src: int, num_dst: int, end: str) -> Tensor:
    return src.new_empty(num_src if end == "u" else num_dst, dtype=torch.int64)


torch.library.impl("minidgl::run", "default", _run)
torch.library.register_fake("minidgl::run", _run_fake)
torch.library.register_autograd("minidgl::run", _backward, setup_context=_setup)
torch.library.impl("minidgl::degrees", "default", _degrees)
torch.library.register_fake("minidgl::degrees", _degrees_fake)
