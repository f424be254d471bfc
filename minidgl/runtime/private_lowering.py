"""The private names of torch's that lowering uses. If one is gone, `private.has` turns it off."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from torch import Tensor

from minidgl.runtime import private

_need = partial(private.need, "lowering")

untraced = _need("_C.DisableTorchFunction", nullcontext)
share_memory = _need("_C._is_alias_of")
blank_tensor = _need("Tensor._make_wrapper_subclass")
forbid_pointers = _need("_C._set_throw_on_mutable_data_ptr")
swap_contents = _need("_C._swap_tensor_impl")

# The hooks on saved tensors, by which checkpointing works.
pop_hooks = _need("_C._autograd._pop_saved_tensors_default_hooks")
push_hooks = _need("_C._autograd._push_saved_tensors_default_hooks")

included_keys = _need("_C._dispatch_tls_local_include_set")
excluded_keys = _need("_C._dispatch_tls_local_exclude_set")
forced_keys = _need("_C._ForceDispatchKeyGuard")
_need("_C.FunctionSchema.is_mutable")


def versions(tensors: list[Tensor]) -> list[int]:
    """Numbers that change when one of these is changed in place."""
    return [x._version for x in tensors if not x.is_inference()]


def is_operator(func: Any) -> bool:
    """Whether `func` is one of `torch.ops`."""
    return hasattr(func, "_schema") or hasattr(func, "overloads")


def is_mutating(operator: Any) -> bool:
    """Whether one of `torch.ops` writes to an argument."""
    return operator._schema.is_mutable
