"""The element-wise functions of formulas beyond arithmetic: each in torch, and its derivative."""

import torch

from minidgl.core.formula import ONE, ZERO, Formula, Operator

_ERF_SLOPE = ("const", 1.1283791670955126)  # 2 / √π


def _tanh_derivative(g: Formula, a: Formula) -> list[Formula | None]:
    return [("mul", g, ("sub", ONE, ("mul", ("tanh", a), ("tanh", a))))]


def _sigmoid_derivative(g: Formula, a: Formula) -> list[Formula | None]:
    return [("mul", ("mul", g, ("sub", ONE, ("sigmoid", a))), ("sigmoid", a))]


def _abs_derivative(g: Formula, a: Formula) -> list[Formula | None]:
    sign = "where", ("lt", a, ZERO), ("const", -1), ("where", ("lt", ZERO, a), ONE, ZERO)
    return [("mul", g, sign)]


ELEMENTWISE = {
    "abs": Operator(torch.abs, _abs_derivative),
    "exp": Operator(torch.exp, lambda g, a: [("mul", g, ("exp", a))]),
    "expm1": Operator(torch.expm1, lambda g, a: [("mul", g, ("exp", a))]),
    "log": Operator(torch.log, lambda g, a: [("div", g, a)]),
    "log1p": Operator(torch.log1p, lambda g, a: [("div", g, ("add", a, ONE))]),
    "sqrt": Operator(torch.sqrt, lambda g, a: [("div", g, ("add", ("sqrt", a), ("sqrt", a)))]),
    "tanh": Operator(torch.tanh, _tanh_derivative),
    "sigmoid": Operator(torch.sigmoid, _sigmoid_derivative),
    "sin": Operator(torch.sin, lambda g, a: [("mul", g, ("cos", a))]),
    "cos": Operator(torch.cos, lambda g, a: [("neg", ("mul", g, ("sin", a)))]),
    "erf": Operator(
        torch.erf, lambda g, a: [("mul", g, ("mul", _ERF_SLOPE, ("exp", ("neg", ("mul", a, a)))))]
    ),
    # Kernels compute in float32. These round a step of a formula as half precision would.
    "float16": Operator(lambda x: x.half().to(x.dtype), lambda g, a: [g]),
    "bfloat16": Operator(lambda x: x.bfloat16().to(x.dtype), lambda g, a: [g]),
    "lt": Operator(torch.lt, lambda g, a, b: [None, None]),
    "le": Operator(torch.le, lambda g, a, b: [None, None]),
    "eq": Operator(torch.eq, lambda g, a, b: [None, None]),
}
