"""Functions that make ops, and work out their places and shapes. Rules and passes share them."""

from collections.abc import Sequence
from functools import reduce as fold
from typing import Any

import torch
from torch import Tensor

from minidgl.compiler.calls import Fn, Hole, flattened, frozen, literal, mapped
from minidgl.compiler.ir import Op, Shape, broadcast, make, padded


def exact(dtype: torch.dtype) -> torch.dtype:
    """What arithmetic on `dtype` is done in: never half precision."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def call(
    kind: str,
    func: Any,
    args: Sequence[Any],
    place: str,
    shape: Shape = (),
    dtype: torch.dtype | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    name: str | None = None,
    origin: int | None = None,
    item: int | None = None,
) -> Op:
    """The op for `func(*args, **kwargs)`, whose inputs are the ops among those."""
    inputs: dict[Op, int] = {}

    def describe(x: Any) -> Any:
        if type(x) is Op:
            return inputs.setdefault(x, len(inputs))
        return x if isinstance(x, Hole) else literal(x)

    arguments = frozen(tuple(args), describe), frozen(kwargs or {}, describe)
    fn = Fn(name or func.__name__.strip("_"), func, *arguments, item)
    return make(kind, inputs, fn, place, shape, dtype, origin)


def view(func: Any, x: Op, *args: Any, shape: Shape, place: str | None = None) -> Op:
    return call("view", func, (x, *args), place or x.place, shape, x.dtype)


def on_nodes(func: Any, args: Sequence[Any], shape: Shape, dtype: torch.dtype) -> Op:
    """A call on whole tensors, which gives a row for each destination."""
    return call("whole", func, args, "v", shape, dtype)


def reshape(x: Op, shape: Shape) -> Op:
    x = x.args[0] if x.kind == "reshape" else x
    return x if x.shape == tuple(shape) else make("reshape", [x], None, x.place, shape, x.dtype)


def permuted(x: Op, order: Sequence[int]) -> Op:
    """`x`, with the axes of its rows in this order."""
    shape, wide = tuple(x.shape[i] for i in order), [i for i in order if x.shape[i] != 1]
    if wide == sorted(wide):
        return reshape(x, shape)
    return view(torch.permute, x, (0, *[i + 1 for i in order]), shape=shape)


def detach(x: Op) -> Op:
    return view(Tensor.detach, x, shape=x.shape) if x.grad else x


def shared(x: Op, shape: Shape) -> Op:
    """A weight as one row, for all nodes or edges."""
    return view(torch.reshape, x, (1, *shape), shape=shape, place="g")


def gather(x: Op) -> Op:
    """`x` on the edges."""
    return make("gather", [x], None, "e", x.shape, x.dtype) if x.place in "uv" else x


def marked(kind: str, x: Op) -> Op:
    """`keep` or `copy`."""
    return make(kind, [x], None, x.place, x.shape, x.dtype)


def elementwise(func: Any, *args: Any, dtype: Any = None, kwargs: Any = None, **options: Any) -> Op:
    """An element-wise call. Rows broadcast, and nodes' are gathered if they meet other places.

    `options` are those of `call`.
    """
    rows = [x for x in flattened((args, kwargs)) if type(x) is Op and x.place != "w"]
    places, shape = {x.place for x in rows} - {"g"}, broadcast(x.shape for x in rows)
    place = "e" if len(places) > 1 else places.pop() if places else "v"

    def placed(x: Any) -> Any:
        if type(x) is not Op or x.place == "w":
            return x
        x = reshape(x, padded(x.shape, len(shape)))
        return gather(x) if place == "e" else x

    dtype = dtype or fold(torch.promote_types, [x.dtype for x in rows])
    args, kwargs = mapped(placed, (args, kwargs or {}))
    return call("map", func, args, place, shape, dtype, kwargs=kwargs, **options)


def cast(x: Op, dtype: torch.dtype) -> Op:
    return x if x.dtype is dtype else elementwise(Tensor.to, x, dtype, dtype=dtype)


def reduce(name: str, x: Op, dtype: torch.dtype | None = None) -> Op:
    return make("reduce", [x], name, "v", x.shape, dtype or x.dtype)


def linear(x: Op, weight: Op, *bias: Op, dtype: Any = None, origin: int | None = None) -> Op:
    shape = (*x.shape[:-1], weight.shape[0])
    return make("linear", [x, weight, *bias], None, x.place, shape, dtype or x.dtype, origin)


def cat(parts: Sequence[Op], origin: int | None = None) -> Op:
    first, width = parts[0], sum(x.shape[-1] for x in parts)
    shape = (*first.shape[:-1], width)
    return make("cat", parts, None, first.place, shape, first.dtype, origin) if parts[1:] else first


def dot(factors: Sequence[Op], shape: Shape, origin: int | None = None) -> Op:
    return make("dot", factors, None, factors[0].place, shape, factors[0].dtype, origin)
