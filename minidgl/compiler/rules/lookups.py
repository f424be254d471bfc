"""Rules for a table that is indexed by a field: `W[kind]`, `Embedding`, `index_select`.

On a CPU, the tracer has checked that the ids are in range.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build
from minidgl.compiler.ir import make
from minidgl.compiler.layouts import EDGES, Axis, Value, dense, row_of
from minidgl.compiler.rules.table import Call, defined, require, rule


@rule("embedding")
def _embedding(call: Call) -> Value:
    options = "max_norm", "scale_grad_by_freq", "sparse"
    require(call.func is F.embedding and not any(map(call.kwargs.get, options)))
    ids, table = call.args
    return looked_up(call, table, ids, call.kwargs.get("padding_idx"))


@rule("index_select")
def _index_select(call: Call) -> Value:
    ids = call.argument(2, "index")
    require(call.argument(1, "dim") == 0 and len(ids.shape) == 1)
    return looked_up(call, call.args[0], ids)


def looked_up(call: Call, table: Value, ids: Any, padding: int | None = None) -> Value:
    require(call.rows == [ids] and ids.shape[0] is EDGES and type(table.shape[0]) is Axis)
    require(table.dtype.is_floating_point and ids.dtype in (torch.int64, torch.int32))
    layout, rows = (*ids.shape, *table.shape[1:]), build.table(table.op)
    if padding is not None:
        rows = build.call("whole", _padded, (rows, padding), "t", rows.shape, rows.dtype)
    index = build.reshape(ids.op, ()) if ids.op.width == 1 else ids.op
    if call.name == "__getitem__" and call.device.type != "cpu":
        index = call.op("whole", _from_the_start, (index, rows), index)
    shape = index.shape + rows.shape
    op = make("lookup", [rows, index], table.shape[0].name, "e", shape, rows.dtype, call.origin)
    return defined(dense(layout, table.dtype), op)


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
    return call.row_wise(dense(layout, torch.int64))
