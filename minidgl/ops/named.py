"""DGL's names for single cases of `gspmm` and `gsddmm`, such as `u_mul_e_sum(g, x, y)`."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from minidgl.ops.general import gsddmm, gspmm
from minidgl.ops.operands import Edges

Unary = Callable[[Edges, Tensor], Tensor]
Binary = Callable[[Edges, Tensor, Tensor], Tensor]
_Op = TypeVar("_Op", Unary, Binary)


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _copy(place: str) -> Unary:
    def op(g: Edges, x: Tensor) -> Tensor:
        return gsddmm(g, "copy_lhs", x, None, place)

    return _named(op, f"copy_{place}", f"`x[{place}]` on each edge e = u → v.")


def _map(lhs: str, name: str, rhs: str) -> Binary:
    def op(g: Edges, x: Tensor, y: Tensor) -> Tensor:
        return gsddmm(g, name, x, y, lhs, rhs)

    doc = f"`{name}(x[{lhs}], y[{rhs}])` on each edge e = u → v."
    return _named(op, f"{lhs}_{name}_{rhs}", doc)


def _copy_reduce(place: str, reduce: str) -> Unary:
    def op(g: Edges, x: Tensor) -> Tensor:
        return gspmm(g, "copy_lhs" if place == "u" else "copy_rhs", reduce, x, x)

    doc = f"The {reduce} of `x[{place}]` over each node's in-edges."
    return _named(op, f"copy_{place}_{reduce}", doc)


def _reduce(name: str, reduce: str) -> Binary:
    def op(g: Edges, x: Tensor, y: Tensor) -> Tensor:
        return gspmm(g, name, reduce, x, y)

    doc = f"The {reduce} of `{name}(x[u], y[e])` over each node's in-edges."
    return _named(op, f"u_{name}_e_{reduce}", doc)


def _maps(name: str) -> list[Binary]:
    return [_map(lhs, name, rhs) for lhs in "uve" for rhs in "uve" if lhs != rhs]


def _reductions(make: Callable[[str, str], _Op], what: str) -> list[_Op]:
    return [make(what, reduce) for reduce in ("sum", "mean", "max", "min")]


copy_u, copy_v, copy_e = map(_copy, "uve")
u_add_v, u_add_e, v_add_u, v_add_e, e_add_u, e_add_v = _maps("add")
u_sub_v, u_sub_e, v_sub_u, v_sub_e, e_sub_u, e_sub_v = _maps("sub")
u_mul_v, u_mul_e, v_mul_u, v_mul_e, e_mul_u, e_mul_v = _maps("mul")
u_div_v, u_div_e, v_div_u, v_div_e, e_div_u, e_div_v = _maps("div")
u_dot_v, u_dot_e, v_dot_u, v_dot_e, e_dot_u, e_dot_v = _maps("dot")

copy_u_sum, copy_u_mean, copy_u_max, copy_u_min = _reductions(_copy_reduce, "u")
copy_e_sum, copy_e_mean, copy_e_max, copy_e_min = _reductions(_copy_reduce, "e")
u_add_e_sum, u_add_e_mean, u_add_e_max, u_add_e_min = _reductions(_reduce, "add")
u_sub_e_sum, u_sub_e_mean, u_sub_e_max, u_sub_e_min = _reductions(_reduce, "sub")
u_mul_e_sum, u_mul_e_mean, u_mul_e_max, u_mul_e_min = _reductions(_reduce, "mul")
u_div_e_sum, u_div_e_mean, u_div_e_max, u_div_e_min = _reductions(_reduce, "div")
