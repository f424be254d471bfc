"""Forward-only loops over edges, and the one place that chooses who runs them.

A kernel is a function `(plan, topology, operands, track)`. It returns a list of the result and,
for `max` and `min` with `track`, the id of each winning edge. `reference` is the definition;
`portable` is torch's quicker primitives, `cpu` is compiled with numba's LLVM, and `gpu` by Triton.
"""

from collections.abc import Sequence
from functools import cache, partial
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
from minidgl.runtime.memory import has_memory

TINY = 128  # edges that a CPU does not sort for torch's quicker primitives

TRITON_BY_DEFAULT = False
"""Whether `backend="auto"` uses Triton. Nothing recovers from a bad memory access on a GPU, so this
stays off until `make test-gpu` has passed on a real one."""


def choose(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> portable.Kernel:
    """The kernel for this call."""
    backend, like = config.backend, getattr(topology, "like", topology)  # see `probe`
    is_tiny = like.num_edges < TINY and like.is_cpu and backend == "auto"
    slow: Any = reference if is_tiny else portable
    if backend == "reference" or topology.num_edges * prod(plan.shape) == 0:
        slow, fast = reference, None
    elif backend == "auto" and not like.is_cpu and _is_sparse_product(plan, operands):
        fast = None
    else:
        fast = _compiled(like)
    for x in operands:
        if type(x) is not Tensor:
            x.is_leaf  # noqa: B018 (asking makes a message function's lazy tensor real)
    for x, place in zip(operands, plan.places) if fast else ():
        # Compiled code checks no bounds, and a tensor can be changed in place at any time.
        if not has_memory(x) or x.shape[0] != topology.count(place) or x.is_cpu != topology.is_cpu:
            fast = None
    kernel = (fast or slow).run
    if kernel is reference.run and plan.reduce in SOFTMAX:
        kernel = partial(portable.softmax, kernel)
    return private.unseen(kernel)


def fuses(topology: Topology, dtype: torch.dtype) -> bool:
    """Whether compiled kernels run here, so that a formula puts no wide tensor on the edges."""
    return dtype in DTYPES and _compiled(getattr(topology, "like", topology)) is not None


def _compiled(topology: Topology) -> Any:
    """The compiled back end for a topology of this size, on this device, if there is one."""
    backend = config.backend
    if backend == "triton" and not _has_triton():
        raise DGLError("minidgl.config.backend is 'triton', which needs Triton: pip install triton")
    if backend == "triton" or (TRITON_BY_DEFAULT and backend == "auto" and not topology.is_cpu):
        gpu = _has_triton() and load("minidgl.kernels.gpu")
        if gpu and (topology.src.is_cuda or gpu.INTERPRETED):
            return gpu
    compiles = topology.is_cpu and should_compile(topology.num_edges)
    return load("minidgl.kernels.cpu") if compiles else None


_has_triton = cache(partial(find_spec, "triton"))


def _is_sparse_product(plan: Plan, operands: Sequence[Tensor]) -> bool:
    """Whether this is a plain or weighted sum, for which torch's primitives store no message."""
    is_weighted = plan.formula == MESSAGES["mul"] and plan.places[1:] == "e"
    is_sum = plan.reduce in ("sum", "mean") and plan.to not in ("e", plan.places[0])
    return is_sum and (plan.formula == 0 or (is_weighted and prod(operands[1].shape[1:]) == 1))


def plain(plan: Plan, topology: Topology, operands: Sequence[Tensor]) -> Tensor:
    """The reference kernel, for torch to differentiate, trace or export."""
    if plan.reduce in SOFTMAX:
        return portable.softmax(reference.run, plan, topology, operands)[0]
    return reference.run(plan, topology, operands, track=not private.in_export())[0]
