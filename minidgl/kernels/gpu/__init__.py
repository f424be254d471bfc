"""The Triton back end: lays out a plan's arguments and launches its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from math import prod
from typing import TYPE_CHECKING, Any

import torch
import triton
from torch import Tensor

from minidgl.core.formula import Plan
from minidgl.core.reference import working_dtype
from minidgl.core.topology import Topology
from minidgl.kernels.gpu import formula_source, triton_loops
from minidgl.kernels.portable import check_shapes, runs
from minidgl.runtime.memory import readable

INTERPRETED = triton.knobs.runtime.interpret  # then the kernels run, slowly, on CPU tensors
BLOCK = 2**14 if INTERPRETED else 512  # numbers that a program handles at once


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`."""
    operands = [readable(x.detach()) for x in operands]
    check_shapes(plan, [x.shape[1:] for x in operands])
    track = track and plan.reduce in ("max", "min")
    dtype = working_dtype(plan, [x.dtype for x in operands])
    with torch.cuda.device(topology.device) if topology.src.is_cuda else nullcontext():
        if plan.to != "e":
            return _reduce(plan, topology, operands, dtype, track)
        out = operands[0].new_empty((topology.num_edges, *plan.out_shape), dtype=plan.dtype)
        _launch(
            triton_loops.map_edges, plan, operands, dtype, out, src=topology.src, dst=topology.dst
        )
        return [out]


def has_softmax(plan: Plan, topology: Topology) -> bool:
    """Whether softmax has a kernel of its own. Here it is `portable.softmax`'s four passes."""
    return False


def _reduce(
    plan: Plan, topology: Topology, operands: Sequence[Tensor], dtype: torch.dtype, track: bool
) -> list[Tensor]:
    """In rounds, so that no program gets a whole hub: runs of edges, then runs of their results."""
    _, indices, eids = topology.compressed(plan.to)
    index: dict[str, Any] = {"indices": indices, "eids": eids, "ends": topology.ends(plan.to)}
    rounds, earlier = topology.cached(plan.to, runs), None
    options = {
        "REDUCE": "sum" if plan.reduce == "mean" else plan.reduce,
        "DTYPE": formula_source.triton_type(dtype),
    }
    for offsets in rounds:
        last = offsets is rounds[-1]
        out = offsets.new_empty(
            (len(offsets) - 1, *plan.out_shape), dtype=plan.dtype if last else dtype
        )
        winners = torch.empty_like(out, dtype=torch.int32) if track else None
        degrees = topology.degrees(plan.to) if last and plan.reduce == "mean" else None
        _launch(
            triton_loops.reduce_runs,
            plan,
            operands,
            dtype,
            out,
            winners=winners,
            offsets=offsets,
            degrees=degrees,
            **index,
            **options,
        )
        if winners is not None and earlier is not None:  # from winning runs to winning edges
            winners = earlier.gather(0, winners.clamp(min=0).long()).masked_fill_(winners < 0, -1)
        plan = plan._replace(formula=0, places="e", shape=plan.out_shape)
        operands, earlier, index = [out], winners, dict.fromkeys(index)
    return [out] if winners is None else [out, winners]


def _launch(
    kernel: Any,
    plan: Plan,
    operands: Sequence[Tensor],
    dtype: torch.dtype,
    out: Tensor,
    **arguments: Any,
) -> None:
    near, far = "uv" if plan.to == "u" else "vu"
    roles = tuple({near: "near", far: "far", "e": "edge", "g": ""}[place] for place in plan.places)
    shapes = tuple(tuple(x.shape[1:]) for x in operands)
    width = prod(plan.out_shape)
    depth = prod(plan.shape) // width
    summed = min(triton.next_power_of_2(depth), 128)
    kept = min(triton.next_power_of_2(width), 256 // summed)
    rows = min(BLOCK // (kept * summed), triton.next_power_of_2(len(out)) if INTERPRETED else BLOCK)
    kernel[triton.cdiv(len(out), rows), triton.cdiv(width, kept)](
        out=out,
        operands=tuple(operands),
        strides=tuple(x.stride(0) if len(x) > 1 else 0 for x in operands),
        count=len(out),
        MESSAGE=formula_source.message(
            plan.formula, roles, shapes, plan.shape, plan.out_shape, dtype
        ),
        WIDTH=width,
        DEPTH=depth,
        ROWS=rows,
        KEPT=kept,
        SUMMED=summed,
        enable_fp_fusion=False,  # a message must have the same bits in every pass that computes it
        **arguments,
    )
