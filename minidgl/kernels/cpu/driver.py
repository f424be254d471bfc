"""Compile a loop, once per machine, and run it on as many threads as torch uses."""

import ctypes
import hashlib
import os
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import torch
from numba import cfunc, njit, types
from numba.core.caching import FunctionCache

from minidgl.kernels.cpu.loops import worker
from minidgl.kernels.cpu.steps import Job, Spec

GRAIN = 100_000  # numbers that make a thread worth waking

# numba notices changes only to the file that holds a loop, not to the steps that it calls.
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class Kernel(NamedTuple):
    address: int
    call: Callable[..., None]  # releases the GIL
    code: Any  # owns the machine code


@cache
def compiled(loop: Any, spec: Spec | None) -> Kernel:
    """`loop`, specialised for `spec`."""
    # numba names cache files after the function, and processes that share one can mix them up.
    name = f"{loop.__name__}_{hashlib.sha256(_SOURCE + repr(spec).encode()).hexdigest()[:20]}"
    function = FunctionType(loop.__code__, loop.__globals__, name)
    function.__qualname__ = name

    bounds = function.__code__.co_argcount - 1  # after the job: none, or the first and last row
    signature = types.void(Job(spec), *[types.int64] * bounds)

    code = _cached(
        function, lambda cache: cfunc(signature, cache=cache, error_model="numpy")(function)
    )
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * bounds)(code.address)
    return Kernel(code.address, call, code)


def jit(function: Any) -> Callable[..., Any]:
    """`numba.njit` for a serial function of arrays, with a cache that cannot fail a call."""
    compiled: list[Any] = []

    def attempt(cache: bool, args: Any) -> Any:
        dispatcher = njit(nogil=True, cache=cache, error_model="numpy")(function)
        dispatcher.compile(tuple(map(dispatcher.typeof_pyval, args)))
        return dispatcher

    @wraps(function)
    def call(*args: Any) -> Any:
        if not compiled:
            compiled.append(_cached(function, lambda cache: attempt(cache, args)))
        return compiled[0](*args)

    return call


def _cached(function: Any, build: Callable[[bool], Any]) -> Any:
    try:
        return build(True)
    except Exception:  # a damaged cache file, or no folder to write one to
        try:
            FunctionCache(function).flush()
            return build(True)
        except (OSError, RuntimeError):
            return build(False)


def threads() -> int:
    """How many threads a large job gets."""
    return 1 if _forked else torch.get_num_threads()


def launch(kernel: Kernel, words: list[int], work: int) -> None:
    """Run `kernel` on a job of these words, from ROWS on. `work` counts numbers to handle."""
    count = 1 if work < 2 * GRAIN else threads()
    job = array("q", [0, min(16 * count, work // GRAIN, words[0]), kernel.address, *words])
    address = job.buffer_info()[0]
    if count == 1:
        kernel.call(address, 0, words[0])
    elif _openmp:
        _openmp(compiled(worker, None).address, address, count, 0)
    else:
        with ThreadPoolExecutor(count) as pool:
            pool.map(compiled(worker, None).call, [address] * count)


# Torch's OpenMP threads spin for a while after each of its ops. Threads of our own would
# fight them for the cores, so the kernels run on those same threads where they can be found.
_openmp = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _openmp:
    _openmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _openmp.restype = None

_forked = False  # OpenMP's threads do not survive a fork, and waiting for them hangs


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
