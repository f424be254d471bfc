"""The table of rules, and the checks that they share."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.core.formula import Shape
from minidgl.lowering.arguments import mapped, outline
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    SAMPLE,
    Node,
    Refused,
)
from minidgl.lowering.sizes import PerBucket
from minidgl.lowering.terms import Piece, Term, is_narrow
from minidgl.ops.operands import DTYPES
from minidgl.runtime.private_lowering import share_memory

Rule = Callable[[Node], Any]
RULES: dict[Any, tuple[str, Rule]] = {}
IN_PLACE: dict[Any, Any] = {}  # the pure form of each in-place function
_KEPT = 2**12  # the most numbers in a row of a sample that is kept for later calls
_probed: dict[Any, Any] = {}
UNCHANGED = object()  # what a rule returns for a call that returns its own argument


def rule(names: str) -> Callable[[Rule], Rule]:
    """Register a rule for the functions and methods of these names; `a=b` treats `a` as `b`."""

    def register(function: Rule) -> Rule:
        for entry in names.split():
            spelling, name = entry.split("=")[0], entry.split("=")[-1]
            for space in torch, Tensor, F, torch.linalg:
                if callable(func := getattr(space, spelling, None)):
                    RULES[func] = (name, function)
                    if in_place := getattr(space, spelling + "_", None):
                        IN_PLACE[in_place] = func
        return function

    return register


def rule_for(func: Any) -> tuple[str, Rule] | None:
    """The name and rule of a function. Torch's own tags tell of more that are element-wise."""
    if func not in RULES and (name := _pointwise_name(func)):
        return name, RULES[torch.tanh][1]
    return RULES.get(func)


@lru_cache(maxsize=4096)
def _pointwise_name(func: Any) -> str | None:
    name = getattr(func, "__name__", "")
    spaces = [(torch, name), (Tensor, name), (F, name), (torch.special, name[len("special_") :])]
    if name.endswith("_") or not any(getattr(space, x, None) is func for space, x in spaces):
        return None
    operator: Any = getattr(torch.ops.aten, name, None)
    tags = [
        tag for x in (operator.overloads() if operator else ()) for tag in getattr(operator, x).tags
    ]
    return (
        name
        if torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
        else None
    )


def derived(node: Node, func: Any, *args: Any, **kwargs: Any) -> Node:
    """Another call, in terms of which a rule rewrites that of `node`."""
    name, rule = RULES[func]
    return rule(Node(node.trace, func, args, kwargs, name))


def require(condition: Any) -> None:
    if not condition:
        raise Refused


def is_plain(x: Tensor) -> bool:
    """Whether `x` is dense, and of no class with a behaviour of its own. `torch.export` has one."""
    plain = type(x) in (Tensor, torch.nn.Parameter) or torch.compiler.is_exporting()
    return plain and x.layout is torch.strided


def can_be_lazy(x: Tensor) -> bool:
    return is_plain(x) and x.dtype in DTYPES and 0 not in x.shape[1:]


def sample_like(kind: str, shape: Shape, like: Tensor) -> Tensor:
    make = (
        _ones if prod(shape) <= _KEPT and not torch.compiler.is_exporting() else _ones.__wrapped__
    )
    return make((*SAMPLE[kind], *shape), like.dtype, like.device)


@lru_cache(maxsize=256)
def _ones(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.ones(shape, dtype=dtype, device=device)


def on_edges(trace: Any, x: Tensor) -> Node:
    """A node for a real tensor that has a row per edge."""
    node = Node(trace, lambda x: x, (x,), {}, "a tensor on the edges")

    def lower(node: Node) -> Term:
        if not any(share_memory(x, known) for known in trace.known()):
            trace.counted.append(trace.fuser.call.on_edges(x))
            if not is_narrow(node.shape) and not trace.fuser.call.stops:
                node.note("it was computed in full")
        return trace.fuser.field("e", x)

    node.is_given, node.ends = True, "data"
    return node.accept(EDGES, sample_like(EDGES, x.shape[1:], x), lower)


def given(node: Node, kind: type) -> list[Any]:
    return [x for x in node.arguments() if isinstance(x, kind)]


def probe(node: Node, kind: str | None, sizes: bool = False) -> Any:
    """The call's result on samples, whose leading axes must be those of `kind`."""
    require(sizes or not given(node, PerBucket))

    def sample(x: Any) -> Any:
        if type(x) is PerBucket:
            x = 2 if x is node.trace.size else 3 if x is node.trace.degree else x.values[0]
        # Detached, or autocast would cache a copy of a weight that this call alone has used.
        return x.sample if type(x) is Node else x.detach() if isinstance(x, Tensor) else x

    def describe(x: Any) -> Any:
        if type(x) is Node:
            return x.description
        x = sample(x) if type(x) is PerBucket else x
        if isinstance(x, Tensor):  # integers may decide a shape
            return (x.shape, x.dtype, x.device, x.stride()) if x.is_floating_point() else object()
        return type(x), x

    modes = (
        node.trace.context.settings[2],
        torch.get_default_dtype(),
        node.trace.fuser.topology.device,
    )
    key = node.func, kind, modes, outline(describe, (node.args, node.kwargs))
    if (out := _probed.get(key)) is not None:
        return out
    out = node.call(sample)
    for x in out if isinstance(out, tuple) else [out]:
        require(x.dtype in DTYPES and x.device == node.trace.fuser.topology.device)
        require(kind is None or (x.shape[: len(SAMPLE[kind])] == SAMPLE[kind] and x.numel()))
    if node.trace.fuser.exporting:
        return out
    if len(_probed) > 2**10:
        _probed.clear()
    if (
        type(out) is Tensor
        and out.numel() <= _KEPT
        and not any(out is y.sample for y in given(node, Node))
    ):
        _probed[key] = out
    return out


def accept(
    node: Node, kind: str, lower: Callable[[Node], Any], view: bool = False, sizes: bool = False
) -> Any:
    """Accept the call as one lazy tensor, or as one for each of its results."""
    out = probe(node, kind, sizes)
    if not isinstance(out, tuple):
        node.is_view = view
        return node.accept(kind, out, lower)
    nodes = [
        Node(node.trace, Piece(node.func, i), node.args, node.kwargs, node.name)
        for i in range(len(out))
    ]
    for one, sample in zip(nodes, out):
        one.accept(kind, sample, lower).is_view = view
    return type(out)(nodes)


def subject(node: Node) -> Node:
    """The call's first argument, if that is its only lazy one."""
    require(given(node, Node) == [node.args[0]] and node.args[0].kind != ACROSS)
    return node.args[0]


def aligned(node: Node, broadcasts: bool = True) -> str:
    """The kind of a call on several tensors, if all agree on what their leading axes are.

    A real tensor must be the same for all rows or, in a message, have a row per edge.
    """
    lazy, real = given(node, Node), given(node, Tensor)
    kinds = [x.kind for x in lazy]
    require(kinds and ACROSS not in kinds)
    kind = MAILBOX if MAILBOX in kinds else kinds[0]
    rank, lead = max([x.rank for x in lazy] + [x.dim() for x in real]), len(SAMPLE[kind])
    for x in lazy:
        require(x.rank == rank and (x.kind == kind or (broadcasts and x.shape[0] == 1)))

    def adopted(x: Any) -> Any:
        if not isinstance(x, Tensor) or (
            broadcasts and prod(x.shape[: max(0, lead - rank + x.dim())]) == 1
        ):
            return x
        require(
            kind == EDGES and x.dim() == rank and x.shape[0] == node.trace.fuser.topology.num_edges
        )
        require(x.dtype in DTYPES)
        return on_edges(node.trace, x)

    if real:
        node.args, node.kwargs = mapped(adopted, (node.args, node.kwargs))
    return kind


def adopt_rows(node: Node, count: int) -> None:
    """In a message, take the real tensors among the first `count` arguments as rows of edges."""
    trace, edges = node.trace, node.trace.fuser.topology.num_edges

    def adopted(x: Any) -> Any:
        rows = isinstance(x, Tensor) and not trace.in_reducer and x.dim() > 1 and len(x) == edges
        return on_edges(trace, x) if rows and can_be_lazy(x) else x

    node.args = (*mapped(adopted, node.args[:count]), *node.args[count:])


def argument(node: Node, position: int, *names: str, default: Any = None) -> Any:
    for name in names:
        if name in node.kwargs:
            return node.kwargs[name]
    return node.args[position] if position < len(node.args) else default


def axes_of(axes: Any, rank: int) -> list[int]:
    axes = [axes] if type(axes) is int else axes
    require(axes and all(type(axis) is int and -rank <= axis < rank for axis in axes))
    return sorted(axis % rank for axis in axes)
