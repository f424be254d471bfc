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
from minidgl.core.spmm import DTYPES
from minidgl.core.topology import Topology
from minidgl.kernels import portable
from minidgl.runtime import private
from minidgl.runtime.compiling import load, should_compile
from minidgl.runtime.imports import optional
from minidgl.runtime.memory import has_memory

Kernel = Callable[..., list[Tensor]]

TINY = 128  # edges that are not worth sorting for torch's quicker primitives


def fuses(topology: Topology, dtype: torch.dtype) -> bool:
    """Whether compiled kernels run here, so that a formula puts no wide tensor on the edges."""
    return dtype in DTYPES and _compiled(getattr(topology, "like", topology)) is not None


def _compiled(topology: Topology) -> Any:
    """The compiled back end for a topology of this size, on this device, if there is one."""
    if config.backend == "triton" and (
        topology.src.is_cuda or (topology.is_cpu and _gpu().INTERPRETED)
    ):
        return _gpu()
    compiles = topology.is_cpu and should_compile(topology.num_edges)
    return load("minidgl.kernels.cpu") if compiles else None


def choose(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Kernel:
    """The kernel for this call."""
    backend, like = config.backend, getattr(topology, "like", topology)  # see `probe`
    slow: Any = reference if like.num_edges < TINY and backend == "auto" else portable
    if backend == "reference" or topology.num_edges * prod(plan.shape) == 0:
        slow, fast = reference, None
    else:
        fast = _compiled(like)
    for x, place in zip(operands, plan.places) if fast else ():
        # Compiled code checks no bounds, and a tensor can be changed in place at any time.
        if not has_memory(x) or x.shape[0] != topology.count(place) or x.is_cpu != topology.is_cpu:
            fast = None
    kernel = (fast or slow).run
    if plan.reduce in SOFTMAX and not (fast and fast.has_softmax(plan, like)):
        kernel = partial(portable.softmax, kernel)
    return private.unseen(kernel)


def _gpu() -> Any:
    if find_spec("triton") is None:
        raise DGLError("minidgl.config.backend is 'triton', which needs Triton: pip install triton")
    return optional("minidgl.kernels.gpu")


def plain(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The reference kernel, for torch to differentiate, trace or export."""
    if plan.reduce in SOFTMAX:
        return portable.softmax(reference.run, plan, topology, operands)[0]
    return reference.run(plan, topology, operands, track=not private.in_export())[0]
