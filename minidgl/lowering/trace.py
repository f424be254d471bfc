"""`Trace`: sees every torch call of a user's function, and keeps lazy what a rule covers."""

import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from minidgl.lowering import tiles
from minidgl.lowering.arguments import flattened, mapped
from minidgl.lowering.context import Context
from minidgl.lowering.effects import Effects
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    NODES,
    Lazy,
    Node,
    Refused,
    made_real,
    swap,
)
from minidgl.lowering.rules import (
    FREE,
    IN_PLACE,
    LOOKUPS,
    PRODUCTS,
    RULES,
    UNCHANGED,
    can_be_lazy,
    is_plain,
    on_edges,
    rule_for,
)
from minidgl.lowering.sizes import ARITHMETIC, PerBucket, Size, is_number
from minidgl.lowering.terms import is_narrow
from minidgl.ops.dense import linear
from minidgl.runtime.private_lowering import is_operator, share_memory, untraced

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_NOT_USERS = (
    os.path.dirname(torch.__file__),
    *(os.path.join(_PACKAGE, x) for x in ("lowering", "structure", "udf")),
)
_PLAIN = (Tensor, torch.nn.Parameter)


class Trace(TorchFunctionMode):
    """The lazy tensors of one run of a message function, or of a reducer on its first bucket."""

    def __init__(
        self, fuser: Fuser, effects: Effects, buckets: tuple[list[int], list[int]] | None = None
    ) -> None:
        self.fuser, self.context = fuser, Context(fuser.topology.device)
        self.in_reducer, self.stopped = buckets is not None, False
        self.degree, self.size = map(PerBucket, buckets or ([], []))
        self.on_stop: Callable[[], Any] | None = None
        self.nodes: list[Node] = []  # those that were given to the user
        self.fields: list[Node] = []  # those that the user can read again from the batch
        self.captured: list[Tensor] = []  # real tensors that lazy ones will read
        self.counted: list[Tensor] = []
        self.handed_out: list[weakref.ref] = []
        self.bypassed: set[Node] = set()  # some gradient passes these by, were they made real
        self.edges: Any = None  # the frame of `edges.data`
        self.effects = effects
        self.noises: list[tuple[Node, float]] = []  # a reducer's dropout, and its probability
        self.aside = False  # the rest of the message is left to torch
        self.gave_float = False  # it told the reducer a size of the first bucket alone

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        found = flattened((args, kwargs))
        lazy: list[Any] = [x for x in found if type(x) is Lazy or type(x) is Size]
        name, writes, draws = _nature(func)
        if kwargs:
            writes = writes and (func is not F.batch_norm or kwargs.get("training"))
            writes = writes or kwargs.get("inplace") or kwargs.get("max_norm")
            writes = writes or kwargs.get("out") is not None
        if not lazy and not writes and not self.in_reducer and rule_for(func):
            with untraced():
                result = self._adopt(func, args, kwargs, found)
            if result is not _NOTHING:
                return result
        if lazy and not self.stopped:
            numbers = type(lazy[0]) is Size and len(found) == 2 and all(map(is_number, found))
            if numbers and RULES.get(func, [""])[0] in ARITHMETIC:
                return lazy[0].apply(func, *args)
            with untraced():
                result = self._answer(name, args, kwargs) if name in _QUESTIONS else _NOTHING
                if result is _NOTHING and self._may_defer(found):
                    result = (
                        self._in_place(func, args, kwargs)
                        if writes
                        else self._defer(func, args, kwargs)
                    )
            if result is not _NOTHING:
                return result
        draws = draws and kwargs.get("training", True)
        if self.in_reducer and (writes or draws):
            self.stop(f"{name}: it has an effect, which must happen once for each bucket")
        if lazy:
            args, kwargs = made_real((args, kwargs), name, _cause(name, func, draws))
        if draws:
            self.effects.before_draw()
        if writes:
            self._before_write(name, [x for x in flattened((args, kwargs)) if type(x) in _PLAIN])
        return (linear if func is F.linear else func)(*args, **kwargs)

    # Staying lazy

    def _answer(self, name: str, args: Any, kwargs: Any) -> Any:
        """What can be said of a lazy tensor without computing it."""
        if (
            type(args[0]) is not Lazy
            or args[0].node.trace is not self
            or args[0].node.real is not None
        ):
            return _NOTHING
        if name not in ("shape", "size", "numel", "__len__"):
            found = getattr(args[0], name)
            return found() if callable(found) else found
        node = args[0].node
        lead: list[Any] = [
            Size(self, x) if type(x) is PerBucket else x for x in self._lead(node.kind)
        ]
        shape = torch.Size((*lead, *node.shape))
        if name == "numel" or name == "__len__":
            return prod(shape) if name == "numel" else int(shape[0])
        axis = args[1] if len(args) > 1 else kwargs.get("dim")
        return (
            shape if axis is None else shape[axis] if -len(shape) <= axis < len(shape) else _NOTHING
        )

    def _may_defer(self, found: list[Any]) -> bool:
        for x in found:
            if type(x) is Lazy or type(x) is Size:
                owner = x.node.trace if type(x) is Lazy else x.trace
                if owner is not self or (type(x) is Lazy and x.node.real is not None):
                    return False
            elif isinstance(x, Tensor) and not is_plain(x):
                return False
        return not self.aside and self.context.holds

    def _adopt(self, func: Any, args: Any, kwargs: Any, found: list[Any]) -> Any:
        """`edges.data` holds the real fields. Work on them is put off if it may never be needed."""
        name, rule = rule_for(func)  # type: ignore[misc]
        count, looks_up = self.fuser.topology.num_edges, name in LOOKUPS
        if not (looks_up or name in PRODUCTS or (self.fuser.is_large((128,)) and rule not in FREE)):
            return _NOTHING
        rows = [x for x in found if type(x) is Tensor and x.shape[:1] == (count,)]
        rows = [x for x in rows if can_be_lazy(x) and not (looks_up and x.is_floating_point())]
        if (
            not rows
            or (x := rows[0]).device != self.fuser.topology.device
            or not self._may_defer(found)
        ):
            return _NOTHING
        node = on_edges(self, x)
        args, kwargs = mapped(lambda y: node if y is x else y, (args, kwargs))
        return self._defer(func, args, kwargs, only_wide=name not in PRODUCTS)

    def _defer(self, func: Any, args: Any, kwargs: Any, only_wide: bool = False) -> Any:
        if not (found := rule_for(func)):
            return _NOTHING
        if not args and "input" in kwargs:
            args, kwargs = (kwargs["input"],), {k: v for k, v in kwargs.items() if k != "input"}
        (name, rule), (args_kept, kwargs_kept) = found, mapped(_recorded, (args, kwargs))
        try:
            result = rule(Node(self, func, args_kept, kwargs_kept, name))
        except (Refused, RuntimeError, TypeError, ValueError, LookupError, AttributeError):
            return _NOTHING  # if the call is wrong, making it for real gives torch's own error
        if only_wide and (type(result) is not Node or is_narrow(result.shape)):
            return _NOTHING
        if type(result) is Node and result.depth > 1 and self._steps_aside(result):
            return _NOTHING
        if result is UNCHANGED:
            return args[0]
        if isinstance(result, tuple):
            return type(result)([node.wrapped() for node in result])
        return result.wrapped() if type(result) is Node else result

    def _steps_aside(self, node: Node) -> bool:
        """An activation after a second dense layer: on a small graph, the rest gains nothing."""
        activates = node.name in _ACTIVATIONS and not self.in_reducer
        if activates and tiles.is_small(self.fuser.topology, prod(node.shape)):
            self.note(f"{node.name}: {tiles.SMALL}")
            self.aside = True
        return self.aside

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> Any:
        """`x += y` is `x = x + y`, if nothing else shares the memory of `x`."""
        target = args[0] if args else None
        if type(target) is not Lazy or "out" in kwargs:
            return _NOTHING
        old = target.node
        if (
            old in self.fields
            or old.is_view
            or any(x.is_view and x.base() is old for x in self.nodes)
        ):
            return _NOTHING
        kwargs = {**kwargs, "inplace": False} if "inplace" in kwargs else kwargs
        result = self._defer(
            IN_PLACE.get(func, func if "inplace" in kwargs else None), args, kwargs
        )
        if type(result) is not Lazy or result is target:
            return result if result is target else _NOTHING
        new = result.node
        if (new.kind, new.shape, new.dtype) != (old.kind, old.shape, old.dtype):
            return _NOTHING
        new.wrapper, old.wrapper = old.wrapper, new.wrapper
        return swap(target, result)

    def lead(self, kind: str) -> list[int]:
        """The sizes of the leading axes; in a reducer, those of the first bucket."""
        return [x.values[0] if type(x) is PerBucket else x for x in self._lead(kind)]

    def _lead(self, kind: str) -> list[Any]:
        if kind == EDGES:
            return [self.fuser.topology.num_edges]
        return [self.size, *{NODES: (), MAILBOX: (self.degree,), ACROSS: (1, self.degree)}[kind]]

    def hand_out(self, thing: object) -> None:
        self.handed_out.append(weakref.ref(thing))

    def held(self) -> list[Node]:
        """The lazy tensors that the user still has."""
        return [node for node in self.nodes if node.real is None and node.wrapper() is not None]

    def finish(self) -> None:
        """End the call, and break the cycles that would keep large tensors alive."""
        self.stopped = self.in_reducer
        for thing in self.handed_out:
            if type(kept := thing()) is Size:
                kept.settle()
        self.nodes, self.fields, self.captured, self.on_stop = [], [], [], None
        self.bypassed, self.noises = set(), []

    # Becoming real

    def force(self, nodes: Iterable[Node], why: str, line: tuple[str, int] | None = None) -> None:
        """Make `nodes` real. In a reducer that is the end of fusion."""
        nodes = [node for node in nodes if node.real is None]
        if self.in_reducer:
            self.stop(why, line)
        elif nodes and not self.aside:
            self.note(why, line)
        # What the user holds comes first, so that gradients pass through it, and its hooks.
        before = [x for node in nodes for x in node.pending(lambda x: x.real is None)]
        self._realise([*(x for x in before if x.wrapper() is not None), *nodes])
        self.bypassed.update(x for x in before if x.real is None)
        self._realise([x for x in self.held() if x.base().real is not None])

    def store(self, nodes: list[Node]) -> None:
        """Make real what the user will have after the call. Later ones are computed from earlier
        ones, so that a gradient with respect to one includes the paths through the others."""
        waiting = {node for node in nodes if node.real is None}
        bases = [node.base() for node in waiting]
        for node, base in zip(waiting, bases):  # a slice need not bring the rest of its rows
            unseen = bases.count(base) == 1 and base.real is None and not base.is_given
            if unseen and prod(node.shape) < prod(base.shape):
                node.is_view, node.sample = False, node.sample.contiguous()
        while waiting:
            before = {node: node.pending(lambda x: x.real is None)[:-1] for node in waiting}
            ready = [node for node in waiting if waiting.isdisjoint(before[node])]
            if len(ready) > 1 and not self.aside:  # they share one pass in tiles
                with untraced(), self.context.restored():
                    for node in sorted({x.base() for x in ready}, key=lambda x: x.number):
                        node.request()
            self._realise(ready)
            waiting = {node for node in waiting if node.real is None}

    def holds_ids(self, node: Node, count: int) -> bool:
        """Whether all are from 0 to `count - 1`. A wrong one must raise now, at the user's line."""
        base = node.base()
        ids = self.fuser.stored(node.term()).operands[0].full if base.inputs else base.tensors[0]
        low, high = ids.aminmax()
        return int(low) >= 0 and int(high) < count

    def stop(self, why: str, line: Any = None) -> None:
        """Give up on a reducer: from here on it works on its first bucket, for real."""
        if not self.stopped:
            self.stopped = True
            self.note(why, line)
            with untraced(), self.context.restored():
                self.on_stop and self.on_stop()
            self._realise(self.held())

    def _realise(self, nodes: list[Node]) -> None:
        if nodes:
            with untraced(), self.context.restored():
                for node in sorted(nodes, key=lambda node: node.number):
                    node.realise()

    def _before_write(self, name: str, tensors: list[Tensor]) -> None:
        with untraced():
            shared = any(share_memory(x, y) for x in tensors for y in self.captured)
            for x in tensors:
                self.effects.before_write(x)
        if shared and not self.stopped:
            self.force(
                [*self.fields, *self.held()], f"{name}: it may change a tensor that is in use"
            )

    # The record

    def known(self) -> list[Tensor]:
        """The tensors on the edges that the record need not add."""
        fields = *self.effects.fields, *self.edges.columns.values()
        return [*self.counted, *(x for x in fields if type(x) in _PLAIN)]

    def note(self, reason: str, where: Any = None) -> None:
        """Add a stop, at a line or a function; by default, at the line that is running."""
        self.fuser.note(reason, where or self.user_line(), self.in_reducer)

    @staticmethod
    def user_line() -> tuple[str, int]:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_NOT_USERS):
            frame = frame.f_back
        return frame.f_code.co_filename, frame.f_lineno


def _cause(name: str, func: Any, draws: bool) -> str:
    if draws and _DRAWS.search(name):
        return "it draws random numbers for all the edges at once"
    if name in ("batch_norm", "instance_norm"):
        return "its statistics need all the edges at once"
    return "it does not fuse with these arguments or axes" if rule_for(func) else "no rule fuses it"


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_USERS)


_NOTHING = object()
_ACTIVATIONS = (
    "relu",
    "leaky_relu",
    "silu",
    "gelu",
    "elu",
    "sigmoid",
    "tanh",
    "softplus",
    "layer_norm",
)
_QUESTIONS = {
    *("shape", "size", "numel", "__len__", "dim", "ndim", "dtype", "device", "layout"),
    *(
        "requires_grad",
        "is_cuda",
        "is_cpu",
        "is_sparse",
        "is_nested",
        "is_floating_point",
        "is_complex",
    ),
}
_WRITES = re.compile(
    r"[^_]_$|^__(i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)|set.*|array|dlpack)__$"
    r"|numpy|storage|data_ptr|batch_norm|instance_norm|backward"
)
_DRAWS = re.compile(
    "rand|drop|normal$|bernoulli|multinomial|poisson|binomial|rrelu|gumbel|gamma$|dirichlet|(lstm|gru|rnn_\\w{4})$|attention"
)


@lru_cache(maxsize=4096)
def _nature(func: Callable) -> tuple[str, bool, bool]:
    """A function's name, whether it may write to a tensor, and whether it may be random."""
    name: str = getattr(func, "__name__", "")
    if not name or is_operator(func):  # TorchScript, torch.ops
        return name or type(func).__name__, True, True
    if name == "__get__":  # a property
        name = getattr(func.__self__, "__name__", name)  # type: ignore[attr-defined]
    return name, bool(_WRITES.search(name)), bool(_DRAWS.search(name))


def _recorded(x: Any) -> Any:
    """An argument as a node keeps it: with nothing that the user holds."""
    return x.node if type(x) is Lazy else x.numbers if type(x) is Size else x
