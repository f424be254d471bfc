"""Rules that only move numbers: views within a row, and lookups such as `W[kind]`."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build, layouts, primitives
from minidgl.compiler.calls import GRAPH, flattened
from minidgl.compiler.ir import Op, make
from minidgl.compiler.layouts import EDGES, NODES, Axis, Value, are_features, is_lead, row_of
from minidgl.compiler.rules import selection
from minidgl.compiler.rules.registry import RULES, Call, axes_of, defined, lined_up, require, rule


def _view(x: Value, out: Value, op: Op) -> Value:
    out.role = x.role
    return x if out is x else defined(out, op)


def _offsets(layout: tuple) -> list[tuple[Axis, int]]:
    """Each symbolic axis, and how many features come before it."""
    axes = [i for i, n in enumerate(layout) if type(n) is Axis]
    return [(layout[i], prod(n for n in layout[:i] if type(n) is int)) for i in axes]


@rule("view reshape unsqueeze squeeze flatten unflatten")
def _reshape(call: Call) -> Value:
    x, out = call.subject(), call.results()
    require(_offsets(x.shape) == _offsets(out.shape) and len(call.tensors) == 1)
    if call.name == "squeeze" and EDGES not in x.shape:  # a bucket may have one node or message
        axes = axes_of(call.argument(1, "dim"), len(x.shape))
        require(are_features([x.shape[axis] for axis in axes]))
    return _view(x, out, x.op)


@rule("detach")
def _detach(call: Call) -> Value:
    x = call.subject()
    return _view(x, call.results(), build.detach(x.op))


@rule("transpose swapaxes=transpose permute movedim")
def _permute(call: Call) -> Value:
    x, out = call.subject(), call.results()
    numbered = torch.empty(*range(2, 2 + len(x.shape)), device="meta")
    order = [n - 2 for n in call.func(numbered, *call.args[1:], **call.kwargs).shape]
    features = [axis for axis, n in enumerate(x.shape) if not is_lead(n)]
    order = [features.index(i) for i in order if i in features]
    return _view(x, out, build.permuted(x.op, order))


RULES[Tensor.mT.__get__] = "transpose", _permute  # type: ignore[attr-defined]


@rule("chunk split unbind narrow select")
def _cut(call: Call) -> Any:
    x, position = call.args[0], 2 if call.name in ("chunk", "split") else 1
    axis = call.argument(position, "dim", default=0)
    if call.name == "select" and type(x.shape[axis]) is Axis:
        call.func, index = Tensor.__getitem__, call.argument(2, "index")
        call.args, call.kwargs = [x, (*[slice(None)] * (axis % len(x.shape)), index)], {}
        return _index(call)
    require(call.tensors == [call.subject()] and type(x.shape[axis]) is int)
    out = call.results()
    call.set_axes(x.shape, axis, position)
    return call.row_wise(out, "view")


@rule("__getitem__")
def _index(call: Call) -> Value:
    """Slices of features are views; an index along the messages is a selection."""
    x, index = call.args
    index = list(index) if type(index) is tuple else [index]
    if x.op.place == "w":
        require(all(i is ... or i == slice(None) for i in index[1:]))
        return _looked_up(call, x, index[0])
    if type(index[0]) is Value:
        return selection.by_own_row(call, x, *index)
    # Spell the ellipsis out, so that each axis has its own index.
    taken = sum(i is not None and i is not ... for i in index)
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (len(x.shape) - taken)
    for axis, at in enumerate(at for at, i in enumerate(index) if i is not None):
        if type(size := x.shape[axis]) is Axis and size is not NODES and index[at] != slice(None):
            x = selection.indexed(call, x, axis, index[at])
            index[at] = slice(None) if type(index[at]) is slice else 0
            call.args = [x, tuple(index)]
    require(type(x.role) is not selection.Sorted or x.role.orders_rows)
    require(all(type(i) in (int, type(None)) for i in flattened(index)))
    require(sum(type(i) is list for i in index) == 0 or all(type(i) is not int for i in index))
    sizes, kept = iter(x.shape), []  # the indices of the features
    for i in index:
        size = 1 if i is None else next(sizes)
        require(type(size) is int or i == slice(None))
        kept += [] if is_lead(size) else [i]
    require(sum(type(i) in (list, tuple) for i in kept) < 2)
    out = call.results()
    if all(i is None or i == slice(None) for i in kept):
        return _view(x, out, x.op)
    op = build.view(Tensor.__getitem__, x.op, (slice(None), *kept), shape=row_of(out.shape))
    return _view(x, out, op)


@rule("expand repeat")
def _expand(call: Call) -> Value:
    """Along features; a node's row along its messages; or a weight along the nodes."""
    [x], out = call.tensors, call.results()
    op, row = lined_up(x, out.shape), row_of(out.shape)
    if x.op.place == "w":
        require(x.shape and NODES in out.shape)
        ones = build.on_nodes(primitives.full, (GRAPH, (), 1, x.dtype), (), x.dtype)
        op, out.base = build.elementwise(torch.mul, ones, op), None
    else:
        require(len(out.shape) == len(x.shape) and (NODES in x.shape or EDGES in x.shape))
    op = build.gather(op) if layouts.place_of(out.shape) == "e" else op
    if op.shape != row and all(old in (1, new) for old, new in zip(op.shape, row)):
        op = build.view(Tensor.expand, op, -1, *row, shape=row)
    elif op.shape != row:
        times = [new // old for old, new in zip(op.shape, row)]
        op = build.call("rows", Tensor.repeat, (op, 1, *times), op.place, row, op.dtype)
    require(row.count(-1) == row_of(x.shape).count(-1))
    return _view(x, out, op)


# A table that is indexed by a field. On a CPU, the tracer has checked that the ids are in range.


@rule("embedding")
def _embedding(call: Call) -> Value:
    options = "max_norm", "scale_grad_by_freq", "sparse"
    require(call.func is F.embedding and not any(map(call.kwargs.get, options)))
    ids, table = call.args
    return _looked_up(call, table, ids, call.kwargs.get("padding_idx"))


@rule("index_select")
def _index_select(call: Call) -> Value:
    ids = call.argument(2, "index")
    require(call.argument(1, "dim") == 0 and len(ids.shape) == 1)
    return _looked_up(call, call.args[0], ids)


def _looked_up(call: Call, table: Value, ids: Any, padding: int | None = None) -> Value:
    require(call.rows == [ids] and ids.shape[0] is EDGES and type(table.shape[0]) is Axis)
    require(table.dtype.is_floating_point and ids.dtype in (torch.int64, torch.int32))
    rows = build.view(Tensor.__getitem__, table.op, ..., shape=table.op.shape[1:], place="t")
    if padding is not None:
        rows = build.call("whole", _padded, (rows, padding), "t", rows.shape, rows.dtype)
    index = build.reshape(ids.op, ()) if ids.op.width == 1 else ids.op
    if call.name == "__getitem__" and call.device.type != "cpu":
        index = call.op("whole", _from_the_start, (index, rows), index)
    shape = index.shape + rows.shape
    op = make("lookup", [rows, index], table.shape[0].name, "e", shape, rows.dtype, call.origin)
    return defined(layouts.dense((*ids.shape, *table.shape[1:]), table.dtype), op)


def _from_the_start(ids: Tensor, table: Tensor) -> Tensor:
    return torch.where(ids < 0, ids + len(table), ids)


def _padded(table: Tensor, padding: int) -> Tensor:
    """The table, of which the row `padding` learns nothing."""
    row = torch.full((1,), padding % len(table), device=table.device)
    return table.index_copy(0, row, table[row].detach())


@rule("one_hot")
def _one_hot(call: Call) -> Value:
    x = call.subject()
    layout = (*x.shape, call.argument(1, "num_classes"))
    require(x.dtype is torch.int64 and row_of(layout)[-1] > 0)
    return call.row_wise(layouts.dense(layout, torch.int64))
