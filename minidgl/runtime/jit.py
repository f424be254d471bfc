"""Compile a Python loop over arrays with numba, once per machine. Importing numba is slow."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit, typeof, types
from numba.extending import intrinsic, overload

from minidgl.runtime import compiling, llvm
from minidgl.runtime.imports import lock


@cache
def jit(loop: Any) -> Callable[..., Any]:
    """`loop`, compiled for each kind of arguments that it is called with."""
    builds: dict[Any, Any] = {}

    def call(*args: Any) -> Any:
        if (build := builds.get(kind := _kind(args))) is None:
            with lock:
                build = builds[kind] = builds.get(kind) or _build(loop, tuple(map(typeof, args)))
        return build(*args)

    return call


def _kind(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.dtype, x.ndim, x.flags.c_contiguous, x.flags.writeable
    return tuple([_kind(item) for item in x]) if isinstance(x, tuple) else type(x)


def _build(loop: Any, signature: tuple[Any, ...]) -> Any:
    # numba names cache files after the function, and processes that share one can mix them up.
    source = Path(inspect.getfile(loop)).read_bytes() + repr(signature).encode()
    name = f"{loop.__name__}_{hashlib.sha256(source).hexdigest()[:16]}"
    function = FunctionType(loop.__code__, loop.__globals__, name, loop.__defaults__)
    function.__qualname__ = name
    with suppress(OSError, RuntimeError):  # nowhere to write
        build = njit(nogil=True, cache=True, error_model="numpy")(function)
        folder = Path(build.stats.cache_path)
        seal = folder / f"{name}.sum"
        # numba would run a damaged file.
        intact = seal.exists() and seal.read_bytes() == _digest(folder, name)
        for file in () if intact else folder.glob(f"*{name}-*"):
            file.unlink(missing_ok=True)
        build.compile(signature)
        if build.stats.cache_misses:
            seal.write_bytes(_digest(folder, name))
        return build
    build = njit(nogil=True, error_model="numpy")(function)
    build.compile(signature)
    return build


def _digest(folder: Path, name: str) -> bytes:
    files = sorted(folder.glob(f"*{name}-*.nb?"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        llvm.prefetch(builder, builder.gep(data, [args[1]]))

    return types.void(array, types.int64), emit


@overload(compiling.prefetch, inline="always")
def _compiled_prefetch(array, index) -> Callable[..., None]:  # type: ignore[no-untyped-def]
    return lambda array, index: _prefetch(array, index)
