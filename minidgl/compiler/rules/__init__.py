"""Torch's spellings: from a call to ops. A call that no rule accepts is made for real.

A rule checks that a call treats every edge, or every node, alike. It learns shapes, dtypes and
errors from torch itself, on small samples, and reasons by axes and never by sizes: a bucket may
have one node, or one message.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler.calls import Fn, flattened
from minidgl.compiler.layouts import Value
from minidgl.compiler.rules import axes, pointwise, products, reshaping
from minidgl.compiler.rules.registry import PURE, RULES, Call, Refused, Rule, require
from minidgl.compiler.rules.selection import Sorted
from minidgl.compiler.tape import Step, Tape
from minidgl.runtime.private_compiler import is_operator

ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "rdiv")  # their number may differ by node
LOOKUPS = ("__getitem__", "embedding", "index_select", "one_hot")
PRODUCTS = ("linear", "matmul", "mm", "bmm", "einsum")
_NUMPY = {"axis": "dim", "keepdims": "keepdim"}
_VIEWS = "__getitem__", "unsqueeze", "view", "reshape"
_WRITES = re.compile(
    r"[^_]_$|^__(i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)|set.*)__$"
    r"|^__(array|dlpack)__$|numpy|storage|data_ptr|batch_norm|instance_norm|backward"
)
_DRAWS = re.compile(
    r"rand|drop|normal$|bernoulli|multinomial|poisson|binomial|rrelu|gumbel|gamma$|dirichlet"
    r"|(lstm|gru|rnn_\w{4})$|attention"
)
RULES[axes.trained_batch_norm] = "batch_norm", axes.with_batch_statistics


class Spelling(NamedTuple):
    """What is known of a torch function."""

    name: str
    rule: Rule | None
    writes: bool  # it may change a tensor, or hand out its memory
    draws: bool  # it may be random
    is_free: bool = False  # it makes no new tensor, so nothing is gained by putting it off


@lru_cache(maxsize=4096)
def spelling_of(func: Any) -> Spelling:
    name: str = getattr(func, "__name__", "")
    if not name or is_operator(func):  # TorchScript, torch.ops
        return Spelling(name or type(func).__name__, None, True, True)
    name = getattr(func.__self__, "__name__", name) if name == "__get__" else name  # a property
    effects = bool(_WRITES.search(name)), bool(_DRAWS.search(name))
    name, rule = RULES.get(func) or (name, pointwise.elementwise if _is_pointwise(func) else None)
    is_free = getattr(rule, "__module__", "") == reshaping.__name__ or rule is RULES[Tensor.to][1]
    return Spelling(name, rule, *effects, is_free)


def _is_pointwise(func: Any) -> bool:
    """Whether torch's own tags say that it is element-wise, and not random."""
    name = func.__name__
    spaces = [(torch, name), (Tensor, name), (F, name), (torch.special, name[len("special_") :])]
    if name.endswith("_") or not any(getattr(space, x, None) is func for space, x in spaces):
        return False
    operator: Any = getattr(torch.ops.aten, name, None)
    overloads = operator.overloads() if operator else ()
    tags = [tag for x in overloads for tag in getattr(operator, x).tags]
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def translate(tape: Tape, fn: Fn, device: torch.device) -> Step | None:
    """The step for a call whose inputs are on `tape`; None if no rule accepts it."""
    func, inputs = PURE.get(fn.func, fn.func), []
    spelling = spelling_of(func)

    def value(hole: Any) -> Any:
        return inputs.append(hole) or tape.values[hole] if type(hole) is int else hole  # type: ignore[func-returns-value]

    args, kwargs = fn.arguments(value)
    kwargs = {_NUMPY.get(name, name): x for name, x in kwargs.items()}
    kwargs |= {"inplace": False} if "inplace" in kwargs else {}
    call = Call(spelling.name, func, args, kwargs, len(tape.values), device)
    try:
        require(all(_may_use(x, call) for x in call.rows))
        result = spelling.rule(call)  # type: ignore[misc]
    except (Refused, RuntimeError, TypeError, ValueError, LookupError, AttributeError):
        return None  # if the call is wrong, making it for real gives torch's own error
    if any(result is x for x in flattened(args[:1])):
        return Step(fn, tuple(inputs))  # it returns its own argument
    pack, values = (None, (result,)) if type(result) is Value else (type(result), tuple(result))
    return Step(fn, tuple(inputs), values, pack, call.window, call.name in PRODUCTS)


def _may_use(x: Value, call: Call) -> bool:
    """A sorted mailbox is never computed whole, nor is `arange(nodes)`; see `selection`."""
    if type(x.role) is Sorted:
        is_spread = x.role.orders_rows and call.name in (*_VIEWS, "expand", "repeat")
        return is_spread or call.name in ("__getitem__", "gather", "take_along_dim")
    return x.role != "own row" or call.name in _VIEWS
