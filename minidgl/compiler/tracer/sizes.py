"""A reducer's degree and number of nodes, as numbers that have a value for every bucket.

`sum(1) / m.shape[1]` can then be fused. A test such as `degree < 3`, or a plain float, narrows the
run to the buckets that agree with its first; the reducer is then traced again for the others.
What needs one plain integer ends the fusion.
"""

import gc
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from minidgl.compiler.calls import mapped
from minidgl.compiler.layouts import Axis
from minidgl.compiler.tape import PerBucket

BRANCHES = "the code depends on the degree or the number of nodes"
AS_INT = "the degree or the number of nodes is used as a plain number"


class _Number:
    """Acts as an int, or as a number computed from one."""

    def __init__(self, run: Any, numbers: PerBucket, axis: Axis | None = None) -> None:
        self.run, self.numbers, self.axis = run, numbers, axis
        self.first = numbers.values[run.buckets[0]]
        run.hand_out(self)

    def settle(self) -> None:
        """This has outlived its trace: replace it with an int in the user's lists and dicts."""
        for holder in gc.get_referrers(self):
            if type(holder) in (list, dict):
                for key in list(holder if type(holder) is dict else range(len(holder))):
                    holder[key] = self.first if holder[key] is self else holder[key]
        object.__dict__["__class__"].__set__(self, _Kept)

    def concrete(self) -> Any:
        """This number in the first bucket."""
        if any(self.numbers.values[bucket] != self.first for bucket in self.run.buckets):
            self.run.stop(AS_INT)
        return self.first

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` in each bucket, where this is among the `args`."""
        if self.run.is_recording and all(isinstance(x, int | float | np.number) for x in args):
            try:
                values = {b: function(*[_in_bucket(x, b) for x in args]) for b in self.run.buckets}
            except ArithmeticError:  # in some bucket, which will raise it in its turn
                values = {}
            kinds = {type(x) for x in values.values()}
            if kinds and kinds <= {bool, np.bool_}:
                return self.run.branch(values, function not in (operator.eq, operator.ne))
            if len(kinds) == 1 and issubclass(*kinds, int | float | np.number):  # type: ignore[call-arg]
                return Size(self.run, PerBucket(values, _formula(function, args)))
            self.run.stop(BRANCHES)
        return function(*[x.concrete() if type(x) in (Size, _Kept) else x for x in args])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        plain = method == "__call__" and not kwargs
        function = ufunc if plain else lambda *x: getattr(ufunc, method)(*x, **kwargs)
        return self.apply(function, *args)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance(degree, int)
        return type(self.first)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.concrete(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.concrete(), dtype)

    def __bool__(self) -> bool:
        return self.apply(operator.truth, self)

    def __float__(self) -> float:
        return float(self.run.plain(self.numbers.values))

    def __int__(self) -> int:
        """A degree that is asked for so ends the fusion, but a share of one need not."""
        if isinstance(self.first, int):
            return self.concrete()
        return self.run.plain({i: int(self.numbers.values[i]) for i in self.run.buckets}, True)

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
        args, kwargs = mapped(lambda x: x.first if type(x) is cls else x, (args, kwargs or {}))
        return func(*args, **kwargs)


def _in_bucket(x: Any, bucket: int) -> Any:
    return x.numbers.values[bucket] if type(x) is Size else x.first if type(x) is _Kept else x


def _formula(function: Any, args: Any) -> Callable | None:
    """The same function of a tensor of degrees, for an exported program."""
    name = {"power": "pow", "truth": ""}.get(function.__name__, function.__name__)
    twin = function if getattr(operator, name, None) is function else getattr(torch, name, None)
    parts = [x.numbers.formula if type(x) is Size else x for x in args]
    if twin is None or None in parts:
        return None
    return lambda d: twin(*[x(d) if callable(x) else d.new_full((), x) for x in parts])


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[_Number, Any], Any]:
    def method(self: _Number, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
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
for _f in complex, str, repr, hash, operator.index:
    setattr(_Number, f"__{_f.__name__}__", lambda self, f=_f: f(self.concrete()))
for _name in "bit_length", "as_integer_ratio", "conjugate":
    setattr(_Number, _name, lambda self, name=_name: getattr(self.concrete(), name)())
for _name in "__divmod__", "__rdivmod__":
    setattr(_Number, _name, _binary(divmod, _name == "__rdivmod__"))
