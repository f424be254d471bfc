"""A reducer's steps: each value that it computes on the way from the mailbox to its result."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from minidgl.core.udf import Fields, NodeBatch

MAX_LINES, MAX_NESTED = 12, 28
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "pow": "**"}
_SIGNS |= {"matmul": "@", "gt": ">", "lt": "<", "ge": ">=", "le": "<="}
_REVERSED = {f"r{name}": sign for name, sign in _SIGNS.items()}
# These show the same numbers in another shape or type, so they are no step of their own.
_SAME = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "getitem", "get"}
_SAME |= {"to", "float", "double", "type_as", "clone", "contiguous", "detach"}
_SAME |= {"expand", "expand_as", "transpose", "permute"}
# After these, position 2 along dim 1 no longer stands for the mailbox's edge 2.
_REORDERING = {"sort", "topk", "flip", "roll", "gather", "transpose", "permute"}
_REDUCING = {"sum", "mean", "max", "min", "amax", "amin", "median", "std", "var", "prod"}
_REDUCING |= {"logsumexp", "argmax", "argmin", "any", "all"}


class Line(NamedTuple):
    """One value in a reducer."""

    label: str
    """Such as `alpha = softmax(score)`."""
    value: Tensor
    per_edge: bool
    """Whether there is a row for each message, as in the mailbox."""
    source: str | None
    """If not, the mailbox field or the label of the value that it was reduced from."""
    field: str | None
    """The field that it is returned as, if any."""


@dataclass(eq=False)
class _Value:
    tensor: Tensor  # held, so that its id stays its own
    per_edge: bool
    call: str = ""
    operands: tuple[Any, ...] = ()
    name: str = ""
    source: "_Value | None" = None
    same_as: "_Value | None" = None

    @property
    def origin(self) -> "_Value":
        return self.same_as or self

    def formula(self) -> str:
        sign = _SIGNS.get(self.call) or _REVERSED.get(self.call)
        if sign and len(self.operands) == 2:
            words = [_word(x, nested=True) for x in self.operands]
            return f" {sign} ".join(words if self.call in _SIGNS else words[::-1])
        tensors = [x for x in self.operands if not isinstance(x, int | float) and x != "…"]
        return f"{self.call}({', '.join(map(_word, tensors))})"

    def label(self) -> str:
        return " = ".join(filter(None, [self.name, self.call and self.formula()]))


def _word(x: Any, nested: bool = False) -> str:
    if not isinstance(x, _Value):
        return x if isinstance(x, str) else f"{x:.4g}"
    text = x.name or x.formula()
    if len(text) > MAX_NESTED:
        return "…"
    return f"({text})" if nested and not x.name and x.call in _SIGNS | _REVERSED else text


class ReducerTracer(TorchFunctionMode):
    """Notes what torch computes from the mailbox of `batch` while the block runs."""

    def __init__(self, batch: NodeBatch) -> None:
        super().__init__()
        self.batch, self.kept = batch, list[tuple[_Value, Tensor]]()
        self.known = {id(x): _Value(x, True, name=field) for field, x in batch.mailbox.items()}
        self.shape = next((x.shape[:2] for x in batch.mailbox.values()), None)
        self.caller: FrameType | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        out = result[0] if isinstance(result, tuple) and result else result
        given = [y for x in args for y in (x if isinstance(x, list | tuple) else [x])]
        given += [x for x in (kwargs or {}).values() if isinstance(x, Tensor)]
        inputs = [self.known[id(x)] for x in given if id(x) in self.known]
        if inputs and isinstance(out, Tensor) and out.shape[:1] == (len(self.batch),):
            frames = (frame for frame, _ in walk_stack(sys._getframe(1)))
            users = (f for f in frames if not f.f_globals.get("__name__", "").startswith("torch."))
            names = self._name_variables(next(users))
            call = getattr(func, "__name__", "f").strip("_")
            dim = (kwargs or {}).get("dim", args[1] if len(args) > 1 else None)
            self._note(out, call, dim, inputs, [self._operand(x, names) for x in given])
        return result

    def _note(self, out: Tensor, call: str, dim: Any, inputs: list[_Value], given: list) -> None:
        first, dims = inputs[0], dim if isinstance(dim, list | tuple) else [dim]
        if call == "getitem":  # [:, 0] picks one message
            across = len(dims) > 1 and isinstance(dims[1], int)
        else:
            axes = 1, 1 - first.tensor.dim()
            across = call in _REDUCING and any(isinstance(d, int) and d in axes for d in dims)
        per_edge = any(x.per_edge for x in inputs) and out.shape[:2] == self.shape
        per_edge &= not across and call not in _REORDERING
        value = self.known[id(out)] = _Value(out, per_edge)
        if call in _SAME and (
            call != "getitem" or (out.numel() == first.tensor.numel() and not across)
        ):
            value.same_as = first.origin
            return
        value.call = "pick" if call == "getitem" else call
        value.operands = tuple(x for x in given if x is not None)
        sources = {x.origin if x.origin.per_edge else x.origin.source for x in inputs}
        value.source = sources.pop() if len(sources) == 1 and not per_edge else None
        if len(self.kept) < MAX_LINES:
            self.kept.append((value, out.detach().clone()))

    def _operand(self, x: Any, names: dict[int, str]) -> Any:
        if not isinstance(x, Tensor):
            return x if isinstance(x, int | float) else None
        if id(x) in self.known:
            return self.known[id(x)].origin
        own = [f"own {field}" for field, y in self.batch.data.columns.items() if y is x]
        return own[0] if own else names.get(id(x), "…")

    def _name_variables(self, frame: FrameType | None) -> dict[int, str]:
        """Call each value what the reducer calls it. Return the names of all its tensors."""
        names: dict[int, str] = {}
        for scope in filter(None, (self.caller, frame)):
            names |= {id(x): name for name, x in scope.f_locals.items() if isinstance(x, Tensor)}
        for key in names.keys() & self.known.keys():
            value = self.known[key].origin
            value.name = value.name or names[key]
        self.caller = frame
        return names

    def lines(self, result: Fields) -> tuple[list[Line], dict[str, str | None]]:
        """The values in order; and for each field of the reducer's `result`, its source."""
        self._name_variables(None)
        ends = {f: self.known[id(x)].origin for f, x in result.items() if id(x) in self.known}
        fields = {value: field for field, value in ends.items()}

        def source(value: _Value) -> str | None:
            found = value if value.per_edge else value.source
            return found.label() if found and (not found.call or found in dict(self.kept)) else None

        lines = [Line(v.label(), x, v.per_edge, source(v), fields.get(v)) for v, x in self.kept]
        return lines, {field: source(value) for field, value in ends.items()}
