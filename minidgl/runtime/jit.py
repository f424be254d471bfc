"""Compile a Python loop over arrays with numba, once per machine. Importing numba is slow."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import njit, typeof, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import intrinsic, overload

from minidgl.runtime import compiling, disk_cache, llvm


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
    if isinstance(x, np.ndarray):
        return x.dtype, x.ndim, x.flags.c_contiguous, x.flags.writeable
    return tuple([_kind(item) for item in x]) if isinstance(x, tuple) else type(x)


@cache  # for threads that ask at once
def _build(loop: Any, signature: tuple[Any, ...]) -> Any:
    build = njit(nogil=True, error_model="numpy")(loop)
    sources = [Path(__file__), Path(loop.__globals__.get("__file__", ""))]
    machine = numba.__version__, sys.version, build.targetctx.codegen().magic_tuple()
    build._cache = _Cache(disk_cache.name_of(sources, loop.__qualname__, signature, machine))
    build.compile(signature)
    build._cache = NullCache()  # the file is for this signature alone
    return build


class _Cache(NullCache):
    """One file of `disk_cache`. Numba's own cache would run a damaged file, or another user's."""

    def __init__(self, name: str | None) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        saved = disk_cache.load(self.name)
        return saved and CompileResult._rebuild(context, *pickle.loads(saved))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses in this process
            disk_cache.save(self.name, dumps(result._reduce()))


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
