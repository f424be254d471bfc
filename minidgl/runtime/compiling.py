"""The one policy on when to compile: once the slow way has cost about as much as compiling would.

Work is counted in numbers handled and not by the clock, so that runs repeat bit for bit.
"""

import os
from collections.abc import Callable, Hashable
from typing import Any

from minidgl import config
from minidgl.base import check_option
from minidgl.runtime.imports import optional

KERNEL = 2**23  # the price of one kernel, in numbers that torch handles meanwhile
NUMBA = 2**28  # the price of loading numba, which all of its loops share
CALL = 2**14  # what any call costs
_spent: dict[Hashable, int] = {}
_disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")


def pays(what: Hashable, work: int, price: int = KERNEL) -> bool:
    """Whether `what` should run compiled, for a call that handles `work` numbers."""
    backend = config.backend
    if backend != "auto":
        check_option("minidgl.config.backend", backend, config.OPTIONS["backend"])
        if backend != "triton":
            return backend == "numba" and not _disabled
    spent = _spent.get(what, 0)
    if spent < price:
        if len(_spent) > 2**16:  # a program whose shapes never repeat
            _spent.clear()
        spent = _spent[what] = spent + work + CALL
    return spent >= price and not _disabled


def compiled(loop: Callable[..., Any], work: int) -> Callable[..., Any] | None:
    """`loop`, a function of arrays, as machine code that frees the GIL; None until that pays.

    `work` is in ids that NumPy would handle. A step of interpreted Python is worth 100.
    """
    if work >= 100_000:  # a job of this size is seldom the only one
        work = NUMBA
    jit: Any = pays("numba", 16 * work, NUMBA) and optional("minidgl.runtime.jit")
    return jit.jit(loop) if jit else None


def prefetch(array: Any, index: int) -> None:
    """In a `compiled` loop, start to load `array[index]`. Elsewhere, nothing."""
