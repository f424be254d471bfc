"""Forward-only loops over edges, and the one place that chooses who runs them.

A kernel is a function `(plan, topology, operands, track)`. It returns a list of the result and,
for `max` and `min` with `track`, the id of each winning edge. `reference` is the definition;
`portable` is torch's quicker primitives, `cpu` is compiled with numba's LLVM, and `gpu` by Triton.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl import config
from minidgl.base import DGLError
from minidgl.kernels import portable, reference
from minidgl.kernels.formula import MESSAGES, SOFTMAX, Plan
from minidgl.runtime import compiling, private
from minidgl.runtime.imports import optional
from minidgl.runtime.memory import has_memory
from minidgl.structure.topology import Topology

Kernel = Callable[..., list[Tensor]]

TINY = 2**11  # numbers on the edges below which torch's own autograd is quicker than a call of ours
LARGE = 100_000  # edges that always repay a compilation
_BUILT_IN = set(MESSAGES.values())


def choose(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], tracked: bool = True
) -> Kernel:
    """The kernel for this call. If autograd is `tracked`, that may be `plain`."""
    backend, edges, width = config.backend, topology.num_edges, prod(plan.shape)
    if not private.has("kernels"):
        return plain
    if backend == "reference" or edges * width == 0:
        return partial(_softmax, reference.run) if plan.reduce in SOFTMAX else reference.run
    on_cpu = topology.src.is_cpu
    if on_cpu and backend == "auto" and edges * width < TINY and tracked and _is_simple(plan):
        return plain
    fast: Any = None
    if backend == "triton" and (topology.src.is_cuda or (on_cpu and _gpu().INTERPRETED)):
        fast = _gpu()
    elif compiling.pays(plan, compiling.KERNEL if edges >= LARGE else edges * (width + 16)):
        fast = on_cpu and optional("minidgl.kernels.cpu")
    for x, place in zip(operands, plan.places) if fast else ():
        # Compiled code checks no bounds, and a tensor can be changed in place at any time.
        if not has_memory(x) or x.shape[0] != topology.count(place) or x.is_cpu != on_cpu:
            fast = None
    if plan.reduce in SOFTMAX and not (fast and fast.has_softmax(plan, topology)):
        return partial(_softmax, (fast or portable).run)
    return (fast or portable).run


def _is_simple(plan: Plan) -> bool:
    return plan.reduce in ("sum", "mean") and plan.formula in _BUILT_IN


def _gpu() -> Any:
    if find_spec("triton") is None:
        raise DGLError("minidgl.config.backend is 'triton', which needs Triton: pip install triton")
    return optional("minidgl.kernels.gpu")


def _softmax(
    kernel: Kernel, plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool = False
) -> list[Tensor]:
    """Softmax over the edges of each node. Less their peak, scores cannot overflow."""
    end, exact = SOFTMAX[plan.reduce], torch.promote_types(plan.dtype, torch.float32)
    [scores], shapes = operands, (plan.shape, plan.shape)
    [peak] = kernel(Plan(0, "e", end, "max", *shapes, exact), topology, [scores.detach()], False)
    less = Plan(("sub", 0, 1), "e" + end, "e", "sum", *shapes, exact)
    weights = kernel(less, topology, [scores, peak], False)[0].exp_()
    [total] = kernel(Plan(0, "e", end, "sum", *shapes, exact), topology, [weights], False)
    divide = Plan(("div", 0, 1), "e" + end, "e", "sum", *shapes, plan.dtype)
    return kernel(divide, topology, [weights, total], False)


def plain(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool = True
) -> list[Tensor]:
    """The reference kernel, for torch to differentiate, trace or export."""
    if plan.reduce in SOFTMAX:
        return _softmax(reference.run, plan, topology, operands)
    return reference.run(plan, topology, operands, track)
