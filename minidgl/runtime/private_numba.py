"""Every private name of numba's that minidgl uses. Without one, loops are compiled in each run.

Numba's own cache would run a damaged file, or another user's, so `disk_cache` takes its place.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from minidgl.runtime import disk_cache


def compile_cached(dispatcher: Any, signature: tuple[Any, ...], sources: list[Path]) -> None:
    """`dispatcher.compile(signature)`, from the cache if it is there."""
    machine = numba.__version__, sys.version, dispatcher.targetctx.codegen().magic_tuple()
    name = disk_cache.name_of(sources, dispatcher.__qualname__, signature, machine)
    dispatcher._cache = _File(name)
    dispatcher.compile(signature)
    dispatcher._cache = caching.NullCache()  # the file is for this signature alone


class _File(caching.NullCache):
    def __init__(self, name: str | None) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        saved = disk_cache.load(self.name)
        with suppress(AttributeError):
            return saved and compiler.CompileResult._rebuild(context, *pickle.loads(saved))

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(AttributeError):
            if not result.library.has_dynamic_globals:  # addresses in this process
                disk_cache.save(self.name, serialize.dumps(result._reduce()))
