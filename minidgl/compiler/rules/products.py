"""Rules for joins and matrix products."""

from string import ascii_uppercase
from typing import Any

import torch
from torch import Tensor

from minidgl.compiler import build
from minidgl.compiler.calls import flattened
from minidgl.compiler.ir import Op, broadcast
from minidgl.compiler.layouts import EDGES, MESSAGES, NODES, Axis, Value, is_lead, place_of, row_of
from minidgl.compiler.rules.registry import Call, axes_of, defined, require, row_axis, rule
from minidgl.compiler.rules.selection import masked


@rule("cat concat=cat concatenate=cat stack hstack column_stack dstack")
def _join(call: Call) -> Value:
    out, parts = call.results(), call.argument(0, "tensors")
    axis = {"hstack": 1, "column_stack": 1, "dstack": 2}.get(call.name)
    [axis] = axes_of(axis or call.argument(1, "dim", default=0), len(out.shape))
    require(list(parts) == call.rows and type(out.shape[axis]) is int)
    before, after = row_of(out.shape[:axis]), row_of(out.shape[axis + 1 :])
    ops = []
    for x in parts:  # some of these functions add the axis that they join along
        size = x.shape[axis] if len(x.shape) == len(out.shape) else 1
        ops.append(build.cast(build.reshape(x.op, (*before, size, *after)), out.dtype))
    if not after:
        return defined(out, build.cat(ops, call.origin))
    return defined(out, call.op("rows", torch.cat, (ops, row_axis(out.shape, axis)), out))


@rule("linear")
def _linear(call: Call) -> Value:
    weight, bias = call.argument(1, "weight"), call.argument(2, "bias")
    require(bias is None or bias.shape == weight.shape[:1] != weight.shape)
    return _by_weight(call, weight.op, *([bias.op] if bias else []))


def _by_weight(call: Call, weight: Op, *bias: Op) -> Value:
    x, out = call.subject(), call.results()
    require(type(x.shape[-1]) is int and len(x.shape) > 1)
    if len(weight.shape) == 1:
        weight = build.view(torch.unsqueeze, weight, 0, shape=(1, *weight.shape))
    return defined(out, build.linear(x.op, weight, *bias, dtype=out.dtype, origin=call.origin))


@rule("matmul __matmul__=matmul mm bmm mv")
def _matmul(call: Call) -> Value:
    a, b = call.args
    if b.op.place == "w" and len(b.shape) <= 2:
        return _by_weight(call, build.view(Tensor.t, b.op, shape=b.shape[::-1]))
    require(len(a.shape) > 1 and len(b.shape) > 1)
    return _contracted(call, "...ij,...jk->...ik", [a, b])


@rule("einsum")
def _einsum(call: Call) -> Value:
    equation, *operands = flattened(call.args)
    return _contracted(call, equation.replace(" ", ""), operands)


def _contracted(call: Call, equation: str, operands: list[Value]) -> Value:
    out, spare = call.results(), "".join(x for x in ascii_uppercase if x not in equation)
    require(type(out) is Value and out.base is None and operands == call.tensors)
    given, result = equation.split("->")
    labels, sizes = [], dict[str, Any]()
    for label, x in zip([*given.split(","), result], [*operands, out]):
        label = label.replace("...", spare[len(spare) - len(x.shape) + len(label) - 3 :])
        require(len(set(label)) == len(label) == len(x.shape))
        labels.append(label)
        sizes |= {axis: n for axis, n in zip(label, x.shape) if n != 1}
    leads = [axis for axis, n in sizes.items() if is_lead(n)]
    summed = [n for axis, n in sizes.items() if type(n) is Axis and axis not in labels[-1]]
    counted = [n for n in sizes.values() if type(n) is Axis]
    require(len(set(counted)) == len(counted) < 3 and {EDGES, NODES}.isdisjoint(summed))
    reduces = MESSAGES in summed

    # From here on, labels name the features alone.
    ops, place = [], "e" if reduces else place_of(out.shape)
    for label, x in zip(labels, operands):
        require(x in call.rows or not set(label) & set(leads))
        row = row_of(tuple(n for axis, n in zip(label, x.shape) if axis not in leads))
        op = build.reshape(x.op, row) if x in call.rows else x.op
        for axis in set(summed) & set(x.shape) - {MESSAGES}:
            # Under autocast, the dtype of an einsum depends on whether it sums over one or several.
            require(call.name != "einsum" or op.dtype is out.dtype)
            op = masked(op, axis.window, 0)
        ops.append(build.gather(op) if place == "e" else op)
    *inputs, result = ["".join(axis for axis in label if axis not in leads) for label in labels]
    wide = [set(label) & set(sizes) for label in inputs]
    pair = len(ops) == len(call.rows) == 2 and ops[0].dtype is ops[1].dtype is out.dtype
    is_thin = pair and (wide[0] <= wide[1] or wide[1] <= wide[0])
    if pair and out.dtype.is_floating_point and (reduces or is_thin):
        return defined(out, _as_dot(call, ops, inputs, result, reduces))
    require(not reduces)
    named = [leads[0] * (x in call.rows) + label for x, label in zip(operands, inputs)]
    args = f"{','.join(named)}->{leads[0]}{result}", *ops
    return defined(out, call.op("rows", torch.einsum, args, out))


def _as_dot(call: Call, ops: list[Op], inputs: list[str], result: str, reduces: bool) -> Op:
    """A product of two tensors and a sum over some of its axes, perhaps over the messages too."""
    longest = max(inputs, key=len)  # its order of axes stays, so that it need not be copied
    axes = list(dict.fromkeys(longest + "".join(inputs)))
    factors = []
    for op, label in zip(ops, inputs):
        op = build.permuted(op, [label.index(axis) for axis in axes if axis in label])
        sizes = iter(op.shape)
        factors.append(build.reshape(op, tuple(next(sizes) if x in label else 1 for x in axes)))
    shape = broadcast(x.shape for x in factors)
    kept = tuple(n if axis in result else 1 for axis, n in zip(axes, shape))
    if kept == shape:
        op = build.elementwise(torch.mul, *factors, origin=call.origin)
    else:
        op = build.dot(factors, kept, call.origin)
    op = build.reduce("sum", op) if reduces else op
    order = dict.fromkeys([*result, *axes])  # the summed axes, of size 1, go last
    return build.permuted(op, [axes.index(axis) for axis in order])
