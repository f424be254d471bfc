"""`Lazy` tensors, and the `Node` behind each: a torch call that has been noted but not made."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from minidgl.base import DGLError
from minidgl.lowering.arguments import flattened, mapped
from minidgl.lowering.sizes import PerBucket, Size
from minidgl.lowering.terms import Concat, Term, is_narrow
from minidgl.ops.dense import linear
from minidgl.runtime.private_lowering import (
    blank_tensor,
    forbid_pointers,
    forced_keys,
    is_mutating,
    share_memory,
    swap_contents,
    versions,
)

if TYPE_CHECKING:
    from minidgl.lowering.trace import Trace

# What the leading axes of a lazy tensor count, and their sizes in a sample of it.
EDGES, NODES, MAILBOX, ACROSS = "edges", "nodes", "nodes, messages", "nodes, 1, messages"
SAMPLE = {EDGES: (2,), NODES: (2,), MAILBOX: (2, 3), ACROSS: (2, 1, 3)}
_numbers = itertools.count()


class Refused(Exception):
    """A rule does not cover a call. Once it has been accepted, the arguments are why, and where."""


class Node:
    """The call `func(*args, **kwargs)`, in whose arguments lazy tensors are nodes too.

    It can be computed in two ways: `replay` makes the call as the generic path would, and
    `value` asks the rule that accepted it for a term.
    """

    kind: str
    sample: Tensor  # like the result, but of a few rows
    lower: Callable[[Node], Term | Concat]
    make_real: Callable[[], Tensor] | None = None  # in place of `replay`
    is_view = False  # it shares memory with `inputs[0]`
    _flat: tuple[Any, Any, list[Any]] = None, None, []
    ends = ""  # what it reads: "u", "v", "data" or "several"
    depth = 0  # how many dense layers in a row it needs after they have met
    is_given = False  # it is the real tensor `tensors[0]`
    connection: Callable[[], Any] | None = None  # a weak reference to its lazy tensor's `grad_fn`

    def __init__(self, trace: Trace, func: Any, args: Any, kwargs: Any, name: str = "") -> None:
        self.trace, self.func, self.args, self.kwargs, self.name = trace, func, args, kwargs, name
        self.line = trace.user_line()
        self.real: Tensor | None = None
        self.wrapper: Callable[[], Lazy | None] = lambda: None
        self.children = 0
        self._value: Term | Concat | None = None

    def accept(self, kind: str, sample: Tensor, lower: Callable[[Node], Term | Concat]) -> Node:
        """Make this a lazy tensor, which `lower` can turn into a term."""
        self.kind, self.sample, self.lower, self.lead = kind, sample, lower, len(SAMPLE[kind])
        self.number = next(_numbers)
        shape, self.dtype = tuple(sample.shape), sample.dtype
        self.shape, self.rank = shape[self.lead :], len(shape)
        self.description = shape, self.dtype, sample.stride()
        self.inputs: list[Node] = []
        self.tensors: list[Tensor] = []
        self.leaves: dict[int, Tensor] = {}  # the real tensors that its gradient flows to
        for x in self.arguments():
            if type(x) is Node:
                self.inputs.append(x)
                self.leaves |= x.leaves
                x.children += 1
                self.ends = x.ends if self.ends in ("", x.ends) else "several"
                self.depth = max(self.depth, x.depth)
            elif isinstance(x, Tensor):
                self.tensors.append(x)
            elif type(x) is PerBucket and type(x.values[0]) is Tensor:
                self.tensors += x.values
        if self.tensors:
            self._versions = versions(self.tensors)
            self.trace.captured += self.tensors
            self.leaves |= {id(x): x for x in self.tensors if x.requires_grad}
        self.depth += self.name == "linear" and self.ends == "several" and not is_narrow(self.shape)
        constant = (
            self.name == "detach" or self.name.endswith("_like") or self.trace.fuser.exporting
        )
        if constant or not self.dtype.is_floating_point:
            self.leaves = {}
        return self

    def arguments(self) -> list[Any]:
        """All of them, flat. Rules ask often, and now and then replace them."""
        if self._flat[0] is not self.args or self._flat[1] is not self.kwargs:
            self._flat = self.args, self.kwargs, flattened((self.args, self.kwargs))
        return self._flat[2]

    def call(self, change: Callable[[Any], Any]) -> Any:
        args, kwargs = mapped(change, (self.args, self.kwargs))
        return (linear if self.func is F.linear else self.func)(*args, **kwargs)

    def replay(
        self, node: Callable[[Node], Tensor], tensor: Callable[[Any], Any] = lambda x: x
    ) -> Tensor:
        """The call itself, on `node(x)` for each lazy `x`; in a reducer, on its first bucket."""
        return self.call(
            lambda x: (
                node(x) if type(x) is Node else tensor(x.values[0] if type(x) is PerBucket else x)
            )
        )

    def value(self) -> Term | Concat:
        if self._value is None:
            for node in self.pending(lambda node: node._value is None):
                node._check_unchanged()
                node._value = node._lowered()
        return self._value  # type: ignore[return-value]

    def _lowered(self) -> Term | Concat:
        try:
            return self.lower(self)
        except (DGLError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            # A call that works unfused must not fail for being fused.
            why = f"its rule failed ({error!r})"
        if self.kind != EDGES:
            raise Refused(f"{self.name}: {why}", self.line)
        self.note(why)
        return self.trace.fuser.term("e", self.replay(Node.realise))

    def term(self) -> Term:
        """`value`, in one piece."""
        if isinstance(value := self.value(), Concat):
            value = self._value = self.trace.fuser.joined(value.parts)
            if value.places == "e" and not value.pending:
                self.note("it joins the features of different ends")
        return value

    def request(self) -> None:
        """Say that this will be stored, so that it shares its tiles with what is stored first."""
        if self.real is None and (term := self.term()).big:
            fuser = self.trace.fuser
            self._value = fuser.awaited("e", term, fuser.request(term, "e"))

    @property
    def requires_grad(self) -> bool:
        return bool(self.leaves) and torch.is_grad_enabled()

    @property
    def origin(self) -> tuple[str, Any]:
        return self.name, self.line

    def note(self, why: str) -> None:
        """Record that this call had to put a tensor on the edges."""
        self.trace.note(f"{self.name}: {why}", self.line)

    def pending(self, needed: Callable[[Node], bool]) -> list[Node]:
        """This node and those that it comes from, oldest first, as far back as is `needed`."""
        found, waiting = set(), [self]
        while waiting:
            if (node := waiting.pop()) not in found and needed(node):
                found.add(node)
                waiting += node.inputs
        return sorted(found, key=lambda node: node.number)

    def base(self) -> Node:
        """The node whose memory this one shares."""
        node = self
        while node.is_view:
            node = node.inputs[0]
        return node

    def realise(self) -> Tensor:
        """The real tensor. A `Lazy` that the user holds turns into it."""
        if self.kind != EDGES:
            for node in self.pending(lambda node: node.real is None and node.kind != EDGES):
                node._become(node.make_real() if node.make_real else node.replay(Node.realise))
        elif self.real is None:
            if not (self.is_view or self.trace.aside):
                self._become(self._on_edges())
            elif self.is_view or not self.inputs:
                self._become(self.replay(Node.realise))
            else:
                self._become(self.trace.fuser.call.on_edges(self.replay(Node.realise)))
        return self.real  # type: ignore[return-value]

    def _become(self, real: Tensor) -> None:
        self._check_unchanged()
        if (wrapper := self.wrapper()) is not None:
            # What a call passes through is another node's object, which must stay as it is.
            shared = self.make_real or any(real is node.real for node in self.inputs)
            real = swap(wrapper, real.view_as(real) if shared else real)
        self.real = real
        if self.kind == EDGES:
            self._value = self.trace.fuser.field("e", real)
            self.trace.counted.append(real)
        if self.children:
            self.trace.captured.append(real)
        if self.connection and (ctx := self.connection()):
            _Connected.complete(ctx, self)

    def _on_edges(self) -> Tensor:
        term, fuser = self.term(), self.trace.fuser
        x = term.rows.full if term.rows and term.rows.place == "e" else fuser.run(term, "e")
        # If a rule only passed it on, it is not this node's to give away.
        others = [
            y.given
            for node in self.inputs
            if isinstance(node._value, Term)
            for y in node._value.operands
            if not y.pending
        ]
        shared = any(share_memory(x, y) for y in [*others, *self.tensors])
        if shared or not (
            x.is_contiguous() and self.sample.is_contiguous()
        ):  # `view` minds strides
            strides = (prod(self.shape), *self.sample.stride()[1:])
            return x.new_empty_strided(x.shape, strides).copy_(x)
        return x

    def _check_unchanged(self) -> None:
        if (
            self.tensors and versions(self.tensors) != self._versions
        ):  # `Trace` sees every torch call that could
            raise DGLError(
                f"A tensor used at {self.line[0]}:{self.line[1]} was changed from outside torch's "
                "Python API before its use was computed. Run with minidgl.config.lowering = 'off'."
            )

    def wrapped(self) -> Tensor:
        """The tensor that stands for this node in the user's function."""
        if self.real is not None:
            return self.real
        if (wrapper := self.wrapper()) is None:
            tracked = self.leaves and torch.is_grad_enabled()
            wrapper = _connect(self, *self.leaves.values()) if tracked else _blank(self)
            self.wrapper = weakref.ref(wrapper)
            self.trace.nodes.append(self)
        return wrapper


class Lazy(Tensor):
    """A tensor with a shape but no memory yet. While the user's function runs, its `Trace`
    sees calls on it first. Whatever reaches it by another way makes it real."""

    node: Node

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = made_real((args, kwargs or {}), getattr(func, "__name__", "a call"))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = next(x for x in flattened((args, kwargs)) if type(x) is Lazy)
        if is_mutating(func) and type(args[0]) is Lazy and args[0].node.leaves:
            raise RuntimeError(f"{func} changes a lazy tensor in place")  # the generic path can
        with forced_keys(*first.node.trace.context.keys):  # autograd is off down here
            args, kwargs = made_real((args, kwargs or {}), func.__name__)
        return func(*args, **kwargs)


def made_real(arguments: Any, name: str, why: str = "no rule fuses it") -> Any:
    """The arguments of a call, with real tensors and numbers in place of the lazy ones."""
    for x in flattened(arguments):
        if type(x) is Lazy:
            x.node.trace.force([x.node], f"{name}: {why}")
    return mapped(
        lambda x: x.node.real if type(x) is Lazy else x.concrete() if type(x) is Size else x,
        arguments,
    )


def _blank(node: Node) -> Lazy:
    shape = (*node.trace.lead(node.kind), *node.shape)
    wrapper = blank_tensor(Lazy, shape, dtype=node.dtype, device=node.sample.device)
    wrapper.node = node
    forbid_pointers(wrapper)  # or `to_dlpack` and C++ extensions would read address 0
    return wrapper


def swap(wrapper: Tensor, other: Tensor) -> Tensor:
    """Turn the object `wrapper` into `other`, in place, and return it.

    This is `torch.utils.swap_tensors`, which refuses tensors that have weak references.
    """
    wrapper.__class__, other.__class__ = other.__class__, wrapper.__class__
    wrapper.__dict__, other.__dict__ = other.__dict__, wrapper.__dict__
    wrapper.__dict__.update({k: v for k, v in vars(other).items() if k != "node"})  # the user's
    swap_contents(wrapper, other)
    return wrapper


class _Connected(torch.autograd.Function):
    """Gives a lazy tensor a place in the autograd graph, for code that takes hold of it before
    any torch call can make it real, as a user's own `autograd.Function` does."""

    @staticmethod
    def forward(ctx: Any, node: Node, *leaves: Tensor) -> Tensor:
        node.connection, ctx.edges = weakref.ref(ctx), None
        return _blank(node)

    @staticmethod
    def complete(ctx: Any, root: Node) -> None:
        """Such code has taken hold: give it the generic path's graph to send gradients down."""
        # One leaf may be computed from another. Aliases keep that path from counting twice.
        aliases = {key: x.view_as(x) for key, x in root.leaves.items()}
        known: dict[Node, Tensor] = {}
        for node in root.pending(lambda _: True):
            known[node] = node.replay(known.__getitem__, lambda x: aliases.get(id(x), x))
        root.trace.bypassed.update(known)
        ctx.edges = [get_gradient_edge(x) for x in (known[root], *aliases.values())]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        out, *leaves = ctx.edges
        again = torch.is_grad_enabled()
        return None, *torch.autograd.grad([out], leaves, [grad], True, again, allow_unused=True)


_connect = super(torch.autograd.Function, _Connected).apply  # less what only `torch.func` needs
