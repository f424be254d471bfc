"""Any watched call, put as a message, a reduce and an update function on some edges."""

import inspect
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import is_all
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, NodeFn, Selection
from minidgl.function import Message, Reduce
from minidgl.ops.checks import topology_of
from minidgl.record import Call, name_of


class Job(NamedTuple):
    """What a call computes. Without `reduce`, its result stays on the edges."""

    name: str
    on: Selection
    message: MessageFn
    reduce: NodeFn | None = None
    update: NodeFn | None = None

    def __str__(self) -> str:
        if self.name.startswith("ops."):
            return self.name
        functions = [spelling(f).removesuffix("()") for f in self[2:] if f is not None]
        return f"{self.name}({', '.join(functions)})"


class Dice:
    """The state of the global random generators of torch, NumPy and Python."""

    def __init__(self) -> None:
        self.cpu, self.numpy = torch.get_rng_state(), np.random.get_state()
        self.python = random.getstate()
        self.cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.cuda)
        np.random.set_state(self.numpy)
        random.setstate(self.python)


class Seen(NamedTuple):
    """A call that has been made."""

    job: Job
    result: Fields
    call: Call
    dice: Dice
    """The generators as they were before it."""
    modules: list[nn.Module]
    """Those that were running, innermost first."""


def spelling(function: object) -> str:
    """A built-in as it was written, and a custom function by its name."""
    if isinstance(function, Message | Reduce):
        return repr(function)
    return f"{name_of(function)}()"


def as_they_are(args: tuple) -> tuple:
    """`args` with frames of their own, which a function's writes to `edges.data` do not reach."""
    return tuple(
        x._replace(src=x.src.copy(), dst=x.dst.copy(), edges=x.edges.copy())
        if isinstance(x, Selection)
        else x
        for x in args
    )


def job_of(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Job:
    """The job of `function(*args, **kwargs)`, a call of the engine or of a public op."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    if function.__name__ in _OPS:
        return _OPS[function.__name__](*bound.args)
    return Job(function.__name__, *bound.args)


def _selection(graph: Any, operands: list[tuple[str, str, Tensor]], eids: Any = None) -> Selection:
    """The edges of `graph`, with each operand as a field at its place."""
    topology = topology_of(graph)
    if eids is not None:
        eids = torch.as_tensor(eids, device=topology.device).long().reshape(-1)
        topology = topology.select(eids)
    state = getattr(graph, "state", None)
    shared = state.src is state.dst if state else topology.num_src == topology.num_dst
    names = {"u": "srcdata", "v": "srcdata" if shared else "dstdata", "e": "edata"}
    frames = {p: Frame(name, topology.count(p), topology.device) for p, name in names.items()}
    for place, field, x in operands:
        frames[place][field] = x
    return Selection(
        topology, frames["u"], frames["v"], frames["e"], torch.int64, eids, None, graph
    )


def _builtin(graph: Any, op: str, places: str, lhs: Tensor, rhs: Tensor, out: str) -> Any:
    operands = [(places[0], "lhs", lhs), (places[1], "rhs", rhs)]
    if op.startswith("copy"):
        op, operands = "copy", [operands[op == "copy_rhs"]]
    used, fields, _ = zip(*operands)
    return _selection(graph, operands), Message(op, "".join(used), fields, out)


def _gspmm(graph: Any, op: str, reduce: str, lhs: Tensor, rhs: Tensor) -> Job:
    on, message = _builtin(graph, op, "ue", lhs, rhs, "m")
    return Job(f"ops.{message.name}_{reduce}", on, message, Reduce(reduce, "m", "out"))


def _gsddmm(graph: Any, op: str, lhs: Tensor, rhs: Tensor, left: str, right: str) -> Job:
    on, message = _builtin(graph, op, left + right, lhs, rhs, "out")
    return Job(f"ops.{message.name}", on, message)


def _softmax(whole: Topology, edges: EdgeBatch, x: Tensor, norm_by: str = "dst") -> Tensor:
    src, dst, _ = edges.edges()
    return ops.edge_softmax(Topology(src, dst, whole.num_src, whole.num_dst), x, norm_by=norm_by)


def _edge_softmax(graph: Any, logits: Tensor, eids: Any, norm_by: str) -> Job:
    on = _selection(graph, [("e", "logits", logits)], None if is_all(eids) else eids)
    whole = on.topology

    def softmax(edges: EdgeBatch) -> Fields:
        return {"out": _softmax(whole, edges, edges.data["logits"], norm_by)}

    return Job("ops.edge_softmax", on, softmax)


def _aligned(*tensors: Tensor) -> list[Tensor]:
    """The tensors with equally many axes, so that they broadcast as built-ins do."""
    rank = max(x.dim() for x in tensors)
    return [x.reshape(len(x), *(1,) * (rank - x.dim()), *x.shape[1:]) for x in tensors]


def _attention(
    graph: Any,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    slope: float,
    dropout: float,
    edge_weight: Tensor | None,
) -> Job:
    operands = [("u", "score", src_score), ("v", "score", dst_score), ("u", "value", value)]
    on = _selection(graph, operands + ([] if edge_weight is None else [("e", "w", edge_weight)]))
    whole = on.topology

    def attend(edges: EdgeBatch) -> Fields:
        score = F.leaky_relu(torch.add(*_aligned(edges.src["score"], edges.dst["score"])), slope)
        weight = _softmax(whole, edges, score)
        if dropout:  # attention over one edge a node is 1, which leaves the op's own dropout mask
            ids, ones = torch.arange(len(edges), device=whole.device), torch.ones_like(score)
            apart = Topology(ids, ids, len(ids), len(ids))
            weight = weight * ops.attention(apart, ones, ones, ones, dropout=dropout)
        if edge_weight is not None:
            weight = torch.mul(*_aligned(weight, edges.data["w"]))
        return {"weight": weight, "m": torch.mul(*_aligned(weight, edges.src["value"]))}

    return Job("ops.attention", on, attend, Reduce("sum", "m", "out"))


def _typed_spmm(
    graph: Any, x: Tensor, weight: Tensor, kinds: Tensor, scale: Tensor | None, reduce: str
) -> Job:
    operands = [("u", "x", x), ("e", "kind", torch.as_tensor(kinds, device=x.device).flatten())]
    on = _selection(graph, operands + ([] if scale is None else [("e", "w", scale)]))

    def by_kind(edges: EdgeBatch) -> Fields:
        rows = edges.src["x"]
        if scale is not None:
            rows = torch.mul(*_aligned(rows, edges.data["w"]))
        return {"m": ops.gather_mm(rows, weight, idx_b=edges.data["kind"])}

    return Job("ops.typed_spmm", on, by_kind, Reduce(reduce, "m", "out"))


_OPS: dict[str, Callable[..., Job]] = {
    "gspmm": _gspmm,
    "gsddmm": _gsddmm,
    "edge_softmax": _edge_softmax,
    "attention": _attention,
    "typed_spmm": _typed_spmm,
}
