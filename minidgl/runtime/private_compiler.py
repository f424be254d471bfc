"""The private names of torch's that the compiler uses. If one is gone, it is turned off."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.runtime import private

_need = partial(private.need, "lowering")

untraced = _need("_C.DisableTorchFunction", nullcontext)
share_memory = _need("_C._is_alias_of")
blank_tensor = _need("Tensor._make_wrapper_subclass")
forbid_pointers = _need("_C._set_throw_on_mutable_data_ptr")
swap_contents = _need("_C._swap_tensor_impl")
push_mode = _need("_C._push_on_torch_function_stack")
pop_mode = _need("_C._pop_torch_function_stack")
count_modes = _need("_C._len_torch_function_stack")
_need("Tensor._use_count")

# `Function.apply` is no torch function, so no mode sees it. While it is written in Python, it
# hands its arguments to this helper before autograd takes hold of them.
_helpers = getattr(getattr(torch, "_functorch", None), "utils", None)
_unwrap: Any = getattr(_helpers, "unwrap_dead_wrappers", None)


def before_functions(look: Callable[[tuple], None] | None) -> None:
    """Have `look` see the arguments of each `autograd.Function`, where torch allows that."""
    if _unwrap:
        watched = lambda args: look(args) or _unwrap(args)  # type: ignore[misc]  # noqa: E731
        _helpers.unwrap_dead_wrappers = watched if look else _unwrap  # type: ignore[union-attr]


def is_held_by_torch(x: Tensor) -> bool:
    """Whether torch's C++ side, such as a node of the autograd graph, refers to `x`."""
    return x._use_count() > 1  # type: ignore[attr-defined]


def base_of(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def is_operator(func: Any) -> bool:
    """Whether `func` is one of `torch.ops`."""
    return hasattr(func, "_schema") or hasattr(func, "overloads")
