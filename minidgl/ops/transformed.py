"""A pass inside `torch.func` or forward mode, which need a form that is much slower to call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from minidgl import kernels
from minidgl.core import autograd
from minidgl.core.formula import REDUCERS, SOFTMAX, Plan, compact, derivative
from minidgl.core.topology import Topology
from minidgl.ops.softmax import softmax_derivative
from minidgl.runtime import private


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """`autograd.run`."""
    return _Transformable.apply(plan, topology, *operands)[0]


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(plan: Plan, topology: Topology, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(kernels.choose(plan, topology, operands)(plan, topology, operands, True))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        plan, ctx.topology, *operands = inputs
        ctx.set_materialize_grads(False)
        autograd.remember(ctx, plan, operands, output)
        ctx.save_for_forward(*operands, *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *autograd.gradients(ctx, ctx.topology, grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # Torch turns forward mode off here, which would hide this step from an outer `jvp`.
        saved = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        with private.set_forward_mode(True):
            tangent = _tangent(ctx.plan, ctx.topology, saved, tangents[2:])
        return (tangent, None) if ctx.plan.reduce in ("max", "min") else (tangent,)

    @staticmethod
    def vmap(info: Any, axes: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Any:
        count = info.batch_size
        members = [[x] * count if a is None else x.unbind(a) for x, a in zip(operands, axes[2:])]
        results = [_Transformable.apply(plan, topology, *member) for member in zip(*members)]
        outs = tuple(torch.stack(column) for column in zip(*results))
        return outs, (0,) * len(outs)


def _tangent(
    plan: Plan, topology: Topology, saved: Sequence[Tensor], tangents: Sequence[Any]
) -> Tensor | None:
    """Forward-mode: each operand's tangent goes through the same pass."""
    count = len(tangents)
    if plan.reduce in SOFTMAX:
        return softmax_derivative(plan, topology, saved[count], tangents[0])
    total = torch.zeros_like(saved[count])
    for i, tangent in enumerate(tangents):
        formula = None if tangent is None else derivative(plan.formula, i, count)
        if formula is not None and total.is_floating_point():
            reduce = plan.reduce
            if reduce in ("max", "min"):
                formula, reduce = REDUCERS[reduce].share(formula, count + 1), "sum"
            formula, reads = compact(formula)
            tensors = [*saved[:count], tangent, *saved[count + 1 :]]
            places = "".join([(plan.places + plan.places[i] + plan.to)[j] for j in reads])
            step = plan._replace(formula=formula, places=places, reduce=reduce)
            total = total + autograd.run(step, topology, [tensors[j] for j in reads])
    return total if total.is_floating_point() else None
