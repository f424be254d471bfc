"""Rules that pick messages from a mailbox: by position, by rank, or at a found index.

A *window* gives, for a degree, the first position or rank that is wanted and how many. Where that
count differs between nodes, as in `topk(min(k, degree))`, the axis is ragged: it is padded with
copies of a picked message, and masked where it is reduced.

A value's `role` marks what only these rules can use: a `Sorted` mailbox, which must be sliced;
`"own row"`, which is `arange(nodes)`; and `"positions"`, which are known to be within the mailbox.
"""

from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.compiler import build, primitives
from minidgl.compiler.calls import GRAPH
from minidgl.compiler.ir import RAGGED, Op, broadcast, make
from minidgl.compiler.layouts import MESSAGES, NODES, Axis, Value, are_features, dense, row_of
from minidgl.compiler.rules.registry import Call, axes_of, defined, require, rule

RANKED = ("topk", "kthvalue", "median", "sort", "argsort", "argmax", "argmin")


class Sorted(NamedTuple):
    """The `messages` in the order of their keys; or, without them, that order itself."""

    keys: Op
    descending: bool
    messages: Op | None

    @property
    def orders_rows(self) -> bool:
        """Whether it is one order for all features, which views of it therefore leave as it is."""
        return self.messages is None and self.keys.width == 1


# Each takes a degree, and gives the first position or rank that is wanted, and how many. As torch
# does, it raises if the mailbox is too short.


def _position(degree: int, i: int) -> tuple[int, int]:
    return range(degree)[i], 1


def _slice(degree: int, start: int | None, stop: int | None) -> tuple[int, int]:
    return (span := range(degree)[start:stop])[0], len(span)


def _top(degree: int, k: int) -> tuple[int, int]:
    return 0, range(degree + 1).index(k)


def _kth(degree: int, k: int) -> tuple[int, int]:
    return range(1, degree + 1).index(k), 1


def _median(degree: int) -> tuple[int, int]:
    return (degree - 1) // 2, 1


def _window(function: Any, *numbers: Any, within: Op | None = None) -> tuple[Op, Any]:
    """The op of a window on the mailbox or `within` another, and the size of its axis."""
    require(all(type(n) in (int, type(None)) or n.dtype is int for n in numbers))
    ops = [n.op if type(n) is Value else n for n in numbers]
    count: Any = 1
    if function in (_slice, _top):  # with literal bounds, any mailbox that is long enough tells
        count = None if ops != list(numbers) else function(2**40, *numbers)[1]
    window = build.call("whole", primitives.window, (GRAPH, function, count, within, *ops), "w")
    return window, Axis("picked", 4, 7, window=window) if count is None else count


def _ranked(keys: Op, window: Op, count: Any, descending: bool, mode: str) -> Op:
    order, shape = primitives.Ranking(descending, mode), row_of((count, *keys.shape))
    return make("rank", [build.detach(keys), window], order, "v", shape, torch.int64)


def best(keys: Op, name: str) -> Op:
    """The position of the first message that is the largest, or the least. NaN is both."""
    largest = name.endswith("max")
    return _ranked(keys, *_window(_position, 0), largest, "sort" if largest else "median")


def _picked(x: Op, positions: Op) -> Op:
    eids = make("edge_at", [positions], "e", "v", positions.shape, torch.int64)
    shape = broadcast([x.shape, positions.shape[1:]])
    rows = make("pick", [x, eids], None, "k", shape, x.dtype)
    shape = (positions.shape[0], *shape)
    return build.on_nodes(primitives.by_node, (GRAPH, rows), shape, x.dtype)


def as_positions(value: Value, positions: Op) -> Value:
    value.role = "positions"
    return defined(value, positions)


def _is_mailbox(x: Value) -> bool:
    return x.shape[:2] == (NODES, MESSAGES) and are_features(x.shape[2:])


def _in_place_of(x: Value, axis: int, op: Op, keeps: bool, count: Any) -> Value:
    """`op`, whose rows start with `count` picked messages, with those where `x` has its `axis`."""
    before = len(row_of(x.shape[:axis]))
    op = build.permuted(op, [*range(1, before + 1), 0, *range(before + 1, len(op.shape))])
    return defined(dense((*x.shape[:axis], *[count] * keeps, *x.shape[axis + 1 :]), op.dtype), op)


def by_rank(call: Call, x: Value, axes: list[int]) -> Any:
    require(x.dtype is not torch.bool and x.role is None)
    name, [axis] = call.name, axes
    if name in ("argmax", "argmin"):
        return as_positions(call.results(), best(x.op, name))
    if name in ("sort", "argsort"):
        out, descending = call.results(), bool(call.argument(2, "descending"))
        for value, messages in zip(out, (x.op, None)) if name == "sort" else [(out, None)]:
            value.role = Sorted(x.op, descending, messages)
            defined(value, build.cast(x.op, value.dtype))  # never computed
        return out
    if name == "topk":
        call.window, count = _window(_top, call.argument(1, "k"))
        if not call.argument(4, "sorted", default=True):
            require(type(count) is Axis)  # the tracer then tries it as one
            count.is_ordered = False
        largest, keeps = call.argument(3, "largest", default=True), True
        positions = _ranked(x.op, call.window, count, largest, "sort")
    else:
        chosen = (_median,) if name == "median" else (_kth, call.argument(1, "k"))
        call.window, count = _window(*chosen)
        keeps = bool(call.argument(len(chosen) + 1, "keepdim"))
        positions = _ranked(x.op, call.window, count, False, name)
    out = [_in_place_of(x, axis, op, keeps, count) for op in (_picked(x.op, positions), positions)]
    out[1].role = "positions"
    return getattr(torch.return_types, name)(out)


def indexed(call: Call, x: Value, axis: int, index: Any) -> Value:
    """The messages at a position or in a slice of `axis`, which stays."""
    is_slice, size, role = type(index) is slice, x.shape[axis], x.role
    require(NODES in x.shape and size.is_ordered and not (is_slice and index.step is not None))
    chosen = (_slice, index.start, index.stop) if is_slice else (_position, index)
    call.window, count = _window(*chosen, within=size.window)
    op = build.on_nodes(primitives.positions, (GRAPH, call.window), row_of((count,)), torch.int64)
    if size.window:
        at, row = x.op.shape.index(RAGGED), tuple(n for n in x.op.shape if n != RAGGED)
        rows = build.permuted(x.op, sorted(range(len(x.op.shape)), key=lambda i: i != at))
        args = rows, build.reshape(op, op.shape + (1,) * len(row)), 1
        op = build.on_nodes(torch.take_along_dim, args, op.shape + row, x.dtype)
    elif type(role) is Sorted:
        op = _ranked(role.keys, call.window, count, role.descending, "sort")
        op, role = (_picked(role.messages, op), None) if role.messages else (op, "positions")
    else:
        op = _picked(x.op, op)
    out = _in_place_of(x, axis, op, True, count)
    out.role, out.base = role, x.root
    return out


def _at(call: Call, x: Value, index: Value, positions: Op) -> Value:
    """The messages at an index that a selection found, or in the order that a sort found."""
    require(_is_mailbox(x) and x.role is None and index.shape[0] is NODES)
    out = call.results()
    if index.role == "positions":
        return defined(out, _picked(x.op, positions))
    require(index.role.messages is None and index.shape[1] is MESSAGES)
    keys = build.reshape(index.role.keys, ()) if index.role.orders_rows else index.role.keys
    out.role = Sorted(keys, index.role.descending, x.op)
    return defined(out, x.op)  # never computed


@rule("gather take_along_dim")
def _gather(call: Call) -> Value:
    x, at = call.args[0], (1, 2) if call.name == "gather" else (2, 1)
    axis, index = call.argument(at[0], "dim"), call.argument(at[1], "index", "indices")
    require(axes_of(axis, len(x.shape)) == [1] and are_features(index.shape[2:]))
    require(index.shape[2:] == x.shape[2:] or call.name != "gather")
    return _at(call, x, index, index.op)


def by_own_row(call: Call, x: Value, own: Value, index: Any, *rest: Any) -> Value:
    """`mailbox[arange(nodes), positions]`."""
    require(all(i in (..., slice(None)) for i in rest) and len(index.shape) <= 2)
    require(own.role == "own row" and own.shape == (NODES, 1)[: len(index.shape)])
    return _at(call, x, index, build.reshape(index.op, index.op.shape or (1,)))


_NEUTRAL = {"sum": 0, "mean": 0, "min": inf, "amin": inf}
_NEUTRAL |= dict.fromkeys(("max", "amax", "logsumexp", "softmax"), -inf)


def over_picked(call: Call, x: Value, axes: list[int], out: Any) -> Any:
    """A call along a ragged axis, whose padding is first replaced by what changes nothing."""
    [axis] = axes
    window, func = x.shape[axis].window, torch.sum if call.name == "mean" else call.func
    require(window and (x.dtype.is_floating_point or call.name == "sum"))
    require(x.shape[axis].is_ordered or type(out) is Value)
    call.args[0] = masked(x.op, window, _NEUTRAL[call.name])
    for i, value in enumerate(out if isinstance(out, tuple) else [out]):
        row, item = row_of(value.shape), i if value is not out else None
        op = call.op("whole", func, call.args, value, item=item, kwargs=call.kwargs)
        if call.name == "mean":
            op = build.on_nodes(_over_count, (op, window), row, op.dtype)
        elif call.name == "softmax":  # a log of padding that is 0 would put NaN into gradients
            op = masked(op, window, 1)
        defined(value, op)
    return out


def masked(x: Op, window: Any, fill: float) -> Op:
    """`x`, with `fill` in the padding of its ragged axis."""
    return build.on_nodes(_masked, (x, window, x.shape.index(RAGGED) + 1, fill), x.shape, x.dtype)


def _masked(x: Tensor, window: primitives.Window, axis: int, fill: float) -> Tensor:
    return x if isinstance(window.count, int) else x.masked_fill(window.padding(x, axis), fill)


def _over_count(total: Tensor, window: primitives.Window) -> Tensor:
    return total / primitives.per_row(window.count, total.dim())
