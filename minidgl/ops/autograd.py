"""Run a plan as a differentiable torch op.

The gradient of a pass over the edges is another pass: it evaluates the formula's derivative
on each edge and collects the results where the operand lives. For a source's features that
is message passing on the reversed graph. Being made of `run`, it is differentiable in turn.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from minidgl import kernels
from minidgl.formula import REDUCERS, SOFTMAX, Formula, Plan, compact, derivative
from minidgl.structure.topology import Topology


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The result of `plan`. Shapes, dtypes and devices must have been checked."""
    if torch.compiler.is_compiling():
        edges = topology.src, topology.dst, topology.num_src, topology.num_dst
        return torch.ops.minidgl.run(list(operands), *edges, repr(plan.formula), *plan[1:])[0]
    if torch._C._are_functorch_transforms_active():
        return _Transformable.apply(plan, topology, *operands)[0]
    if forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any([x.requires_grad for x in operands])
    ):
        return _Pass.apply(plan, topology, *operands)[0]
    return kernels.run(plan, topology, operands, False)[0]


def degrees(topology: Topology, end: str) -> Tensor:
    """`topology.degrees(end)`, in a form that torch.compile can trace."""
    if torch.compiler.is_compiling():
        return torch.ops.minidgl.degrees(
            topology.src, topology.dst, topology.num_src, topology.num_dst, end
        )
    return topology.degrees(end)


@lru_cache(maxsize=4096)
def _derivative(
    formula: Formula, reduce: str, count: int, i: int
) -> tuple[Formula, tuple[int, ...]] | None:
    """The formula for operand `i`'s gradient, and what it reads.

    After the `count` operands come the result's gradient and the reducer's extra tensor.
    """
    result = derivative(formula, i, REDUCERS[reduce].share(count, count + 1))
    return None if result is None else compact(result)


def remember(ctx: Any, plan: Plan, operands: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
    """Save only what a gradient reads: nothing at all, for a plain sum."""
    ctx.plan, ctx.rows = plan, [(x.shape[1:], x.dtype) for x in operands]
    if plan.reduce in SOFTMAX:
        ctx.save_for_backward(outs[0])
        return
    saved: list[Tensor | None] = [None] * len(operands)
    for i, x in enumerate(operands):
        if x.requires_grad and (found := _derivative(plan.formula, plan.reduce, len(operands), i)):
            for j in found[1]:
                if j < len(operands):
                    saved[j] = operands[j]
    ctx.save_for_backward(*saved, *outs[1:])


def gradients(
    ctx: Any, topology: Topology, grad: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    plan, saved, count = ctx.plan, ctx.saved_tensors, len(needed)
    if plan.reduce in SOFTMAX:
        return [_softmax_derivative(plan, topology, saved[0], grad)]
    tensors = [*saved[:count], grad, *saved[count:]]
    if plan.reduce == "mean":
        tensors.append(degrees(topology, plan.to))
    places = plan.places + 2 * plan.to
    grads: list[Tensor | None] = [None] * count
    for i, (shape, dtype) in enumerate(ctx.rows):
        if needed[i] and (found := _derivative(plan.formula, plan.reduce, count, i)):
            formula, reads = found
            if (
                formula == 0
                and places[i] == plan.to == "e"
                and grad.shape[1:] == shape == plan.shape
            ):
                grads[i] = grad.to(dtype)
                continue
            to = "v" if places[i] == "g" else places[i]
            back = Plan(
                formula,
                "".join([places[j] for j in reads]),
                to,
                "sum",
                plan.shape,
                tuple(shape),
                dtype,
            )
            result = run(back, topology, [tensors[j] for j in reads])
            grads[i] = result.sum(0, keepdim=True) if places[i] == "g" else result
    return grads


def _softmax_derivative(plan: Plan, topology: Topology, y: Tensor, g: Tensor) -> Tensor:
    """y · (g - Σ y g). The Jacobian is symmetric, so this serves both modes."""
    shape, end = plan.shape, SOFTMAX[plan.reduce]
    exact = torch.promote_types(plan.dtype, torch.float32)
    total = run(Plan(("mul", 0, 1), "ee", end, "sum", shape, shape, exact), topology, [y, g])
    scale = Plan(("mul", 0, ("sub", 1, 2)), "ee" + end, "e", "sum", shape, shape, plan.dtype)
    return run(scale, topology, [y, g, total])


def _tangent(ctx: Any, tangents: Sequence[Tensor | None]) -> Tensor | None:
    """Forward-mode: each operand's tangent goes through the same pass."""
    plan, topology, saved, count = ctx.plan, ctx.topology, ctx.saved_tensors, len(tangents)
    if plan.reduce in SOFTMAX:
        return _softmax_derivative(plan, topology, saved[count], tangents[0])  # type: ignore[arg-type]
    total = torch.zeros_like(saved[count])
    for i, tangent in enumerate(tangents):
        formula = None if tangent is None else derivative(plan.formula, i, count)
        if formula is not None and total.is_floating_point():
            reduce = plan.reduce
            if reduce in ("max", "min"):
                formula, reduce = REDUCERS[reduce].share(formula, count + 1), "sum"
            formula, reads = compact(formula)
            tensors, places = (
                [*saved[:count], tangent, *saved[count + 1 :]],
                plan.places + plan.places[i] + plan.to,
            )
            step = plan._replace(
                formula=formula, places="".join([places[j] for j in reads]), reduce=reduce
            )
            total = total + run(step, topology, [tensors[j] for j in reads])
    return total if total.is_floating_point() else None


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, topology: Topology, *operands: Tensor) -> tuple[Tensor, ...]:
        outs = kernels.run(plan, topology, operands, True)
        ctx.topology = topology
        ctx.set_materialize_grads(False)
        remember(ctx, plan, operands, outs)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*operands, *outs)
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *gradients(ctx, ctx.topology, grad, ctx.needs_input_grad[2:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tangent = _tangent(ctx, tangents[2:])
        return (tangent, None) if ctx.plan.reduce in ("max", "min") else (tangent,)


class _Transformable(_Pass):
    """`_Pass` in the form that `torch.func` needs, which costs several times more to call."""

    @staticmethod
    def forward(plan: Plan, topology: Topology, *operands: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(kernels.run(plan, topology, operands, True))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        plan, ctx.topology, *operands = inputs
        ctx.set_materialize_grads(False)
        remember(ctx, plan, operands, output)
        ctx.save_for_forward(*operands, *output)

    @staticmethod
    def vmap(info: Any, axes: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Any:  # type: ignore[override]
        members = [
            [x] * info.batch_size if a is None else x.unbind(a) for x, a in zip(operands, axes[2:])
        ]
        results = [_Transformable.apply(plan, topology, *member) for member in zip(*members)]
        outs = tuple(torch.stack(column) for column in zip(*results))
        return outs, (0,) * len(outs)
