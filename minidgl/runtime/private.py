"""Torch's modes, every private name of its that minidgl uses, and what happens if one is gone.

The compiler's are in `private_compiler.py`. A feature lists its names with `need`,
and asks `has(feature)` before it uses them.
"""

import ctypes
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

_FALLBACKS = {
    "kernels": "graph operators run on torch's own kernels",
    "lowering": "custom functions take the generic path",
}
_CHECKPOINT = "torch.utils.checkpoint"
F = TypeVar("F", bound=Callable[..., Any])
_gone: dict[str, str] = {}


def need(feature: str, path: str, default: Any = None) -> Any:
    """`torch.<path>`; or `default` if this torch lacks it, and then `feature` is switched off."""
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        _gone.setdefault(feature, path)
        return default


def has(feature: str) -> bool:
    """Whether torch has all the names that `feature` and the kernels need. Warns once if not."""
    lacking = _gone and ("kernels" if "kernels" in _gone else feature)
    if not lacking or lacking not in _gone:
        return True
    _warn(lacking)
    return False


@cache
def _warn(feature: str) -> None:
    warnings.warn(
        f"torch {torch.__version__} has no torch.{_gone[feature]}, so {_FALLBACKS[feature]}, "
        "which is slower. A newer minidgl may not need it.",
        stacklevel=3,
    )


# For the kernels

in_func_transform = need("kernels", "_C._are_functorch_transforms_active", lambda: True)
outside_func_transforms = need("kernels", "_C._DisableFuncTorch", nullcontext)
set_forward_mode = need("kernels", "autograd.forward_ad._set_fwd_grad_enabled")
assert_when_run = need("kernels", "_assert_async", lambda condition, message: None)
need("kernels", "autograd.forward_ad._current_level")
need("kernels", "Tensor._version")
need("kernels", "Tensor._base")
in_dispatch_mode = need("kernels", "_C._len_torch_dispatch_stack", lambda: 0)
top_hooks = need("kernels", "_C._autograd._top_saved_tensors_default_hooks", lambda _: None)
pop_hooks = need("kernels", "_C._autograd._pop_saved_tensors_default_hooks")
push_hooks = need("kernels", "_C._autograd._push_saved_tensors_default_hooks")
_in_function_mode = need("kernels", "_C._len_torch_function_stack", lambda: 0)
_without_function_mode = need("kernels", "overrides._pop_mode_temporarily")
_modes = need("kernels", "utils._python_dispatch._get_current_dispatch_mode_stack", list)
_without_modes = need("kernels", "utils._python_dispatch._disable_current_modes", nullcontext)


compiling = torch.compiler.is_compiling  # by torch.compile or torch.export
in_export = torch.compiler.is_exporting
in_dynamo = torch.compiler.is_dynamo_compiling
_jit_tracing = getattr(getattr(torch, "jit", None), "is_tracing", lambda: False)


def tracing() -> bool:
    """Whether torch is recording calls, for `torch.compile`, `export`, `jit` or `make_fx`."""
    if compiling() or _jit_tracing():
        return True
    return bool(in_dispatch_mode()) and _in_mode("torch.fx.experimental.proxy_tensor")


def _in_mode(module: str) -> bool:
    return any(type(mode).__module__ == module for mode in _modes())


def uncompiled(function: F) -> F:
    """`function`, before which `torch.compile` stops. Torch's own decorator imports dynamo."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(function) if in_dynamo() else function)(*args, **kwargs)

    return cast(F, call)


def unseen(function: F) -> F:
    """`function`, hidden from a selective checkpoint if there is one, which then runs it again.

    That wants the same torch calls both times, but ours change as caches fill and kernels compile.
    """
    if compiling() or not (in_dispatch_mode() and _in_mode(_CHECKPOINT)):
        return function

    def hidden(*args: Any) -> Any:
        with _without_modes():
            return function(*args)

    return cast(F, hidden)


@contextmanager
def without_modes() -> Iterator[None]:
    """Leave function modes, dispatch modes, `torch.func` and the hooks on saved tensors."""
    with ExitStack() as stack:
        while _in_function_mode():
            stack.enter_context(_without_function_mode())
        while hooks := top_hooks(True):
            pop_hooks()
            stack.callback(push_hooks, *hooks)
        with _without_modes(), outside_func_transforms():
            yield


def exporting() -> bool:
    """Whether what torch is recording must hold none but its own operators."""
    return torch.compiler.is_exporting() or _jit_tracing()


def may_break_graph() -> bool:
    """Whether `torch.compile` is tracing, and may leave a call out: it may not with `fullgraph`."""
    return in_dynamo() and _breaks_are_allowed()


def _breaks_are_allowed() -> bool:
    try:
        tracer = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        return not (tracer.one_graph or tracer.export)
    except AttributeError:
        return False


_breaks_are_allowed._dynamo_marked_constant = True  # type: ignore[attr-defined]


def transforming() -> bool:
    """Whether this is inside a `torch.func` transform, or forward-mode differentiation."""
    return in_func_transform() or getattr(forward_ad, "_current_level", 0) >= 0


def autocast(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype in which a matrix product takes an input of `dtype`."""
    casts = dtype.is_floating_point and dtype is not torch.float64
    on = casts and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if on else dtype


# Autograd hands torch's own thread-local objects on to the threads that run a backward pass.
_SCOPES = "minidgl.scopes"
_stash_in_tls = need("kernels", "_C._stash_obj_in_tls", lambda key, value: None)
_is_stashed = need("kernels", "_C._is_key_in_tls", lambda key: False)
_stashed = need("kernels", "_C._get_obj_in_tls")
_unstash = getattr(torch._C, "_remove_obj_from_tls", lambda key: _stash({}))


def _stash(scopes: dict[int, Any]) -> None:
    # Older releases of torch keep the object without counting a reference, and later drop one.
    # So lend one first, and take it back if torch has counted its own.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(scopes := dict(scopes)))
    count = sys.getrefcount(scopes)
    _stash_in_tls(_SCOPES, scopes)
    if sys.getrefcount(scopes) > count or _gone:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(scopes))


def share_scope(scope: object) -> dict[int, Any] | None:
    """Show this thread's side of `scope`, a `threading.local`, to its backward passes."""
    if compiling():
        return None
    outer = _open_scopes()
    _stash({**outer, id(scope): (vars(scope), *outer.get(id(scope), ()))})
    return outer


def unshare_scope(outer: dict[int, Any] | None) -> None:
    """Undo the `share_scope` that returned `outer`."""
    if outer:
        _stash(outer)
    elif outer is not None:
        _unstash(_SCOPES)


def shared_scope(scope: object, name: str) -> Any:
    """`scope.<name>` as the thread that started this backward pass has it, or None."""
    for attributes in () if compiling() else _open_scopes().get(id(scope), ()):
        if (value := attributes.get(name, ...)) is not ...:
            return value
    return None


def _open_scopes() -> dict[int, Any]:
    return (_is_stashed(_SCOPES) and _stashed(_SCOPES)) or {}


def version(x: Tensor) -> object:
    """A value that changes when `x` is changed in place. If torch cannot tell, it always does."""
    return object() if _gone or x.is_inference() else x._version


def is_view(x: Tensor) -> bool:
    """Whether autograd takes `x` for a view."""
    return getattr(x, "_base", x) is not None


def has_hooks(module: torch.nn.Module, globally: bool = True) -> bool:
    """Whether calling `module` may do anything but run its class's `forward`.

    Hooks on all modules count only with `globally`.
    """
    own, shared = vars(module), vars(torch.nn.modules.module)
    for name in "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks":
        if own.get(name, True) or (globally and shared.get("_global" + name, True)):
            return True
    return "forward" in own


def in_autograd_grad() -> bool:
    """Whether this backward pass is `autograd.grad`'s, and not `backward`'s. If unknown, no."""
    return not getattr(torch.autograd, "_is_checkpoint_valid", lambda: True)()


def timeout_of(group: Any) -> Any:
    """The timeout of a process group, which a new one does not inherit. If unknown, None."""
    try:
        return group._get_backend(group._device_types[0]).options._timeout
    except AttributeError:
        return None


# What reads torch's format from before zip files. If it is gone, so is that format.
legacy_load: Any = getattr(torch.serialization, "_legacy_load", None)
replace_legacy_load = partial(setattr, torch.serialization, "_legacy_load")


def openmp_parallel() -> Any:
    """The C function that runs a task on torch's own threads, or None if it has no such."""
    try:
        start = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    start.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    start.restype = None
    return start
