"""The torch functions that a kernel can compute in registers, each as a formula.

Gradients at the kinks are torch's. A call with other arguments than these has no formula.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from math import pi
from typing import Any

import torch
from torch import Tensor

from minidgl.compiler.ir import Op
from minidgl.core.formula import ONE, ZERO, Formula
from minidgl.kernels import probe

TESTS = ("lt", "le", "eq", "gt", "ge")
ARITHMETIC = ("add", "sub", "rsub", "neg", "mul", "div")


def _power(x: Formula, exponent: Any) -> Formula:
    """Whole and half powers. Others would lose precision as exp(p log x)."""
    power = exponent[1] if isinstance(exponent, tuple) else 0
    if not power or abs(power) > 8 or power * 2 % 1:
        raise TypeError("this power has no formula")
    factors = [x] * int(abs(power))
    if power % 1:  # x √x would have the slope 0 · ∞ at 0
        factors.append(("sqrt", ("where", ("eq", x, ZERO), ZERO, x) if power > 1 else x))
    if power < 0:  # not 1 / (x * x), whose derivative overflows first
        factors = [("div", ONE, factor) for factor in factors]
    return reduce(lambda a, b: ("mul", a, b), factors)


def _gelu(x: Formula, approximate: Any = ("const", "none")) -> Formula:
    if approximate[1] == "tanh":
        cubic = ("mul", x, ("add", ONE, ("mul", ("const", 0.044715), ("mul", x, x))))
        step: Formula = ("tanh", ("mul", cubic, ("const", (2 / pi) ** 0.5)))
    else:
        step = ("erf", ("mul", x, ("const", 0.5**0.5)))
    return ("mul", ("mul", x, ("const", 0.5)), ("add", step, ONE))


def _clamp(x: Formula, min: Any = None, max: Any = None) -> Formula:
    with probe.isolated():  # torch's releases differ on the slope at a bound
        (zero := torch.zeros((), device="cpu", requires_grad=True)).clamp(min=0).backward()
    beyond = "lt" if zero.grad else "le"
    x = x if min is None else ("where", (beyond, x, min), min, x)
    return x if max is None else ("where", (beyond, max, x), max, x)


def _leaky_relu(x: Formula, negative_slope: Formula = ("const", 0.01)) -> Formula:
    return ("where", ("lt", ZERO, x), x, ("mul", x, negative_slope))


def _elu(x: Formula, alpha: Formula = ONE) -> Formula:
    positive = ("lt", ZERO, x)  # the branch not taken must stay finite, or its gradient is NaN
    return ("where", positive, x, ("mul", ("expm1", ("where", positive, ZERO, x)), alpha))


def _softplus(x: Formula, beta: Formula = ONE, threshold: Formula = ("const", 20)) -> Formula:
    scaled = x if beta == ONE else ("mul", x, beta)
    large = ("lt", threshold, scaled)
    soft: Formula = ("log1p", ("exp", ("where", large, ZERO, scaled)))
    return ("where", large, x, soft if beta == ONE else ("div", soft, beta))


def _test(operator: str, a: Formula, b: Formula) -> Formula:
    return ("where", (operator, a, b), ONE, ZERO)


_UNARY = "neg abs exp expm1 log log1p sqrt tanh sigmoid sin cos erf"
FORMULAS: dict[str, Callable[..., Formula]] = {
    **{name: lambda a, b, *, _=name: (_, a, b) for name in ("add", "sub", "mul", "div")},
    **{name: lambda x, *, _=name: (_, x) for name in _UNARY.split()},
    **{name: lambda a, b, *, _=name: _test(_, a, b) for name in ("lt", "le", "eq")},
    "gt": lambda a, b: _test("lt", b, a),
    "ge": lambda a, b: _test("le", b, a),
    "rsub": lambda a, b: ("sub", b, a),
    "rdiv": lambda a, b: ("div", b, a),
    "pow": _power,
    "square": lambda x: ("mul", x, x),
    "reciprocal": lambda x: ("div", ONE, x),
    "rsqrt": lambda x: ("div", ONE, ("sqrt", x)),
    "relu": lambda x: ("where", ("le", x, ZERO), ZERO, x),
    "leaky_relu": _leaky_relu,
    "silu": lambda x: ("mul", x, ("sigmoid", x)),
    "elu": _elu,
    "gelu": _gelu,
    "softplus": _softplus,
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "where": lambda condition, a, b: ("where", ("lt", ZERO, condition), a, b),
    "masked_fill": lambda x, mask, value: ("where", ("lt", ZERO, mask), value, x),
    "to": lambda x, dtype: x,
}


def computed_in(op: Op) -> Any:
    """The dtype of a call's arithmetic: for a comparison, not that of its result."""
    rows = [x.dtype for x in op.args if x.place != "w"]
    return reduce(torch.promote_types, rows) if op.name in TESTS and rows else op.dtype


def _arguments(op: Op) -> tuple[list[Any], dict[str, Any]]:
    def leaf(x: Any) -> Any:
        return op.args.index(x) if type(x) is Op else x if x is None else ("const", x)

    args, kwargs = op.attr.on(op.args)
    args = (args[1], args[0], *args[2:]) if op.attr.func is Tensor.where and args[1:] else args
    return [*map(leaf, args)], {k: leaf(x) for k, x in kwargs.items() if k != "inplace"}


def spelling(op: Op) -> Formula:
    """An element-wise op as a formula that only people read."""
    args, kwargs = _arguments(op)
    return op.name, *[("const", x) if x is None else x for x in (*args, *kwargs.values())]


@lru_cache(maxsize=4096)
def formula_of(op: Op) -> Formula | None:
    """An element-wise op as a formula of its arguments, by number."""
    if op.kind != "map" or op.name not in FORMULAS:
        return None
    dtype, tensors = computed_in(op), [x for x in op.args if x.dtype]
    exact_integers = op.name in ARITHMETIC[:-1] and all(x.dtype is torch.int64 for x in tensors)
    if not (dtype.is_floating_point or (dtype is torch.int64 and exact_integers)):
        return None
    if op.name == "to" and tensors[0].dtype is not torch.bool:
        return None
    if op.name.startswith("clamp") and len(tensors) > 1:  # such bounds have gradients of their own
        return None

    args, kwargs = _arguments(op)
    try:
        formula = FORMULAS[op.name](*args, **kwargs)
    except TypeError:
        return None
    if op.dtype in (torch.float16, torch.bfloat16):  # or ties and overflows would differ
        return str(op.dtype).removeprefix("torch."), formula
    return formula
