"""`Lazy`: a tensor that has a shape, but has not been computed.

One rule covers code that the tracer cannot see into: what it can reach is made real first. A lazy
tensor then turns into the real one, in place, wherever the user has put it.
"""

from typing import Any

from torch import Tensor

from minidgl.compiler.calls import flattened, mapped
from minidgl.runtime.private_compiler import swap_contents, untraced

# What can be said of a lazy tensor without computing it.
SIZES = ("shape", "size", "numel", "__len__")
QUESTIONS = {*SIZES, "dim", "ndim", "dtype", "device", "requires_grad", "is_cuda", "is_cpu"}
QUESTIONS |= {"layout", "is_sparse", "is_nested", "is_floating_point", "is_complex"}
OPAQUE = "the compiler cannot see into it"


class Escaped(BaseException):
    """Code that no trace sees has taken a stand-in, so the function must run on real tensors.

    It is no `Exception`, or the user's own `except` might swallow it.
    """


class Lazy(Tensor):
    """While the function runs, its trace sees calls on this first. These methods see the rest."""

    _trace: Any
    _number: int

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", "a call")
        if name in QUESTIONS:
            with untraced():
                return func(*args, **kwargs or {})
        make_real(flattened((args, kwargs)), f"{name}: no rule fuses it")
        args, kwargs = mapped(_real, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for x in flattened((args, kwargs)):
            if type(x) is Lazy and x._trace.is_running and x._trace.tape.data[x._number] is None:
                x._trace.escape()  # down here, autograd has already taken the stand-in
        return cls.__torch_function__(func, types, args, kwargs)


def _real(x: Any) -> Any:
    return x._trace.tape.data[x._number] if type(x) is Lazy else x


def make_real(things: Any, why: str = f"apply: {OPAQUE}") -> None:
    """Compute the lazy tensors among `things`."""
    wanted: dict[Any, list[int]] = {}
    for x in things:
        if type(x) is Lazy:
            wanted.setdefault(x._trace, []).append(x._number)
    for trace, numbers in wanted.items():
        trace.force(numbers, why)


def swap(lazy: Tensor, real: Tensor) -> Tensor:
    """Turn the object `lazy` into `real`, in place, and return it.

    This is `torch.utils.swap_tensors`, which refuses tensors that have weak references.
    """
    ours = {name: vars(lazy).pop(name) for name in ("_trace", "_number")}
    lazy.__class__, real.__class__, real.__dict__ = real.__class__, Lazy, ours
    swap_contents(lazy, real)
    return lazy
