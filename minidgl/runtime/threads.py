"""Run compiled code on as many threads as torch uses."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from minidgl.runtime import private

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# Torch's OpenMP threads spin for a while after each of its ops. Threads of our own would
# fight them for the cores, so the work goes to those same threads where they can be found.
_openmp = private.openmp_parallel()
_forked = False  # OpenMP's threads do not survive a fork, and waiting for them hangs


def count() -> int:
    """How many threads a large job gets."""
    return 1 if _forked else torch.get_num_threads()


def team(task: Any, argument: int, size: int) -> None:
    """Call the `Task` on up to `size` threads at once. It must share out the work by itself."""
    if _openmp:
        return _openmp(task, argument, size, 0)
    others = [_pool().submit(task, argument) for _ in range(size - 1)]
    try:
        task(argument)
    finally:  # they use memory that the caller is about to free
        for other in others:
            other.cancel() or other.result()


def parallel(function: Callable[[int], Any], shares: int) -> list[Any]:
    """`[function(i) for i in range(shares)]`, on threads. It gains if `function` frees the GIL."""
    if shares < 2 or count() < 2:
        return [function(i) for i in range(shares)]
    waiting, results, errors = iter(range(shares)), [None] * shares, []

    def work(_: Any) -> None:
        try:
            for i in waiting:
                results[i] = function(i)
        except BaseException as error:  # which cannot pass through C
            errors.append(error)

    team(Task(work), 0, min(shares, count()))
    if errors:
        raise errors.pop()
    return results


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "minidgl")


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
