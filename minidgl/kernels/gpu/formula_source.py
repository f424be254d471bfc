"""Write a formula as a Triton function of a block of edges."""

import linecache
from collections.abc import Sequence
from functools import cache
from math import isfinite, prod
from typing import Any

import torch
import triton
import triton.language as tl

from minidgl.core.formula import Formula, Shape, evaluate
from minidgl.kernels.gpu import triton_loops

# Any other operator is the function of its name in `triton_loops`.
_SPELLINGS = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "div({}, {})", "neg": "{} * -1",
    "lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "where": "tl.where({}, {}, {})",
    "abs": "tl.abs({})", "exp": "tl.exp({})", "log": "tl.log({})",
    "sin": "tl.sin({})", "cos": "tl.cos({})", "erf": "tl.erf({})",
}  # fmt: skip

_TEMPLATE = """\
def message(operands, strides, near, far, edge, kept, summed, mask):
    zeros = tl.zeros(mask.shape, tl.int32)
    {lines}
    return tl.where(mask, {result}, 0).to(DTYPE)
"""
TYPES = {torch.float32: tl.float32, torch.float64: tl.float64, torch.int64: tl.int64}


@cache
def message(
    formula: Formula,
    roles: Sequence[str],
    shapes: Sequence[Shape],
    shape: Shape,
    out_shape: Shape,
    dtype: torch.dtype,
) -> Any:
    """The function that `triton_loops` call `MESSAGE`. It gives 0 outside its mask.

    A role is the variable that holds an operand's row: `near`, `far`, `edge`, or `""` for none.
    """
    lines: list[str] = []

    def assign(text: str) -> str:
        lines.append(f"x{len(lines)} = {text}")
        return f"x{len(lines) - 1}"

    def load(i: int) -> str:
        row = f"{roles[i]}.to(tl.int64) * strides[{i}] + " if roles[i] else ""
        return f"tl.load(operands[{i}] + {row}{_offset(shapes[i], shape, out_shape)} + zeros, mask)"

    def leaf(part: Any) -> str:
        if isinstance(part, int):
            return assign(f"widen({load(part)}, DTYPE)")
        if part[0] == "is_edge":
            return assign(f"{load(part[1])} == edge")
        number = part[1] if isfinite(part[1]) else f"float('{part[1]}')"
        return assign(f"tl.full((1, 1, 1), {number}, DTYPE)")

    result = evaluate(
        formula, leaf, lambda name, *args: assign(_SPELLINGS.get(name, name + "({})").format(*args))
    )
    text = _TEMPLATE.format(lines="\n    ".join(lines), result=result)
    text = text.replace("DTYPE", str(dtype).replace("torch", "tl"))
    # Triton compiles from source, which it reads back through linecache.
    name, scope = f"<minidgl message {hash(text)}>", dict(vars(triton_loops))
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope["message"])


def _offset(own: Shape, shape: Shape, out_shape: Shape) -> str:
    """Where in an operand's row the feature is that the counters `kept` and `summed` point to."""
    own, out_shape = ((1,) * (len(shape) - len(s)) + tuple(s) for s in (own, out_shape))
    terms = []
    for counter, is_kept in ("kept", True), ("summed", False):
        axes = [a for a, size in enumerate(shape) if size > 1 and (out_shape[a] > 1) == is_kept]
        places = [(prod(shape[b] for b in axes if b > a), prod(own[a + 1 :]), a) for a in axes]
        if all(own[a] > 1 and below == stride for below, stride, a in places):
            terms += [counter] if axes else []  # written plainly, so that loads are vectorised
        else:
            terms += [
                f"{counter} // {below} % {shape[a]} * {stride}"
                for below, stride, a in places
                if own[a] > 1
            ]
    return " + ".join(terms) or "0"
