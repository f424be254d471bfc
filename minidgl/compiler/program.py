"""`Program`: ops as a straight line of calls. Only this computes on real tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl import kernels
from minidgl.compiler import primitives, tiles
from minidgl.compiler.ir import VIEWS, Op, ordered, uses
from minidgl.core.autograd import Pass, run
from minidgl.core.formula import Plan
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.ops import ranks
from minidgl.ops.typed_products import by_kinds
from minidgl.runtime.memory import empty

Runner = Callable[..., Any]  # (topology, *arguments)


class Program:
    """Computes `outputs` from the numbered inputs, and frees each value after its last use."""

    def __init__(self, outputs: Sequence[Op]) -> None:
        ops, count = ordered(outputs), uses(outputs)
        self.inputs = [op for op in ops if op.kind in ("input", "number")]
        slots: dict[Any, int] = {op: i for i, op in enumerate(self.inputs)}
        calls: list[tuple[Runner, list[int]]] = []

        def add(key: Any, runner: Runner, args: list[int]) -> None:
            slots[key] = len(slots)
            calls.append((runner, args))

        for op in ops:
            args = [slots[x] for x in op.args]
            if (item := getattr(op.attr, "item", None)) is not None:
                # Pieces share one call: the backward pass of each would fill the others with zeros.
                if (whole := (op.attr._replace(item=None), op.args)) not in slots:
                    add(whole, _runner(op, count), args)
                add(op, partial(lambda i, _, results: results[i], item), [slots[whole]])
            elif op not in slots:
                add(op, _runner(op, count), args)
        self.outputs = [slots[op] for op in outputs]
        last = {i: n for n, (_, args) in enumerate(calls) for i in args if i not in self.outputs}
        self.calls = [
            (runner, args, [i for i in args if last.get(i) == n])
            for n, (runner, args) in enumerate(calls)
        ]

    def run(self, topology: Topology, data: Any) -> list[Any]:
        values = [data[op.attr[0]] for op in self.inputs]
        for runner, args, spent in self.calls:
            values.append(runner(topology, *[values[i] for i in args]))
            for i in spent:  # the next call then gets memory that is still in the cache
                values[i] = None
        return [values[i] for i in self.outputs]


# The kinds whose runner needs to know nothing of the op.
_RUNNERS: dict[str, Runner] = {
    "linear": lambda _, *args: F.linear(*args),
    "typed": lambda _, *args: by_kinds(*args),
    "cat": lambda _, *parts: torch.cat(parts, -1),
    "edge_at": ranks.edge_at,
    "keep": lambda _, x: x,
    "copy": lambda _, x: _copy(x),
}


def _runner(op: Op, count: dict[Op, int]) -> Runner:
    """The function that computes `op`. `count` says how often each op is read."""
    x, attr, shape = op.args[0] if op.args else op, op.attr, op.shape
    match op.kind:
        case "gather":
            return partial(_pass, Plan(0, x.place, "e", "sum", shape, shape, op.dtype))
        case "softmax":
            return partial(_pass, Plan(0, "e", "e", "softmax_v", shape, shape, op.dtype))
        case "reduce":
            return partial(_pass, Plan(0, "e", "v", attr, shape, shape, op.dtype))
        case "kernel":
            widens = op.grad and op.dtype is torch.float64 and attr.to == "v"
            widens &= all(y.dtype is not torch.float64 for y in op.args)
            return partial(_widened if widens else _pass, attr)
        case "tiles":
            return partial(tiles.run, attr, Program(attr.outputs), op.args)
        case "reshape":
            return lambda _, x: x.reshape(x.shape[0], *shape)
        case "lookup":
            return lambda _, table, ids: table.index_select(0, ids.flatten()).view(-1, *shape)
        case "linear" if op.dtype is torch.float64 is not op.args[1].dtype:
            return lambda _, x, weight: primitives.InFloat64.apply(x, weight)
        case "dot":
            return partial(_dot, op)
        case "rank":
            return partial(primitives.rank, attr)
        case "pick":
            at, ids = x.place, getattr(op.args[1].attr, "ids", "e")
            return lambda graph, x, eids: ranks.pick(graph, x, at, eids, ids).reshape(-1, *shape)
        case "store":
            return partial(_store, attr[1], _is_own(op, count))
        case "map":
            return partial(_map, attr, op.dtype)
    return _RUNNERS.get(op.kind) or attr.run


def _pass(plan: Plan, topology: Topology, *operands: Any) -> Tensor:
    if len(operands) > len(plan.places):  # sum for each (kind, destination) pair
        *tensors, pairs = operands
        ends = zip(tensors, plan.places)
        spread = [send(pairs.onto, "copy", "v", [x]) if place == "v" else x for x, place in ends]
        return run(plan, pairs.into, spread)
    return run(plan, topology, operands)


def _widened(plan: Plan, topology: Topology, *operands: Tensor) -> Tensor:
    return _Widened.apply(kernels.choose(plan, topology, operands), plan, topology, *operands)


class _Widened(Pass):
    """A sum of float32 in float64, whose backward pass sums nothing more and so stays narrow."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return Pass.backward(ctx, grad.float())


def _map(fn: Any, dtype: torch.dtype, topology: Topology, *inputs: Any) -> Tensor:
    out = fn.run(topology, *inputs)
    return out if out.dtype is dtype else out.to(dtype)  # a number for each node is not weak


def _dot(op: Op, topology: Topology, x: Tensor, y: Tensor | None = None) -> Tensor:
    if y is None or x.shape == y.shape or torch.is_autocast_enabled(x.device.type):
        summed = [axis for axis, n in enumerate(op.shape, 1) if n == 1]
        return (x if y is None else x * y).sum(summed, keepdim=True).to(op.dtype)
    axes = ascii_lowercase[: x.dim()]  # a matrix product makes no tensor of the factors' size
    kept = "a" + "".join(axis for axis, n in zip(axes[1:], op.shape) if n != 1)
    return torch.einsum(f"{axes},{axes}->{kept}", x, y).reshape(x.shape[0], *op.shape)


def _is_own(store: Op, count: dict[Op, int]) -> bool:
    """Whether the user may have this very tensor, and change it."""
    x = store.args[0]
    while count[x] == 1 and (x.kind == "reshape" or x.name == "must_be_finite"):
        x = x.args[0]
    if count[x] > 1 or x.kind in ("input", "store", "keep", *VIEWS):
        return False
    # As written, a reducer's result is a copy, which no backward pass has saved.
    unsaved = x.kind in ("kernel", "reduce", "tiles", "linear", "cat") or not x.grad
    return store.place == "e" or unsaved or x.name in ("add", "sub", "mul", "div", "addcmul", "to")


def _store(order: tuple[int, ...], is_own: bool, topology: Topology, x: Tensor) -> Tensor:
    """`x`, laid out as torch would have, since `view` minds strides."""
    laid_out = x.is_contiguous() if not order else x.permute(order).is_contiguous()
    return x if is_own and laid_out else _copy(x, order)


def _copy(x: Tensor, order: tuple[int, ...] = ()) -> Tensor:
    if order:
        return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
    if type(x) is Tensor and x.numel() >= 2**20:  # on huge pages
        return empty(x.shape, x.dtype, x.device).copy_(x)
    return x.clone(memory_format=torch.contiguous_format)
