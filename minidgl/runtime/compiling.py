"""The one policy on when to run compiled code.

It looks at the size of the call alone, so a call takes the same route, and gives the same bits,
from its first time to its last.
"""

import os
from collections.abc import Callable
from typing import Any

from minidgl import config
from minidgl.base import check_option
from minidgl.runtime.imports import optional

KERNEL_EDGES = 256  # a kernel wins at any size, but compiling is not worth it for toy graphs
NUMBA_WORK = 2**15  # higher, since each process that uses numba takes most of a second to load it
_disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")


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
    jit: Any = should_compile(work, NUMBA_WORK) and optional("minidgl.runtime.jit")
    return jit.jit(loop) if jit else None


def prefetch(array: Any, index: int) -> None:
    """In a `compiled` loop, start to load `array[index]`. Elsewhere, nothing."""
