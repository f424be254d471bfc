"""Errors that say what is wrong with a function, or with what it returned."""

import re
import warnings
from collections.abc import Mapping
from traceback import walk_tb
from types import FunctionType
from typing import Any

from torch import Tensor

from minidgl.base import DGLError, FieldError
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.udf import EdgeBatch, Fields, NodeBatch, Selection
from minidgl.diagnostics.memory_limits import note_stored
from minidgl.record import Call, name_of
from minidgl.runtime import private

_BUILT_INS = ("minidgl.function", "minidgl.core.builtins")
_NOTE = "The function that failed was given a batch of"
_UNSQUEEZE = (
    "Torch aligns shapes from the right, so one number per edge or node needs an axis to scale "
    "a row, as in edges.src['h'] * edges.data['w'].unsqueeze(-1)."
)
# Advice, by a pattern in the error's text. `{rows}` is the size of the batch.
_ADVICE = {
    r"size of tensor.*\({rows}\).* dimension [1-9]|allocate {square} bytes": _UNSQUEEZE,
    r"size of tensor.*\({rows}\).* dimension 0": "A tensor from outside the function has other "
    "rows than these {items}. Store it in g.ndata or g.edata, and read it from the batch.",
    r"Batch'|Batch$|Frame|no field|positional argument": "The function gets one argument, a batch "
    "of {items}. Its tensors are {fields}.",
    r"Boolean value": "All these {items} come at once, so choose with torch.where and not `if`.",
    r"same dtype|output dtype|scalar type": "Convert integer or float64 fields with .float().",
    r"shapes cannot be multiplied": "A Linear's in_features must be the width of its input. For a "
    "dot product of two rows, use (a * b).sum(-1).",
    r"k out of range": "Some nodes have fewer than k messages: use min(k, mailbox.shape[1]).",
}


def check_names(function: str, *fields: object) -> None:
    """Raise if a built-in was given a tensor in place of a field's name."""
    for field in fields:
        if type(field) is not str and isinstance(field, Tensor):
            raise DGLError(
                f"fn.{function} takes names of fields, such as 'h', but got a tensor. "
                "Store it in ndata or edata first, or use minidgl.ops."
            )


def check_role(name: str, function: Any, wrong: Any) -> None:
    """Raise unless `function` can be called, and is not a built-in of the `wrong` kind."""
    if not callable(function) and type(function).__module__.startswith("dgl."):
        raise DGLError(f"{name} is a built-in of real DGL. Use `import minidgl.function as fn`.")
    uncalled = isinstance(function, FunctionType) and function.__module__ in _BUILT_INS
    if not callable(function) or isinstance(function, wrong) or uncalled:
        raise DGLError(
            f"{name} cannot be {function!r}. The order is message, reduce, update, and built-ins "
            "are called with names, as in g.update_all(fn.copy_u('h', 'm'), fn.sum('m', 'h')); "
            "apply_edges takes a message."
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
            tip = " Of a pair such as max(dim) gives, take .values." * isinstance(x, tuple)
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


def call_function(kind: str, function: Any, batch: Any, call: object = None) -> Fields:
    """`function(batch)`, checked. `kind` is `message`, `reduce` or `update`."""
    if kind == "update":
        check_role("An update function", function, wrong=(Message, Reduce))
    try:
        result = function(batch)
    except Exception as error:
        add_shapes(error)
        raise
    checked(result, kind, function, batch.data.rows, batch.mailbox if kind == "reduce" else None)
    if isinstance(call, Call):
        note_stored(call, function, result, batch)
    return result


def describe(batch: EdgeBatch | NodeBatch) -> str:
    """What `print(edges)` and `print(nodes)` show."""
    items, frames = _frames(batch)
    shapes = [
        f"{part}={ ({field: tuple(x.shape) for field, x in frame.items()}) }"
        for part, frame in frames.items()
    ]
    return f"{items[:-1].title()}Batch({len(batch)} {items}, {', '.join(shapes)})"


def _frames(batch: EdgeBatch | NodeBatch) -> tuple[str, dict[str, Frame]]:
    if isinstance(batch, EdgeBatch):
        return "edges", {"src": batch.src, "dst": batch.dst, "data": batch.data}
    return "nodes", {"data": batch.data, "mailbox": batch.mailbox}


def add_shapes(error: BaseException) -> None:
    """If a custom function raised `error`, add a note with the shapes of the fields that it read.

    The batch is found in the traceback, so it does not matter which route called the function.
    """
    explained = isinstance(error, DGLError) and not isinstance(error, FieldError)
    if private.tracing() or explained or not isinstance(error, Exception):
        return
    if any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ())):
        return
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        for batch in map(frame.f_locals.get, arguments):
            if isinstance(batch, EdgeBatch | NodeBatch):
                return error.add_note(_note(batch, str(error)))


def _note(batch: EdgeBatch | NodeBatch, text: str) -> str:
    (items, frames), rows = _frames(batch), batch.data.rows
    columns = {
        f"{items}.{part}[{field!r}]": frame.columns.get(field)
        for part, frame in frames.items()
        for field in frame
    }
    lines = [f"{_NOTE} {rows} {items}."]
    for name, x in columns.items():
        if isinstance(x, Tensor):  # the others have not been read
            axes = ", as (nodes, messages, ...)" * name.startswith("nodes.mailbox")
            lines.append(f"  {name}: {tuple(x.shape)}, {x.dtype}{axes}")
    for pattern, advice in _ADVICE.items():
        if re.search(pattern.format(rows=rows, square=4 * rows**2), text):
            lines.append(advice.format(items=items, fields=", ".join(columns)))
    return "\n".join(lines)


def warn_of_outer_product(on: Selection, message: Any, fields: Fields) -> None:
    """Warn if `message` seems to have broadcast `(edges, 1)` against `(edges,)`."""
    edges = on.topology.num_edges
    if private.tracing() or edges < 2 or all(x.shape[1:][-1:] != (edges,) for x in fields.values()):
        return
    code = getattr(getattr(message, "forward", message), "__code__", None)
    if code is None or {"unsqueeze", "view", "reshape"} & set(code.co_names):
        return
    frames = on.src, on.dst, on.edges
    named = [frame[field] for frame in frames for field in frame if field in code.co_consts]
    widths = {x.shape[1:][-1:] for x in named or [x for frame in frames for x in frame.values()]}
    if {(), (1,)} <= widths and (edges,) not in widths:
        warnings.warn_explicit(
            f"message function {name_of(message)!r} gave each of the {edges} edges {edges} "
            f"features, as ({edges}, 1) * ({edges},) does. {_UNSQUEEZE}",
            UserWarning,
            code.co_filename,
            code.co_firstlineno,
        )
