"""The Triton back end: checks a plan's kernels on their first use, and launches them."""

import warnings
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import triton
from torch import Tensor

from minidgl.core import reference
from minidgl.core.formula import SOFTMAX, Plan
from minidgl.core.topology import Topology
from minidgl.kernels import portable, probe
from minidgl.kernels.gpu import formula_source, triton_loops
from minidgl.runtime.memory import readable

INTERPRETED = triton.knobs.runtime.interpret  # then the kernels run, slowly, on the CPU
BLOCK = 2**14 if INTERPRETED else 512  # numbers that a program handles at once

_works: dict[Any, bool] = {}  # by all that Triton compiles a kernel for


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`. Torch's primitives stand in for a kernel that fails, or is wrong."""
    if plan.reduce in SOFTMAX:
        return portable.softmax(run, plan, topology, operands)
    rows = [readable(x.detach()) for x in operands]
    portable.check_shapes(plan, [x.shape[1:] for x in rows])
    track = track and plan.reduce in ("max", "min")
    rounds = [] if plan.to == "e" else topology.cached(plan.to, portable.runs)
    layouts = [(x.shape[1:], x.dtype, _stride(x), x.data_ptr() % 16) for x in rows]
    key = plan, track, min(len(rounds), 3), topology.device, *layouts
    try:
        if key not in _works:
            _check(plan, topology, layouts, track, len(rounds))
        if _works.setdefault(key, True):
            return _run(plan, topology, rows, track, rounds)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        is_first, _works[key] = all(_works.values()), False
        if is_first:
            warnings.warn(
                "minidgl could not use a Triton kernel, so torch's primitives take over. Please "
                f"report it: Triton {triton.__version__}, {key}, {error!r:.500}",
                stacklevel=2,
            )
    return portable.run(plan, topology, operands, track)


@probe.isolated()
def _check(plan: Plan, like: Topology, layouts: list[Any], track: bool, rounds: int) -> None:
    """Raise unless the same kernels, on a small graph, give what the reference kernel does."""
    graph, rng, operands = probe.probe_topology(like, plan.shape), torch.Generator(), []
    for (shape, dtype, stride, misalignment), place in zip(layouts, plan.places):
        start, count = misalignment // dtype.itemsize, graph.count(place)
        values = torch.rand(start + count * stride + prod(shape), generator=rng, device="cpu")
        # Floats are mostly positive, for `log`, and never near 0. Integers are ids of edges.
        floats = torch.where(values < 0.1, -1 - 10 * values, 0.5 + values)
        ids = (values * min(graph.num_edges, 100)).long() % (2 if dtype is torch.bool else 100)
        memory = (floats if dtype.is_floating_point else ids).to(graph.device, dtype)
        rows = memory.as_strided((count, prod(shape)), (stride, 1), start)
        operands.append(rows.view(count, *shape))
    run = portable.RUN if rounds < 3 else 8  # so that a small hub takes as many rounds
    found = _run(plan, graph, operands, track, portable.runs(graph, plan.to, run) if rounds else [])
    if track:
        found[1] %= graph.num_edges + 1  # the two mark a node without edges differently
    if not all(map(probe.agree, found, reference.run(plan, graph, operands, track))):
        raise ArithmeticError("its result differs from the reference kernel's")


def _run(
    plan: Plan, topology: Topology, operands: list[Tensor], track: bool, rounds: list[Tensor]
) -> list[Tensor]:
    """A reduction goes in rounds, so that no program gets a whole hub: see `portable.runs`."""
    dtype = reference.working_dtype(plan, [x.dtype for x in operands], "cuda")
    if plan.to == "e":
        out = operands[0].new_empty((topology.num_edges, *plan.out_shape), dtype=plan.dtype)
        _launch(triton_loops.map_edges, plan, operands, dtype, out, topology.src, topology.dst)
        return [out]
    index: Sequence[Any] = [*topology.compressed(plan.to)[1:], topology.ends(plan.to)]
    reduce, earlier = "sum" if plan.reduce == "mean" else plan.reduce, None
    for offsets in rounds:
        last, shape = offsets is rounds[-1], (len(offsets) - 1, *plan.out_shape)
        out = offsets.new_empty(shape, dtype=plan.dtype if last else dtype)
        winners = torch.empty_like(out, dtype=torch.int32) if track else None
        degrees = topology.degrees(plan.to) if last and plan.reduce == "mean" else None
        others = winners, offsets, *index, degrees, reduce, formula_source.TYPES[dtype]
        _launch(triton_loops.reduce_runs, plan, operands, dtype, out, *others)
        if winners is not None and earlier is not None:  # from winning runs to winning edges
            winners = earlier.gather(0, winners.clamp(min=0).long()).masked_fill_(winners < 0, -1)
        plan = plan._replace(formula=0, places="e", shape=plan.out_shape)
        operands, earlier, index = [out], winners, [None] * 3
    return [out] if winners is None else [out, winners]


def _launch(
    kernel: Any, plan: Plan, operands: list[Tensor], dtype: torch.dtype, out: Tensor, *others: Any
) -> None:
    near, far = "uv" if plan.to == "u" else "vu"
    roles = tuple({near: "near", far: "far", "e": "edge", "g": ""}[place] for place in plan.places)
    shapes = tuple(tuple(x.shape[1:]) for x in operands)
    message = formula_source.message(plan.formula, roles, shapes, plan.shape, plan.out_shape, dtype)
    width = prod(plan.out_shape)
    depth = prod(plan.shape) // width
    summed = min(triton.next_power_of_2(depth), 128)
    kept = min(triton.next_power_of_2(width), 256 // summed)
    rows = min(BLOCK // (kept * summed), triton.next_power_of_2(len(out)) if INTERPRETED else BLOCK)
    data = out, len(out), tuple(operands), tuple(map(_stride, operands))
    with torch.cuda.device_of(out):
        # Without fused multiply-adds, a message has the same bits in every pass that computes it.
        kernel[triton.cdiv(len(out), rows), triton.cdiv(width, kept)](
            *data, *others, message, width, depth, rows, kept, summed, enable_fp_fusion=False
        )


def _stride(x: Tensor) -> int:
    return x.stride(0) if len(x) > 1 else 0
