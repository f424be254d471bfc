"""Run a plan as a differentiable torch op.

The gradient of a pass over the edges is another pass: it evaluates the formula's derivative
on each edge and collects the results where the operand lives. For a source's features that
is message passing on the reversed graph. Being made of `run`, it is differentiable in turn.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from minidgl import kernels
from minidgl.kernels.formula import REDUCERS, SOFTMAX, Plan, Shape, compact, derivative
from minidgl.runtime import private
from minidgl.structure.topology import Topology, Traced


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The result of `plan`. Shapes, dtypes and devices must have been checked."""
    if _is_traced(topology):
        edges = topology.src, topology.dst, topology.num_src, topology.num_dst
        return torch.ops.minidgl.run(list(operands), *edges, repr(plan.formula), *plan[1:])[0]
    if private.transforming():
        return _Transformable.apply(plan, topology, *operands)[0]
    if torch.is_grad_enabled() and any([x.requires_grad for x in operands]):
        return _Pass.apply(plan, topology, *operands)
    return kernels.run(plan, topology, operands)[0]


def degrees(topology: Topology, end: str) -> Tensor:
    """`topology.degrees(end)`, in a form that torch.compile can trace."""
    if _is_traced(topology):
        return torch.ops.minidgl.degrees(
            topology.src, topology.dst, topology.num_src, topology.num_dst, end
        )
    return topology.degrees(end)


def _is_traced(topology: Topology | Traced) -> bool:
    return torch.compiler.is_compiling() or type(topology) is Traced


class _Gradient(NamedTuple):
    """The pass that gives one operand's gradient."""

    operand: int
    plan: Plan
    reads: tuple[int, ...]  # of the operands, then the result's gradient, then the reducer's extra


def _plan_gradients(
    plan: Plan, wanted: tuple[tuple[Shape, torch.dtype] | None, ...]
) -> tuple[list[_Gradient], set[int]]:
    """The passes for the operands whose row shape and dtype are given, and all that they read."""
    found, count, places = [], len(wanted), plan.places + 2 * plan.to
    for i, row in enumerate(wanted if plan.reduce in REDUCERS else ()):
        formula = row and derivative(plan.formula, i, REDUCERS[plan.reduce].share(count, count + 1))
        if row and formula is not None:
            formula, reads = compact(formula)
            to = "v" if places[i] == "g" else places[i]
            back = Plan(
                formula,
                "".join(places[j] for j in reads),
                to,
                "sum",
                plan.shape,
                tuple(row[0]),
                row[1],
            )
            found.append(_Gradient(i, back, reads))
    return found, {j for gradient in found for j in gradient.reads}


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
        return [_softmax_derivative(plan, topology, saved[1], grad)]
    tensors = [*saved[:count], grad, *saved[count:]]
    if plan.reduce == "mean":
        tensors.append(degrees(topology, plan.to))
    grads: list[Tensor | None] = [None] * count
    for i, back, reads in ctx.passes:
        if (
            back.formula == 0
            and back.places == back.to == "e"
            and grad.shape[1:] == back.out_shape == back.shape
        ):
            grads[i] = grad.to(back.dtype)
        else:
            result = run(back, topology, [tensors[j] for j in reads])
            grads[i] = result.sum(0, keepdim=True) if plan.places[i] == "g" else result
    return grads


def _softmax_derivative(plan: Plan, topology: Topology, y: Tensor, g: Tensor) -> Tensor:
    """y · (g - Σ y g). The Jacobian is symmetric, so this serves both modes."""
    shape, end = plan.shape, SOFTMAX[plan.reduce]
    exact = torch.promote_types(plan.dtype, torch.float32)
    total = run(Plan(("mul", 0, 1), "ee", end, "sum", shape, shape, exact), topology, [y, g])
    scale = Plan(("mul", 0, ("sub", 1, 2)), "ee" + end, "e", "sum", shape, shape, plan.dtype)
    return run(scale, topology, [y, g, total])


def _tangent(
    plan: Plan, topology: Topology, saved: Sequence[Tensor], tangents: Sequence[Any]
) -> Tensor | None:
    """Forward-mode: each operand's tangent goes through the same pass."""
    count = len(tangents)
    if plan.reduce in SOFTMAX:
        return _softmax_derivative(plan, topology, saved[count], tangents[0])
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
    def forward(ctx: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Tensor:
        outs = kernels.run(plan, topology, operands, track=True)
        ctx.topology = topology
        remember(ctx, plan, operands, outs)
        return outs[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *gradients(ctx, ctx.topology, grad)


class Known(_Pass):
    """A pass whose result the caller has already: `apply(plan, topology, *operands, [result])`."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, topology: Topology, *operands: Any) -> Tensor:
        ctx.topology = topology
        remember(ctx, plan, operands[:-1], operands[-1])
        return operands[-1][0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_Pass.backward(ctx, grad), None


class _Transformable(torch.autograd.Function):
    """`_Pass` in the form that `torch.func` and forward mode need, which is much slower to call."""

    @staticmethod
    def forward(plan: Plan, topology: Topology, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(kernels.run(plan, topology, operands, track=True))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        plan, ctx.topology, *operands = inputs
        ctx.set_materialize_grads(False)
        remember(ctx, plan, operands, output)
        ctx.save_for_forward(*operands, *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        return (None,) * len(ctx.needs_input_grad) if grad is None else _Pass.backward(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # Torch turns forward mode off here, which would hide this step from an outer `jvp`.
        saved = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        with private.set_forward_mode(True):
            tangent = _tangent(ctx.plan, ctx.topology, saved, tangents[2:])
        return (tangent, None) if ctx.plan.reduce in ("max", "min") else (tangent,)

    @staticmethod
    def vmap(info: Any, axes: Any, plan: Plan, topology: Topology, *operands: Tensor) -> Any:
        members = [
            [x] * info.batch_size if a is None else x.unbind(a) for x, a in zip(operands, axes[2:])
        ]
        results = [_Transformable.apply(plan, topology, *member) for member in zip(*members)]
        outs = tuple(torch.stack(column) for column in zip(*results))
        return outs, (0,) * len(outs)
