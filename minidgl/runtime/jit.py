"""Compile a Python loop over arrays with numba, once per machine. Importing numba is slow."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy.ma  # or the first `typeof` would import it outside `imports.lock`, and a fork hang
from numba import njit, typeof, types
from numba.extending import intrinsic, overload

from minidgl.runtime import compiling, llvm, private_numba


@cache
def jit(loop: Any) -> Callable[..., Any]:
    """`loop`, compiled for each kind of arguments. If numba fails, it runs as Python."""
    builds: dict[Any, Any] = {}

    def call(*args: Any) -> Any:
        if (build := builds.get(kind := _kind(args))) is None:
            build = builds[kind] = compiling.attempt(_build, loop, tuple(map(typeof, args))) or loop
        return build(*args)

    return call


def _kind(x: Any) -> Any:
    """A quicker `typeof`, as a key."""
    if isinstance(x, numpy.ndarray):
        return x.dtype, x.ndim, x.flags.c_contiguous, x.flags.writeable
    return tuple([_kind(item) for item in x]) if isinstance(x, tuple) else type(x)


@cache  # for threads that ask at once
def _build(loop: Any, signature: tuple[Any, ...]) -> Any:
    build = njit(nogil=True, error_model="numpy")(loop)
    sources = [Path(__file__), Path(loop.__globals__.get("__file__", ""))]
    private_numba.compile_cached(build, signature, sources)
    return build


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        element = context.get_data_type(array.dtype)
        llvm.prefetch(builder, builder.gep(data, [args[1]], source_etype=element))

    return types.void(array, types.int64), emit


@overload(compiling.prefetch, inline="always")
def _compiled_prefetch(array, index) -> Callable[..., None]:  # type: ignore[no-untyped-def]
    return lambda array, index: _prefetch(array, index)
