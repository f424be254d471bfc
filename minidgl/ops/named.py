"""DGL's names for single cases of `gspmm` and `gsddmm`, such as `u_mul_e_sum(g, x, y)`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from minidgl.ops.general import gsddmm, gspmm
from minidgl.ops.operands import Edges

Unary = Callable[[Edges, Tensor], Tensor]
Binary = Callable[[Edges, Tensor, Tensor], Tensor]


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

    return _named(
        op, f"{lhs}_{name}_{rhs}", f"`{name}(x[{lhs}], y[{rhs}])` on each edge e = u → v."
    )


def _copy_reduce(place: str, reduce: str) -> Unary:
    def op(g: Edges, x: Tensor) -> Tensor:
        return gspmm(g, "copy_lhs" if place == "u" else "copy_rhs", reduce, x, x)

    return _named(
        op, f"copy_{place}_{reduce}", f"The {reduce} of `x[{place}]` over each node's in-edges."
    )


def _reduce(name: str, reduce: str) -> Binary:
    def op(g: Edges, x: Tensor, y: Tensor) -> Tensor:
        return gspmm(g, name, reduce, x, y)

    doc = f"The {reduce} of `{name}(x[u], y[e])` over each node's in-edges."
    return _named(op, f"u_{name}_e_{reduce}", doc)


copy_u = _copy("u")
copy_v = _copy("v")
copy_e = _copy("e")

u_add_v = _map("u", "add", "v")
u_add_e = _map("u", "add", "e")
v_add_u = _map("v", "add", "u")
v_add_e = _map("v", "add", "e")
e_add_u = _map("e", "add", "u")
e_add_v = _map("e", "add", "v")
u_sub_v = _map("u", "sub", "v")
u_sub_e = _map("u", "sub", "e")
v_sub_u = _map("v", "sub", "u")
v_sub_e = _map("v", "sub", "e")
e_sub_u = _map("e", "sub", "u")
e_sub_v = _map("e", "sub", "v")
u_mul_v = _map("u", "mul", "v")
u_mul_e = _map("u", "mul", "e")
v_mul_u = _map("v", "mul", "u")
v_mul_e = _map("v", "mul", "e")
e_mul_u = _map("e", "mul", "u")
e_mul_v = _map("e", "mul", "v")
u_div_v = _map("u", "div", "v")
u_div_e = _map("u", "div", "e")
v_div_u = _map("v", "div", "u")
v_div_e = _map("v", "div", "e")
e_div_u = _map("e", "div", "u")
e_div_v = _map("e", "div", "v")
u_dot_v = _map("u", "dot", "v")
u_dot_e = _map("u", "dot", "e")
v_dot_u = _map("v", "dot", "u")
v_dot_e = _map("v", "dot", "e")
e_dot_u = _map("e", "dot", "u")
e_dot_v = _map("e", "dot", "v")

copy_u_sum = _copy_reduce("u", "sum")
copy_u_mean = _copy_reduce("u", "mean")
copy_u_max = _copy_reduce("u", "max")
copy_u_min = _copy_reduce("u", "min")
copy_e_sum = _copy_reduce("e", "sum")
copy_e_mean = _copy_reduce("e", "mean")
copy_e_max = _copy_reduce("e", "max")
copy_e_min = _copy_reduce("e", "min")
u_add_e_sum = _reduce("add", "sum")
u_add_e_mean = _reduce("add", "mean")
u_add_e_max = _reduce("add", "max")
u_add_e_min = _reduce("add", "min")
u_sub_e_sum = _reduce("sub", "sum")
u_sub_e_mean = _reduce("sub", "mean")
u_sub_e_max = _reduce("sub", "max")
u_sub_e_min = _reduce("sub", "min")
u_mul_e_sum = _reduce("mul", "sum")
u_mul_e_mean = _reduce("mul", "mean")
u_mul_e_max = _reduce("mul", "max")
u_mul_e_min = _reduce("mul", "min")
u_div_e_sum = _reduce("div", "sum")
u_div_e_mean = _reduce("div", "mean")
u_div_e_max = _reduce("div", "max")
u_div_e_min = _reduce("div", "min")
