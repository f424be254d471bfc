"""Built-in message and reduce functions, conventionally imported as `fn`.

A message is named for what it computes on an edge `e` from `u` to `v`: `u_mul_e("h", "w", "m")`
multiplies the source's `h` by the edge's `w` and calls the result `m`. Features broadcast,
aligned from the right after the rows.

`update_all` runs built-ins on fused kernels. They are also ordinary functions of a batch.

>>> import torch, minidgl, minidgl.function as fn
>>> g = minidgl.graph(([0, 1], [2, 2]))
>>> g.ndata["h"], g.edata["w"] = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([10.0, 100.0])
>>> g.update_all(fn.copy_u("h", "m"), fn.sum("m", "plain"))
>>> g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "weighted"))
>>> g.ndata["plain"].tolist(), g.ndata["weighted"].tolist()
([0.0, 0.0, 3.0], [0.0, 0.0, 210.0])
"""

from typing import Protocol

from minidgl.core.builtins import Message as Message
from minidgl.core.builtins import Reduce as Reduce
from minidgl.core.builtins import copy_u as copy_u
from minidgl.core.builtins import sum as sum
from minidgl.core.builtins import u_mul_e as u_mul_e

# The core is kept short, so its three built-ins borrow the example above.
for _builtin in copy_u, u_mul_e, sum:
    _builtin.__doc__ = f"{_builtin.__doc__}\n\n>>>{str(__doc__).partition('>>>')[2]}"


def copy_e(e: str, out: str) -> Message:
    """Send the edge's field `e` as the message `out`."""
    return Message("copy", "e", (e,), out)


def mean(msg: str, out: str) -> Reduce:
    """Store the mean of each node's messages `msg` as its field `out`.

    >>> import torch, minidgl
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(copy_u("h", "m"), mean("m", "h"))
    >>> g.ndata["h"]  # a node without messages gets 0
    tensor([0.0000, 0.0000, 1.5000])
    """
    return Reduce("mean", msg, out)


def max(msg: str, out: str) -> Reduce:
    """Store the element-wise maximum of each node's messages `msg` as its field `out`.

    >>> import torch, minidgl
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(copy_u("h", "m"), max("m", "h"))
    >>> g.ndata["h"]  # a node without messages gets 0
    tensor([0., 0., 2.])
    """
    return Reduce("max", msg, out)


def min(msg: str, out: str) -> Reduce:
    """Store the element-wise minimum of each node's messages `msg` as its field `out`.

    >>> import torch, minidgl
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(copy_u("h", "m"), min("m", "h"))
    >>> g.ndata["h"]  # a node without messages gets 0
    tensor([0., 0., 1.])
    """
    return Reduce("min", msg, out)


class _Binary(Protocol):
    def __call__(self, lhs_field: str, rhs_field: str, out: str) -> Message: ...


def _binary(lhs: str, op: str, rhs: str) -> _Binary:
    def make(lhs_field: str, rhs_field: str, out: str) -> Message:
        return Message(op, lhs + rhs, (lhs_field, rhs_field), out)

    make.__name__ = make.__qualname__ = f"{lhs}_{op}_{rhs}"
    make.__doc__ = f"Send `{op}({lhs}[lhs_field], {rhs}[rhs_field])` as the message `out`."
    return make


u_add_v = _binary("u", "add", "v")
u_add_e = _binary("u", "add", "e")
v_add_u = _binary("v", "add", "u")
v_add_e = _binary("v", "add", "e")
e_add_u = _binary("e", "add", "u")
e_add_v = _binary("e", "add", "v")
u_sub_v = _binary("u", "sub", "v")
u_sub_e = _binary("u", "sub", "e")
v_sub_u = _binary("v", "sub", "u")
v_sub_e = _binary("v", "sub", "e")
e_sub_u = _binary("e", "sub", "u")
e_sub_v = _binary("e", "sub", "v")
u_mul_v = _binary("u", "mul", "v")
v_mul_u = _binary("v", "mul", "u")
v_mul_e = _binary("v", "mul", "e")
e_mul_u = _binary("e", "mul", "u")
e_mul_v = _binary("e", "mul", "v")
u_div_v = _binary("u", "div", "v")
u_div_e = _binary("u", "div", "e")
v_div_u = _binary("v", "div", "u")
v_div_e = _binary("v", "div", "e")
e_div_u = _binary("e", "div", "u")
e_div_v = _binary("e", "div", "v")
u_dot_v = _binary("u", "dot", "v")
u_dot_e = _binary("u", "dot", "e")
v_dot_u = _binary("v", "dot", "u")
v_dot_e = _binary("v", "dot", "e")
e_dot_u = _binary("e", "dot", "u")
e_dot_v = _binary("e", "dot", "v")


# The spellings of DGL's older tutorials.
def copy_src(src: str, out: str) -> Message:
    """`copy_u`, by its older name."""
    return copy_u(src, out)


def copy_edge(edge: str, out: str) -> Message:
    """`copy_e`, by its older name."""
    return copy_e(edge, out)


def src_mul_edge(src: str, edge: str, out: str) -> Message:
    """`u_mul_e`, by its older name."""
    return u_mul_e(src, edge, out)
