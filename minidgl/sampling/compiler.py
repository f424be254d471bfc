"""What numba needs to compile `loops`. Importing it is slow."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from minidgl.runtime.jit import jit
from minidgl.sampling import loops

compiled = cache(jit)


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # data, to be read

    return types.void(array, types.int64), emit


@overload(loops.prefetch, inline="always")
def _compiled_prefetch(array, index) -> Callable[..., None]:  # type: ignore[no-untyped-def]
    return lambda array, index: _prefetch(array, index)
