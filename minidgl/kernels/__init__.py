"""Forward-only loops over edges, and the one place that chooses who runs them.

A back end is a module with three functions: `run`, `count` and `sort_edges`. `portable` is made of
torch's own primitives and runs anywhere; `cpu` is compiled by numba, and `gpu` by Triton.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from minidgl import config
from minidgl.base import DGLError, check_option
from minidgl.kernels import portable
from minidgl.kernels.formula import SOFTMAX, Plan
from minidgl.runtime.memory import has_memory

if TYPE_CHECKING:
    from minidgl.structure.topology import Topology

TINY = 512  # fewer edges than this never repay a compilation
LARGE = 100_000  # this many always do
PATIENCE = 2**27  # between the two, how many numbers torch handles before numba takes over
_work = 0  # counted in numbers and not by the clock, so that runs repeat bit for bit


def _choose(num_edges: int, width: int, tensors: Sequence[Tensor]) -> ModuleType:
    global _work
    backend, on_cpu = config.backend, tensors[0].is_cpu
    if backend != "auto":
        check_option("minidgl.config.backend", backend, config.OPTIONS["backend"])
    if backend == "triton" and (tensors[0].is_cuda or (on_cpu and _gpu().INTERPRETED)):
        return _gpu() if _have_memory(tensors) else portable
    if backend == "torch" or not on_cpu or (backend != "numba" and num_edges < TINY):
        return portable
    if backend != "numba" and _work < PATIENCE:
        # The cap keeps a few wide calls on a small graph from waiting for the compiler.
        _work += PATIENCE if num_edges >= LARGE else min(num_edges * (width + 16), PATIENCE // 16)
        if _work < PATIENCE:
            return portable
    return _cpu() if _have_memory(tensors) else portable


def _have_memory(tensors: Sequence[Tensor]) -> bool:
    """Compiled kernels read raw memory, which wrappers and subclasses may lack."""
    for x in tensors:  # noqa: SIM110 - a generator would double the time
        if not has_memory(x):
            return False
    return True


@cache
def _cpu() -> ModuleType:
    from minidgl.kernels import cpu  # imports numba, which is slow

    return cpu


@cache
def _gpu() -> ModuleType:
    if find_spec("triton") is None:
        raise DGLError("minidgl.config.backend is 'triton', which needs Triton: pip install triton")
    from minidgl.kernels import gpu

    return gpu


def run(
    plan: Plan,
    topology: Topology,
    operands: Sequence[Tensor],
    track: bool = False,
    reuse: bool = False,
) -> list[Tensor]:
    """The result of `plan`. With `track`, `max` and `min` add the id of each winning edge.

    With `reuse`, the result may be written over the first operand, which must look just like it.
    """
    width, track = prod(plan.shape), track and plan.reduce in ("max", "min")
    if width == 0 or topology.num_edges == 0:
        out = topology.src.new_zeros((topology.count(plan.to), *plan.out_shape), dtype=plan.dtype)
        return [out, torch.full_like(out, -1, dtype=torch.int32)] if track else [out]
    if plan.reduce in SOFTMAX:
        return _softmax(plan, topology, operands[0])
    return _choose(topology.num_edges, width, operands).run(plan, topology, operands, track, reuse)


def _softmax(plan: Plan, topology: Topology, scores: Tensor) -> list[Tensor]:
    """Softmax over the edges of each node. Less their peak, scores cannot overflow."""
    end, exact = SOFTMAX[plan.reduce], torch.promote_types(plan.dtype, torch.float32)
    shapes = plan.shape, plan.shape
    [peak] = run(Plan(0, "e", end, "max", *shapes, exact), topology, [scores])
    [weights] = run(
        Plan(("sub", 0, 1), "e" + end, "e", "sum", *shapes, exact), topology, [scores, peak]
    )
    [total] = run(Plan(0, "e", end, "sum", *shapes, exact), topology, [weights.exp_()])
    divide = Plan(("div", 0, 1), "e" + end, "e", "sum", *shapes, plan.dtype)
    return run(divide, topology, [weights, total], reuse=plan.dtype is exact)


def count(keys: Tensor, rows: int) -> Tensor:
    """How often each of 0 to `rows - 1` is among the int32 `keys`."""
    # Every graph counts its degrees, and making one is no reason to load a compiler.
    return (_choose(keys.shape[0], 0, [keys]) if _work >= PATIENCE else portable).count(keys, rows)


def sort_edges(keys: Tensor, values: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sort edges by `keys`, stably: where each key starts, and the edges' `values` and ids."""
    return _choose(keys.shape[0], 64, [keys]).sort_edges(keys, values, rows)
