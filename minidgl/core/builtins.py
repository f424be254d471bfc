"""What `fn.copy_u("h", "m")` and `fn.sum("m", "h")` return: a name, and the fields to use.

The engine reads those and runs a kernel. `__call__` is the plain-torch definition of the same.
"""

from torch import Tensor

from minidgl.core import hooks
from minidgl.core.formula import OPERATORS, REDUCERS
from minidgl.core.udf import EdgeBatch, NodeBatch


class Message:
    """A built-in message function: `op` of `fields`, read at `places`, stored as `out_field`."""

    def __init__(self, op: str, places: str, fields: tuple[str, ...], out_field: str) -> None:
        self.op, self.places, self.fields, self.out_field = op, places, fields, out_field
        self.name = f"copy_{places}" if op == "copy" else f"{places[0]}_{op}_{places[1]}"
        hooks.check_names(self.name, *fields, out_field)

    def __call__(self, edges: EdgeBatch) -> dict[str, Tensor]:
        data = {"u": edges.src, "v": edges.dst, "e": edges.data}
        values = [data[place][field] for place, field in zip(self.places, self.fields)]
        if self.op == "copy":
            return {self.out_field: values[0]}
        a, b = values
        while a.dim() != b.dim():
            a, b = (a.unsqueeze(1), b) if a.dim() < b.dim() else (a, b.unsqueeze(1))
        if self.op == "dot":
            return {self.out_field: (a * b).sum(-1, keepdim=True) if a.dim() > 1 else a * b}
        return {self.out_field: OPERATORS[self.op].forward(a, b)}

    def __repr__(self) -> str:
        return f"{self.name}{(*self.fields, self.out_field)}"


class Reduce:
    """A built-in reduce function: `name` of the messages `msg_field`, stored as `out_field`."""

    def __init__(self, name: str, msg_field: str, out_field: str) -> None:
        self.name, self.msg_field, self.out_field = name, msg_field, out_field
        hooks.check_names(name, msg_field, out_field)

    def __call__(self, nodes: NodeBatch) -> dict[str, Tensor]:
        return {self.out_field: REDUCERS[self.name].forward(nodes.mailbox[self.msg_field])}

    def __repr__(self) -> str:
        return f"{self.name}{(self.msg_field, self.out_field)}"


def copy_u(u: str, out: str) -> Message:
    """Send the source's field `u` as the message `out`."""
    return Message("copy", "u", (u,), out)


def u_mul_e(lhs_field: str, rhs_field: str, out: str) -> Message:
    """Send the source's `lhs_field` times the edge's `rhs_field` as the message `out`."""
    return Message("mul", "ue", (lhs_field, rhs_field), out)


def sum(msg: str, out: str) -> Reduce:
    """Store the sum of each node's messages `msg` as its field `out`."""
    return Reduce("sum", msg, out)
