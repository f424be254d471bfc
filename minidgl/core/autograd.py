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

from minidgl.core import hooks, reference
from minidgl.core.formula import REDUCERS, SOFTMAX, Plan, compact, derivative
from minidgl.core.topology import Topology


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The result of `plan`. Shapes, dtypes and devices must have been checked."""
    if runner := hooks.runner(topology):
        return runner(plan, topology, operands)
    kernel = hooks.kernel(plan, topology, operands) or reference.run
    for x in operands if torch.is_grad_enabled() else ():
        if x.requires_grad:
            return _apply(kernel, plan, topology, *operands)
    return kernel(plan, topology, operands, False)[0]


def _plan_gradients(plan: Plan, wanted: tuple) -> tuple[list[tuple[int, Plan, tuple]], set[int]]:
    """For each operand whose row shape and dtype are `wanted`, its number, the pass for its
    gradient, and which of (*operands, the result's gradient, the reducer's extra) that reads."""
    found, count, places = [], len(wanted), plan.places + 2 * plan.to
    for i, row in enumerate(wanted if plan.reduce in REDUCERS else ()):
        formula = row and derivative(plan.formula, i, REDUCERS[plan.reduce].share(count, count + 1))
        if row and formula is not None:
            formula, reads = compact(formula)
            to = "v" if places[i] == "g" else places[i]
            at = "".join(places[j] for j in reads)
            back = Plan(formula, at, to, "sum", plan.shape, tuple(row[0]), row[1])
            found.append((i, back, reads))
    return found, {j for _, _, reads in found for j in reads}


_planned_gradients = lru_cache(maxsize=4096)(_plan_gradients)


def remember(ctx: Any, plan: Plan, operands: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
    """Plan the backward pass, and save only what it reads: nothing at all, for a plain sum."""
    wanted = tuple([(x.shape[1:], x.dtype) if x.requires_grad else None for x in operands])
    symbolic = type(outs[0]) is not Tensor  # being traced, with sizes that cannot be hashed
    planner = _plan_gradients if symbolic else _planned_gradients
    ctx.plan, (ctx.passes, read) = plan, planner(plan, wanted)
    saved = [x if i in read else None for i, x in enumerate(operands)]
    ctx.save_for_backward(*saved, *(outs if plan.reduce in SOFTMAX else outs[1:]))


def gradients(ctx: Any, topology: Topology, grad: Tensor) -> list[Tensor | None]:
    """The gradient of each operand, given the result's."""
    plan, saved, count = ctx.plan, ctx.saved_tensors, len(ctx.plan.places)
    if plan.reduce in SOFTMAX:
        return [hooks.softmax_derivative(plan, topology, saved[1], grad)]
    tensors = [*saved[:count], grad, *saved[count:]]
    if plan.reduce == "mean":
        tensors.append(hooks.degrees(topology, plan.to))
    grads: list[Tensor | None] = [None] * count
    for i, back, reads in ctx.passes:
        copies = back.formula == 0 and back.places == back.to == "e"
        if copies and grad.shape[1:] == back.out_shape == back.shape:
            grads[i] = grad.to(back.dtype)
        else:
            result = run(back, topology, [tensors[j] for j in reads])
            grads[i] = result.sum(0, keepdim=True) if plan.places[i] == "g" else result
    return grads


class Pass(torch.autograd.Function):
    """A kernel, with `gradients` for its backward pass."""

    @staticmethod
    def forward(ctx: Any, kernel: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Tensor:
        outs = kernel(plan, topology, operands, True)
        ctx.topology = topology
        remember(ctx, plan, operands, outs)
        return outs[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *gradients(ctx, ctx.topology, grad)


# `Pass.apply` first looks for `torch.func`, as `run` has done, and takes as long as a small kernel.
_apply = super(torch.autograd.Function, Pass).apply
