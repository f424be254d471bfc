"""Errors that say what is wrong with a function, or with what it returned."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.udf import Fields
from minidgl.record import name_of


def check_role(name: str, function: Any, wrong: Any) -> None:
    """Raise unless `function` can be called, and is not a built-in of the `wrong` kind."""
    if not callable(function) and type(function).__module__.startswith("dgl."):
        raise DGLError(f"{name} is a built-in of real DGL. Use `import minidgl.function as fn`.")
    uncalled = isinstance(function, FunctionType) and function.__module__ == "minidgl.function"
    if not callable(function) or isinstance(function, wrong) or uncalled:
        raise DGLError(
            f"{name} cannot be {function!r}. The order is message, reduce, update, as in "
            "g.update_all(fn.copy_u('h', 'm'), fn.sum('m', 'h')); apply_edges takes a message."
        )


def checked(
    result: Any, kind: str, function: Any, rows: int, mailbox: Frame | None = None
) -> Fields:
    """`result`, if it is a dict of tensors with `rows` rows."""
    if not isinstance(result, Mapping):
        found = "tensor" if isinstance(result, Tensor) else type(result).__name__
        raise DGLError(
            f"{kind} function {name_of(function)!r} must return a dict of tensors, such as "
            f"{{'h': value}}, but returned a {found}."
        )
    for field, x in result.items():
        if isinstance(x, Tensor) and x.dim() > 0 and x.shape[0] == rows:
            continue
        start = f"{kind} function {name_of(function)!r} returned {field!r}"
        if not isinstance(x, Tensor):
            tip = (
                " max(dim) and min(dim) give a pair: take .values." if isinstance(x, tuple) else ""
            )
            raise DGLError(f"{start} as a {type(x).__name__}, not a tensor.{tip}")
        start += f" with shape {tuple(x.shape)}"
        if not mailbox:
            items = "edges" if kind == "message" else "nodes"
            raise DGLError(f"{start} for a batch of {rows} {items}. It needs a row for each.")
        _, degree, *rest = next(iter(mailbox.values())).shape
        raise DGLError(
            f"{start} for a bucket of {rows} nodes.\nThe mailbox is "
            f"({', '.join([f'nodes={rows}', f'messages={degree}', *map(str, rest)])}): "
            "reduce over dim=1, and keep dim=0."
        )
    return result


def check_pair(message: Any, reduce: Any) -> None:
    """Raise unless these are a message function and a reducer that can go together."""
    if type(message) is not Message or type(reduce) is not Reduce:
        check_role("message_fn", message, wrong=Reduce)
        check_role("reduce_fn", reduce, wrong=Message)
    elif reduce.msg_field != message.out_field:
        raise DGLError(
            f"{reduce} reads the message {reduce.msg_field!r}, but {message} "
            f"sends only {message.out_field!r}. Use one name in both."
        )


def check_buckets(reduce: Any, degrees: list[int], results: list[Fields]) -> None:
    """Raise unless `reduce` returned the same fields for every degree."""
    schemes = [{field: tuple(x.shape[1:]) for field, x in result.items()} for result in results]
    for degree, scheme in zip(degrees, schemes):
        if scheme != schemes[0]:
            raise DGLError(
                f"reduce function {name_of(reduce)!r} returned rows of shapes {schemes[0]} for "
                f"degree {degrees[0]}, but {scheme} for degree {degree}. Fields and shapes must "
                "not depend on the degree: the mailbox is (nodes, messages, ...), so reduce over "
                "dim=1."
            )
