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
from minidgl.core import reference
from minidgl.core.formula import MESSAGES, SOFTMAX, Plan
from minidgl.core.topology import Topology
from minidgl.kernels import portable
from minidgl.runtime import private
from minidgl.runtime.compiling import should_compile
from minidgl.runtime.imports import optional
from minidgl.runtime.memory import has_memory

Kernel = Callable[..., list[Tensor]]

TINY = 128  # edges that are not worth sorting for torch's quicker primitives


def choose(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Kernel:
    """The kernel for this call."""
    backend, edges, width = config.backend, topology.num_edges, prod(plan.shape)
    slow: Any = reference if edges < TINY and backend == "auto" else portable
    fast: Any = None
    if backend == "reference" or edges * width == 0:
        slow = reference
    elif backend == "triton" and (topology.src.is_cuda or (topology.is_cpu and _gpu().INTERPRETED)):
        fast = _gpu()
    elif topology.is_cpu and should_compile(edges):
        fast = optional("minidgl.kernels.cpu")
    for x, place in zip(operands, plan.places) if fast else ():
        # Compiled code checks no bounds, and a tensor can be changed in place at any time.
        if not has_memory(x) or x.shape[0] != topology.count(place) or x.is_cpu != topology.is_cpu:
            fast = None
    if plan.reduce in SOFTMAX and not (fast and fast.has_softmax(plan, topology)):
        return private.unseen(partial(_softmax, (fast or slow).run))
    return private.unseen((fast or slow).run)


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


def plain(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The reference kernel, for torch to differentiate, trace or export."""
    if plan.reduce in SOFTMAX:
        return _softmax(reference.run, plan, topology, operands)[0]
    return reference.run(plan, topology, operands, track=not torch.compiler.is_exporting())[0]
