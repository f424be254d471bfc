"""A reducer's degree and number of nodes, as numbers that have a value for every bucket.

`sum(1) / m.shape[1]` can then be fused. Whatever needs one plain integer, when the buckets
disagree on it, ends the fusion and gets the first bucket's.
"""

from __future__ import annotations

import gc
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from minidgl.lowering.arguments import mapped
from minidgl.runtime.private_lowering import untraced

if TYPE_CHECKING:
    from minidgl.lowering.trace import Trace


ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "rdiv")  # the torch calls that take a size


def is_number(x: Any) -> bool:
    """A size, a Python number, or a tensor of floats without axes."""
    if type(x) in (torch.Tensor, torch.nn.Parameter):
        return x.dim() == 0 and x.is_floating_point()
    return type(x) in (Size, _Kept) or isinstance(x, int | float)


class PerBucket:
    """A number for each bucket."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values


class _Number:
    """Acts as an int, or as a number computed from one."""

    def __init__(self, trace: Trace, numbers: PerBucket) -> None:
        self.trace, self.numbers = trace, numbers
        trace.hand_out(self)

    def settle(self) -> None:
        """The user has kept this, and no trace will be there when torch is given it."""
        for holder in gc.get_referrers(self):
            keys = (
                range(len(holder))
                if type(holder) is list
                else holder
                if type(holder) is dict
                else ()
            )
            for key in [key for key in keys if holder[key] is self]:
                holder[key] = self.numbers.values[0]
        object.__dict__["__class__"].__set__(self, _Kept)

    def concrete(self, convert: Callable[[Any], Any] = lambda x: x) -> Any:
        """`convert` of this number, for the first bucket."""
        first, *others = self.numbers.values
        if not self.trace.stopped and any(convert(x) != convert(first) for x in others):
            self.trace.stop("the degree or the number of nodes is used as a plain number")
        return convert(first)

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` for each bucket, where this is among the `args`."""
        if all(map(is_number, args)) and not self.trace.stopped:
            columns = [
                x.numbers.values if type(x) in (Size, _Kept) else [x] * len(self.numbers.values)
                for x in args
            ]
            try:
                with untraced():
                    values = list(map(function, *columns))
            except ArithmeticError:  # in some bucket, which will raise it in its turn
                values = []
            if values and all(is_number(x) and not isinstance(x, bool) for x in values):
                return Size(self.trace, PerBucket(values))
            if values and all(type(x) is type(values[0]) and x == values[0] for x in values):
                return values[0]  # a test that every bucket answers alike, such as `degree > 0`
            self.trace.stop("the code depends on the degree or the number of nodes")
        return function(*[x.concrete() if type(x) in (Size, _Kept) else x for x in args])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.apply(lambda *numbers: getattr(ufunc, method)(*numbers, **kwargs), *args)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance(degree, int)
        kind = type(self.numbers.values[0])
        return float if kind is torch.Tensor else kind  # or torch would read it as one, in C++

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.concrete(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        return numpy.array(self.concrete(), dtype)

    def __bool__(self) -> bool:
        return self.concrete(bool)

    def __float__(self) -> float:
        self.trace.gave_float = True  # the reducer will be called for the other buckets too
        return float(self.numbers.values[0])

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (self.concrete(),)

    def __round__(self, *digits: int) -> Any:
        return self.apply(round, self, *digits)


class Size(_Number, torch.SymInt):
    """What a reducer is given. It is a `SymInt` so that torch takes it for an int."""


class _Kept(_Number):
    """A size that outlived its call somewhere that an int could not take its place."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped(lambda x: x.concrete() if type(x) is cls else x, (args, kwargs or {}))
        return func(*args, **kwargs)


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[_Number, Any], Any]:
    def method(self: _Number, other: Any) -> Any:
        if isinstance(other, torch.Tensor) and not is_number(other):
            return NotImplemented  # the tensor's own method, which the trace sees, takes over
        return self.apply(function, other, self) if reflected else self.apply(function, self, other)

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(_Number, f"__{_name}__", _binary(getattr(operator, f"__{_name}__"), False))
    setattr(_Number, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), True))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(_Number, f"__{_name}__", _binary(getattr(operator, _name), False))
_f: Any
for _f in operator.neg, operator.pos, abs, math.floor, math.ceil, math.trunc:
    setattr(_Number, f"__{_f.__name__}__", lambda self, f=_f: self.apply(f, self))
for _f in int, complex, str, repr, hash, operator.index:
    setattr(_Number, f"__{_f.__name__}__", lambda self, f=_f: f(self.concrete()))
for _name in "bit_length", "as_integer_ratio", "conjugate":
    setattr(_Number, _name, lambda self, name=_name: getattr(self.concrete(), name)())
for _name in "__divmod__", "__rdivmod__":
    setattr(_Number, _name, _binary(divmod, _name == "__rdivmod__"))
