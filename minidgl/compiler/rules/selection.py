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
from minidgl.compiler.calls import GRAPH, flattened
from minidgl.compiler.ir import RAGGED, Op, broadcast, make
from minidgl.compiler.layouts import MESSAGES, NODES, Axis, Value, are_features, dense, row_of
from minidgl.compiler.rules.table import Call, axes_of, defined, require, rule

ALL = slice(None)
RANKED = ("topk", "kthvalue", "median", "sort", "argsort", "argmax", "argmin")


class Sorted(NamedTuple):
    keys: Op
    descending: bool
    is_index: bool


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


def _window(function: Any, *numbers: Any) -> tuple[Op, Any]:
    """The window's op, and the size of its axis."""
    require(all(type(n) in (int, type(None)) or n.dtype is int for n in numbers))
    ops = [n.op if type(n) is Value else n for n in numbers]
    count: Any = 1
    if function in (_slice, _top):  # with literal bounds, any mailbox that is long enough tells
        count = None if ops != list(numbers) else function(2**40, *numbers)[1]
    window = build.call("whole", primitives.window, (GRAPH, function, count, *ops), "w")
    return window, Axis("picked", 4, 7, window=window) if count is None else count


def _ranked(keys: Op, window: Op, count: Any, descending: bool, mode: str) -> Op:
    order, shape = primitives.Ranking(descending, mode), row_of((count, *keys.shape))
    return make("rank", [build.detach(keys), window], order, "v", shape, torch.int64)


def best(keys: Op, name: str) -> Op:
    """The position of the first message that is the largest, or the least. NaN is both."""
    largest = name.endswith("max")
    return _ranked(keys, *_window(_position, 0), largest, "sort" if largest else "median")


def _picked(x: Op, positions: Op) -> Op:
    if positions.name == "expand" and positions.args[0].shape[0] == positions.shape[0]:
        positions = positions.args[0]  # whole rows are quicker to pick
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


def by_rank(call: Call, x: Value, axes: list[int]) -> Any:
    require(_is_mailbox(x) and axes == [1] and x.dtype is not torch.bool and x.role is None)
    name = call.name
    if name in ("argmax", "argmin"):
        return as_positions(call.results(), best(x.op, name))
    if name in ("sort", "argsort"):
        out, descending = call.results(), bool(call.argument(2, "descending"))
        for value in out if name == "sort" else [out]:
            is_index = name == "argsort" or value is out[1]
            value.role = Sorted(x.op, descending, is_index)
            defined(value, build.cast(x.op, value.dtype))  # never computed
        return out
    if name == "topk":
        require(call.argument(4, "sorted", default=True))
        call.window, count = _window(_top, call.argument(1, "k"))
        largest = call.argument(3, "largest", default=True)
        positions = _ranked(x.op, call.window, count, largest, "sort")
        layout: Any = NODES, count, *x.shape[2:]
    else:
        chosen = (_median,) if name == "median" else (_kth, call.argument(1, "k"))
        call.window, _ = _window(*chosen)
        positions = _ranked(x.op, call.window, 1, False, name)
        layout = NODES, *[1] * bool(call.argument(len(chosen) + 1, "keepdim")), *x.shape[2:]
    values = defined(dense(layout, x.dtype), _picked(x.op, positions))
    indices = as_positions(dense(layout, torch.int64), positions)
    return getattr(torch.return_types, name)([values, indices])


def chooses(x: Value, index: Any = slice(None)) -> bool:
    """Whether `x[:, index]` takes some of the messages."""
    return x.shape[0] is NODES and index not in (None, ALL) and type(x.shape[1]) is Axis


def indexed(call: Call, x: Value, index: Any, rest: Any = ()) -> Value:
    """`x[:, index, *rest]`."""
    is_slice, row = type(index) is slice, x.shape[2:]
    require(are_features(row) and not (is_slice and index.step is not None))
    if x.shape[1] is not MESSAGES:
        require(index in (0, -1))
        args = x.op, x.shape[1].window, index
        op, lead = build.on_nodes(_end, args, (1, *row), x.dtype), ()
    else:
        chosen = (_slice, index.start, index.stop) if is_slice else (_position, index)
        call.window, count = _window(*chosen)
        lead = (count,) * is_slice
        if type(x.role) is Sorted:
            op = _ranked(x.role.keys, call.window, count, x.role.descending, "sort")
            op = op if x.role.is_index else _picked(x.role.keys, op)
        else:
            where, shape = (GRAPH, call.window), row_of((count,))
            op = _picked(x.op, build.on_nodes(primitives.positions, where, shape, torch.int64))
    if any(i != slice(None) for i in rest):
        require(all(type(i) in (int, type(None)) for i in flattened(rest)))
        row = tuple(torch.empty(row, device="meta")[tuple(rest)].shape)
        require(0 not in row)
        op = build.view(Tensor.__getitem__, op, (ALL, ALL, *rest), shape=(op.shape[0], *row))
    out = defined(dense((NODES, *lead, *row), x.dtype), op)
    out.role = "positions" if x.role == "positions" or getattr(x.role, "is_index", 0) else None
    out.base = x.root
    return out


def _end(x: Tensor, window: primitives.Window, index: int) -> Tensor:
    """The first or the last of a ragged axis."""
    if index == 0 or isinstance(window.count, int):
        return x[:, index, None]
    return x.take_along_dim(primitives.per_row(window.count - 1, x.dim()), 1)


@rule("gather take_along_dim")
def _gather(call: Call) -> Value:
    x, at = call.args[0], (1, 2) if call.name == "gather" else (2, 1)
    axis, index = call.argument(at[0], "dim"), call.argument(at[1], "index", "indices")
    require(_is_mailbox(x) and axes_of(axis, len(x.shape)) == [1] and x.role is None)
    require(index.role == "positions" and index.shape[0] is NODES and are_features(index.shape[2:]))
    require(index.shape[2:] == x.shape[2:] or call.name != "gather")
    return defined(call.results(), _picked(x.op, index.op))


def by_own_row(call: Call, x: Value, own: Value, index: Any, *rest: Any) -> Value:
    """`mailbox[arange(nodes), positions]`."""
    require(_is_mailbox(x) and x.role is None and all(i in (..., slice(None)) for i in rest))
    require(own.role == "own row" and own.shape == (NODES, 1)[: len(index.shape)])
    require(index.role == "positions" and index.shape[0] is NODES and len(index.shape) <= 2)
    return defined(call.results(), _picked(x.op, build.reshape(index.op, index.op.shape or (1,))))


_NEUTRAL = {"sum": 0, "mean": 0, "min": inf, "amin": inf}
_NEUTRAL |= dict.fromkeys(("max", "amax", "logsumexp", "softmax"), -inf)


def over_picked(call: Call, x: Value, axes: list[int], out: Any) -> Any:
    """A call along a ragged axis, whose padding is first replaced by what changes nothing."""
    [axis] = axes
    window, shape = x.shape[axis].window, x.op.shape
    require(window and x.dtype.is_floating_point)
    position, func = shape.index(RAGGED) + 1, torch.sum if call.name == "mean" else call.func
    args = x.op, window, position, _NEUTRAL[call.name]
    call.args[0] = build.on_nodes(_masked, args, shape, x.dtype)
    for i, value in enumerate(out if isinstance(out, tuple) else [out]):
        row, item = row_of(value.shape), i if value is not out else None
        op = call.op("whole", func, call.args, value, item=item, kwargs=call.kwargs)
        if call.name == "mean":
            op = build.on_nodes(_over_count, (op, window), row, op.dtype)
        elif call.name == "softmax":  # a log of padding that is 0 would put NaN into gradients
            op = build.on_nodes(_masked, (op, window, position, 1), row, op.dtype)
        defined(value, op)
    return out


def _masked(x: Tensor, window: primitives.Window, axis: int, fill: float) -> Tensor:
    return x if isinstance(window.count, int) else x.where(~window.padding(x, axis), fill)


def _over_count(total: Tensor, window: primitives.Window) -> Tensor:
    return total / primitives.per_row(window.count, total.dim())
