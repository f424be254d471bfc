"""The table of rules, and `Call`, which is what a rule is given."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build
from minidgl.compiler.calls import flattened, mapped
from minidgl.compiler.ir import Op
from minidgl.compiler.layouts import EDGES, NODES, Axis, Layout, Value, is_lead, place_of, row_of
from minidgl.core.spmm import DTYPES
from minidgl.runtime import private
from minidgl.runtime.private_compiler import share_memory

Rule = Callable[["Call"], Any]
RULES: dict[Any, tuple[str, Rule]] = {}
PURE: dict[Any, Any] = {}  # the pure form of each in-place function


class Refused(Exception):
    """No rule covers a call with these arguments."""


def require(condition: Any) -> None:
    if not condition:
        raise Refused


def rule(names: str) -> Callable[[Rule], Rule]:
    """Register a rule for the functions and methods of these names; `a=b` treats `a` as `b`."""

    def register(function: Rule) -> Rule:
        for entry in names.split():
            spelling, name = entry.split("=")[0], entry.split("=")[-1]
            for space in torch, Tensor, F, torch.linalg:
                if callable(func := getattr(space, spelling, None)):
                    RULES[func] = name, function
                    # F's in-place functions take other arguments than its pure ones.
                    if space is not F and (in_place := getattr(space, spelling + "_", None)):
                        PURE[in_place] = func
        return function

    return register


class Call:
    """A torch call, with a `Value` for each tensor or number, and an `Axis` for a size."""

    def __init__(
        self, name: str, func: Any, args: Any, kwargs: Any, origin: int, device: torch.device
    ) -> None:
        self.name, self.func, self.args, self.kwargs = name, func, list(args), dict(kwargs)
        self.origin, self.device = origin, device
        self.window: Op | None = None
        self.tensors = [x for x in flattened((args, kwargs)) if type(x) is Value and x.op.dtype]
        self.rows = [x for x in self.tensors if x.op.place != "w"]

    def argument(self, position: int, *names: str, default: Any = None) -> Any:
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return self.args[position] if position < len(self.args) else default

    def subject(self) -> Value:
        """The first argument, if no other has rows."""
        require(self.rows == self.args[:1])
        return self.args[0]

    def set_axes(self, layout: Layout, axes: Any, position: int, name: str = "dim") -> None:
        """Make the argument that names `axes` of `layout` name those of its rows in the IR."""
        moved = [row_axis(layout, axis) for axis in axes_of(axes, len(layout))]
        value = moved[0] if type(axes) is int else moved
        if position < len(self.args):
            self.args[position] = value
        else:
            self.kwargs[name] = value

    def results(self) -> Any:
        """The type of what the call returns. Torch decides, on two samples of different sizes:
        the axes in which the results differ are those that count edges, nodes or messages."""
        found = flattened((self.args, self.kwargs))
        axes = [n for x in found for n in (x.shape if type(x) is Value else [x]) if type(n) is Axis]
        (_, first), (x, second) = self._on_sample(0), self._on_sample(1)
        if second is x:
            return self.args[0]
        if not isinstance(second, tuple):
            return self._type_of(first, second, x, axes)
        return type(second)([self._type_of(a, b, x, axes) for a, b in zip(first, second)])

    def _on_sample(self, i: int) -> tuple[Any, Any]:
        def sample(x: Any) -> Any:
            if type(x) is not Value:
                return x.samples[i] if type(x) is Axis else x
            if x.op.dtype is None:
                return x.dtype(1)
            shape = [n if type(n) is int else n.samples[i] for n in x.shape]
            span = 1 + sum((n - 1) * stride for n, stride in zip(shape, x.strides[i]) if n)
            ones = torch.ones(span, dtype=x.dtype, device=x.device or self.device)
            return ones.as_strided(shape, x.strides[i])

        with private.without_modes(), warnings.catch_warnings(action="ignore"):
            args, kwargs = mapped(sample, (self.args, self.kwargs))
            return args[0] if args else None, self.func(*args, **kwargs)

    def _type_of(self, a: Tensor, b: Tensor, first: Any, axes: list[Axis]) -> Value:
        require(type(b) is Tensor and a.dim() == b.dim() and b.numel())
        require(b.dtype in DTYPES and b.device == self.device and b.layout is torch.strided)
        layout = []
        for pair in zip(a.shape, b.shape):
            matches = {axis for axis in axes if axis.samples == pair}
            require(pair[0] == pair[1] or len(matches) == 1)
            layout.append(pair[0] if pair[0] == pair[1] else matches.pop())
        symbolic = [n for n in layout if type(n) is Axis]
        require(len(set(symbolic)) == len(symbolic) < 3)
        require(EDGES not in layout[1:] and (NODES in layout or set(symbolic) <= {EDGES}))
        value = Value(tuple(layout), b.dtype, (a.stride(), b.stride()))
        if isinstance(first, Tensor) and share_memory(b, first):
            value.base = self.args[0].root
        return value

    def op(self, kind: str, func: Any, args: Any, like: Any, **options: Any) -> Op:
        """An op that stands for this call, with the type of an op or a value."""
        place = like.place if type(like) is Op else place_of(like.shape)
        options |= {"name": self.name, "origin": self.origin}
        return build.call(kind, func, args, place, row_of(like.shape), like.dtype, **options)

    def row_wise(self, out: Any, kind: str = "rows") -> Any:
        """Define `out`, from `results`, as this call on the rows of its arguments."""
        outs = out if isinstance(out, tuple) else [out]
        leads = {n for x in self.rows for n in x.shape if type(n) is Axis}
        # The values of an integer tensor may decide a shape, which is found only once.
        require(all(x in self.rows or x.dtype.is_floating_point for x in self.tensors))
        require(all(NODES in x.shape or EDGES in x.shape for x in self.rows))
        place = place_of(outs[0].shape)
        args, kwargs = mapped(lambda x: _op_of(x, place), (self.args, self.kwargs))
        for i, value in enumerate(outs):
            require({n for n in value.shape if type(n) is Axis} == leads)
            item = i if outs is out else None
            value.op = self.op(kind, self.func, args, value, item=item, kwargs=kwargs)
        return out


def _op_of(x: Any, place: str) -> Any:
    require(type(x) is not Axis and getattr(x, "role", None) is not True)  # it may vary by node
    x = x.op if type(x) is Value else x
    return build.gather(x) if type(x) is Op and place == "e" else x


def defined(value: Value, op: Op) -> Value:
    """`value`, as `op` in the shape of its rows."""
    require(op.dtype is value.dtype and op.place == place_of(value.shape))
    value.op = build.reshape(op, row_of(value.shape))
    require(value.op.width == op.width)
    return value


def lined_up(x: Any, layout: Layout) -> Any:
    """The op for an argument `x` that torch broadcasts against `layout`, with as many axes."""
    require(type(x) is not Axis)
    if type(x) is not Value or (x.op.place == "w" and not x.shape):
        return x.op if type(x) is Value else x
    shape = (1,) * (len(layout) - len(x.shape)) + x.shape
    require(all(n in (1, m) for n, m in zip(shape, layout) if Axis in (type(n), type(m))))
    row = row_of(tuple(n for n, m in zip(shape, layout) if not is_lead(m)))
    return build.shared(x.op, row) if x.op.place == "w" else build.reshape(x.op, row)


def row_axis(layout: Layout, axis: int) -> int:
    """The number that a feature axis has in the IR, where one axis counts the rows."""
    require(not is_lead(layout[axis]))
    return 1 + len(row_of(layout[:axis]))


def axes_of(axes: Any, rank: int) -> list[int]:
    axes = [axes] if type(axes) is int else axes
    require(axes and all(type(axis) is int and -rank <= axis < rank for axis in axes))
    return [axis % rank for axis in axes]
