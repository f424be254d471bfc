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


def _binary(op: str, places: str) -> _Binary:
    def make(lhs_field: str, rhs_field: str, out: str) -> Message:
        return Message(op, places, (lhs_field, rhs_field), out)

    lhs, rhs = places[0], places[1]
    make.__name__ = make.__qualname__ = f"{lhs}_{op}_{rhs}"
    make.__doc__ = f"Send `{op}({lhs}[lhs_field], {rhs}[rhs_field])` as the message `out`."
    return make


def _family(op: str) -> list[_Binary]:
    return [_binary(op, places) for places in ("uv", "ue", "vu", "ve", "eu", "ev")]


u_add_v, u_add_e, v_add_u, v_add_e, e_add_u, e_add_v = _family("add")
u_sub_v, u_sub_e, v_sub_u, v_sub_e, e_sub_u, e_sub_v = _family("sub")
u_mul_v, _, v_mul_u, v_mul_e, e_mul_u, e_mul_v = _family("mul")  # u_mul_e is the core's
u_div_v, u_div_e, v_div_u, v_div_e, e_div_u, e_div_v = _family("div")
u_dot_v, u_dot_e, v_dot_u, v_dot_e, e_dot_u, e_dot_v = _family("dot")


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
