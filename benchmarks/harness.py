"""Checks that the runners of a case agree, then measures their time and memory."""

import ctypes
import gc
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import torch

import minidgl
from benchmarks import HEADS, graphs

SLOW = 1.0  # seconds; a peer's checked call that takes longer is its timing too
MAX_BYTES = 10e9
TOLERANCE = 1e-4  # on the norm of the difference, relative to the norm of the result
# Rounding in a dense layer can move a value across a ReLU's kink, or change a max's winner.
# The output barely moves, but a whole term of the gradient does.
KINKED_TOLERANCE = 1e-2
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "LIBXSMM_TARGET": "hsw",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


class Disagreement(Exception):
    """Two runners of a case gave different results."""


@dataclass
class Runner:
    """One library's way of computing a case."""

    step: Callable[[], dict]  # what is timed; returns the output and the gradients by name
    check: Callable[[], dict] | None = None  # what is compared, where the step is random
    restore: Callable[[dict], dict] = dict  # untimed; puts results in a form to compare
    floats: int = 0  # about how many numbers it holds at once in per-edge tensors


@dataclass(frozen=True)
class Case:
    """One row of the table.

    `runners(graph, width)` returns runners by name, "minidgl" first. A peer's name starts
    with "dgl" or "pyg". Only a "floor" computes something else.
    """

    family: str
    name: str
    graph: str
    width: int
    runners: Callable[[graphs.Graph, int], dict[str, Runner]]
    kinked: bool = False
    memory: bool = False  # measured without being asked for
    effort: int = 1  # multiplies the time budget, where small differences matter
    fixed: bool = False  # means nothing on another graph or at another width


@lru_cache(maxsize=1)
def upstream(shape):
    """A dense random gradient, the same for every runner. (That of `sum()` has stride 0.)"""
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def forward_backward(forward, inputs, module=None, gradient=upstream):
    """A step that calls `forward()` and differentiates it by named inputs and parameters."""
    inputs = {name: x for name, x in inputs.items() if x.requires_grad}
    parameters = [p for p in module.parameters() if p.requires_grad] if module else []
    leaves = [*inputs.values(), *parameters]

    def step():
        out = forward()
        grads = torch.autograd.grad(out, leaves, gradient(out.shape))
        results = {"output": out.detach(), **dict(zip(inputs, grads))}
        if parameters:
            results["parameters"] = grads[len(inputs) :]
        return results

    return step


def compare(ours, theirs, who, kinked=False):
    """Raise `Disagreement` unless each of their results matches ours."""
    for name, b in theirs.items():
        a = ours[name]
        if name == "parameters":  # as one vector, since a gradient alone may be zero plus noise
            a, b = (torch.cat([grad.flatten() for grad in grads]) for grads in (a, b))
        what = "the output" if name == "output" else f"the gradient of {name}"
        if a.shape != b.shape:
            raise Disagreement(f"{what} has shape {tuple(a.shape)}, in {who} {tuple(b.shape)}")
        error = float(torch.dist(a, b) / b.norm())
        if not error <= (KINKED_TOLERANCE if kinked and name != "output" else TOLERANCE):
            raise Disagreement(f"{what} differs from that of {who} by {error:.1e} of its norm")


def resident(field):
    """A figure from Linux's account of this process, in MB."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def watched(call):
    """`timed`, and the peak growth of resident memory in MB, which sees every allocator."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    return *timed(call), max(resident("VmHWM") - before, 0)


def interleave(runners, samples, seconds):
    """Add to `samples` until each runner has had `seconds`; the one with least so far is next."""
    spent = {name: sum(samples[name]) for name in runners}

    def wanted(name):
        fewest = 1 if is_peer(name) else 3
        return spent[name] < seconds or len(samples[name]) < fewest

    while waiting := [name for name in runners if wanted(name)]:
        name = min(waiting, key=spent.get)
        samples[name].append(timed(runners[name].step)[1])
        spent[name] += samples[name][-1]


def is_peer(name):
    return name.startswith(("dgl", "pyg"))


def fused_whole(call):
    """By minidgl's record: no buckets, and no per-edge tensor wider than the heads."""
    return not call.buckets and all(math.prod(shape[1:]) <= HEADS for shape in call.edge_shapes)


def hold_to_avx2(module):
    """Start again with the settings that libraries read as they load."""
    if not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, "-m", module, *sys.argv[1:]], os.environ | AVX2)


def suit_libxsmm(name):
    """It has no max or min for AVX2, and DGL must then loop."""
    if "LIBXSMM_TARGET" in os.environ:
        import_module("dgl").use_libxsmm(not re.search(r"\b(max|min)\b|pool|PNA|Edge|DGCNN", name))


def measure(case, seconds, memory=False):
    """Check a case, time it, and return its row."""
    torch.manual_seed(0)
    graph, memory = graphs.load(case.graph), memory or case.memory
    runners = case.runners(graph, case.width)
    skipped = [name for name, runner in runners.items() if 4 * runner.floats > MAX_BYTES]
    runners = {name: runner for name, runner in runners.items() if name not in skipped}
    if "minidgl" in skipped:
        runners = {}

    suit_libxsmm(case.name)
    samples, mb, ours = {name: [] for name in runners}, {}, None
    fused = False
    for name, runner in runners.items():
        with minidgl.record.calls() as calls:
            results, took, *peak = (watched if memory else timed)(runner.check or runner.step)
        if is_peer(name) and took > SLOW and not runner.check:
            samples[name].append(took)
            mb.update(zip([name], peak))
        if name == "minidgl":
            ours, fused = results, all(map(fused_whole, calls))
        elif not name.startswith("floor"):
            compare(ours, runner.restore(results), name, case.kinked)
        del results
    del ours

    if "minidgl" in runners:  # on a small graph, kernels are compiled only after many calls
        deadline = time.perf_counter() + 1
        for _ in range(min(520, 2**23 // (16 * graph.m + 2**14)) if graph.m < 10**5 else 0):
            runners["minidgl"].step()
            if time.perf_counter() > deadline:
                break
    interleave(runners, samples, seconds * case.effort)
    if memory:
        mb |= {name: watched(r.step)[2] for name, r in runners.items() if name not in mb}
    return {
        **{key: getattr(case, key) for key in ("family", "name", "graph", "width")},
        "nodes": graph.n,
        "edges": graph.m,
        "ms": {name: 1e3 * statistics.median(times) for name, times in samples.items()},
        "calls": {name: len(times) for name, times in samples.items()},
        "mb": mb,
        "skipped": skipped,
        "fused": fused,
    }


def bandwidth():
    """Bytes a second, read plus written, in the best of a few passes over 512 MB."""
    a, b = torch.ones(2, 2**27)
    return 2 * a.nbytes / min(timed(lambda: torch.neg(a, out=b))[1] for _ in range(5))
