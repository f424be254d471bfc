"""When to run compiled code, and how to call a compiler safely.

The size of a call alone decides, so it takes the same route, and gives the same bits, from its
first time to its last.
"""

import os
import threading
import warnings
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from minidgl import config
from minidgl.base import check_option
from minidgl.runtime.imports import lock, optional

T = TypeVar("T")

KERNEL_EDGES = 256  # a kernel wins at any size, but compiling is not worth it for toy graphs
NUMBA_WORK = 100_000  # far higher, since each process that uses numba must wait for it to load
_disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
_warned = False


def should_compile(size: int, threshold: int = KERNEL_EDGES) -> bool:
    """Whether a call of this size, by default in edges, runs compiled."""
    backend = config.backend
    if backend != "auto":
        check_option("minidgl.config.backend", backend, config.OPTIONS["backend"])
        if backend != "triton":
            return backend == "numba" and not _disabled
    return size >= threshold and not _disabled


def compiled(loop: Callable[..., Any], work: int) -> Callable[..., Any] | None:
    """`loop`, a function of arrays, as machine code that frees the GIL; None for a small job.

    `work` is in ids that NumPy would handle. A step of interpreted Python is worth 100.
    """
    jit = should_compile(work, NUMBA_WORK) and load("minidgl.runtime.jit")
    return jit.jit(loop) if jit else None


def prefetch(array: Any, index: int) -> None:
    """In a `compiled` loop, start to load `array[index]`. Elsewhere, nothing."""


@cache
def load(name: str) -> Any:
    """The module `name`, which imports a compiler; None if that fails."""
    return attempt(optional, name)


def attempt(step: Callable[..., T], *args: Any) -> T | None:
    """`step(*args)`, which runs a compiler. If it fails: None, and the first time a warning."""
    global _warned
    outcome: SimpleQueue[Any] = SimpleQueue()

    def work() -> None:
        try:
            with lock:
                outcome.put(step(*args))
        except BaseException as error:
            outcome.put(error)

    # Ctrl-C is raised in the main thread. Inside a compiler it would be dropped by a callback, or
    # leave LLVM's objects half made. So that thread only waits, and can stop waiting at any time.
    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=work, name="minidgl compiler").start()
    else:
        work()
    result = outcome.get()
    if not isinstance(result, BaseException):
        return result
    if not isinstance(result, Exception):
        raise result
    if not _warned:
        _warned = True
        warnings.warn(
            f"minidgl could not compile a loop, so it takes a slower route ({result!r:.500}). "
            "Try another version of the compiler, or set MINIDGL_BACKEND=torch.",
            stacklevel=2,
        )
    return None
