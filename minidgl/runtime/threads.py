"""Run compiled code on as many threads as torch uses."""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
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


def team(task: Any, argument: int, size: int, alive: Any = None) -> None:
    """Call the `Task` on up to `size` threads at once. It must share out the work by itself.

    The threads hold on to `alive`, since Ctrl-C can end this call before they finish.
    """
    if _openmp and size > 1:
        return _openmp(task, argument, size, 0)
    others = [_pool().submit(lambda _: task(argument), alive) for _ in range(size - 1)]
    task(argument)
    for other in others:
        other.cancel() or other.result()


def parallel(function: Callable[[int], Any], shares: int) -> list[Any]:
    """`[function(i) for i in range(shares)]`, on threads. It gains if `function` frees the GIL.

    After an error or Ctrl-C, the shares in hand are finished and no more are started.
    """
    if shares < 2 or count() < 2:
        return [function(i) for i in range(shares)]
    waiting, results, errors = iter(range(shares)), [None] * shares, list[BaseException]()

    # ctypes drops an exception that leaves a callback, and Ctrl-C can be raised on entering a
    # function, before any `try`. So each thread resumes a generator that is inside its `try`.
    def work() -> Iterator[None]:
        try:
            yield
            for i in waiting:
                if errors:
                    break
                results[i] = function(i)
        except BaseException as error:
            errors.append(error)

    workers = [work() for _ in range(min(shares, count()))]
    for worker in workers:
        next(worker)
    team(Task(partial(next, map(next, workers))), 0, len(workers))
    for worker in workers:  # finish any that got no thread, since a finaliser drops Ctrl-C too
        next(worker, None)
    if errors:  # an interrupt outranks an ordinary error
        raise min(errors, key=lambda error: isinstance(error, Exception))
    return results


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "minidgl")


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
