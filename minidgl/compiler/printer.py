"""Programs as a few lines of formulas."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from textwrap import indent
from typing import Any, NamedTuple

from minidgl.compiler.calls import GRAPH, flattened
from minidgl.compiler.ir import VIEWS, Op, ordered, uses

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_SIGNS |= {"lt": "<", "le": "<=", "eq": "==", "gt": ">", "ge": ">="}
_PLACES = {"u": "source", "v": "destination", "e": "edge", "k": "winner", "t": "row of the table"}
# These change no number, but for rounding, and are left out.
_SILENT: tuple = "reshape", "keep", "copy", "store", "detach", "scalar", "must_be_finite", "to"
_SILENT += "by_node", "edge_at", "positions", "masked"  # the bookkeeping of a selection


class Listing(NamedTuple):
    """A function before and after it was compiled. `x[u]` is the row of each edge's source."""

    source: Sequence[Op]
    final: Sequence[Op]
    labels: Mapping[int, str] = {}
    names: Sequence[str] = ()
    verdict: str | None = None
    """Of its check on first use: `"checked"`, or `"unchecked"` if that could not be made."""

    @property
    def before(self) -> str:
        """As it was written."""
        return show(self.source, self.labels, self.names)

    @property
    def after(self) -> str:
        """As it ran. Only a line that is marked "per edge" stores a row for each edge."""
        return show(self.final, self.labels, self.names)

    def __repr__(self) -> str:
        before, after = indent(self.before, "  "), indent(self.after, "  ")
        after = " the same" if after == before else f"\n{after}"
        return f"as written:\n{before}\nas run:{after}"


def show(outputs: Sequence[Op], labels: Mapping[int, str], names: Sequence[str]) -> str:
    """A line for each value that is used twice, or at another place than its own."""
    named = {_shown(op): name for op, name in zip_longest(outputs, names) if op.place != "w"}
    ops, count, lines = ordered(named), uses(list(named)), list[tuple[str, str]]()
    alone = {_shown(x) for x in ops if count[x] > 1}
    for op in ops:
        reads_whole = op.kind in ("kernel", "softmax")
        alone |= {_shown(x) for x in op.args if x.place != op.place or reads_whole}
    texts: dict[Op, str] = {}
    for op in ops:
        if op.kind in ("input", "number"):
            letter = "c" if op.kind == "number" else "W" if op.place == "w" else "x"
            texts[op] = labels.get(op.attr[0]) or f"{letter}{op.attr[0]}"
        else:
            texts[op] = _text(op, [texts[x] for x in op.args])
        is_plain = op.kind in ("input", "gather", *VIEWS) or op.place not in _PLACES
        if op in named or (op in alone and not is_plain):
            name = named.get(op) or f"t{len(lines) + 1}"
            lines.append((f"{name} = {_bare(texts[op])}", _PLACES[op.place]))
            texts[op] = name
    width = max((len(text) for text, _ in lines if len(text) <= 70), default=0)
    return "\n".join(f"{text:{width}}  # per {place}" for text, place in lines)


def _shown(op: Op) -> Op:
    return _shown(op.args[0]) if op.name in _SILENT else op


def _text(op: Op, args: list[str]) -> str:
    if op.name in _SILENT or (op.place == "t" and op.args[0].place == "w"):
        return args[0]
    match op.kind:
        case "gather":
            return _at(args[0], op.args[0].place)
        case "lookup" | "pick":
            return f"{args[0]}[{_bare(args[1])}]"
        case "kernel" | "rank" if plan := getattr(op.attr, "plan", op.attr):
            text = _kernel(plan, list(map(_at, args, plan.places)))
            return text if op.kind == "kernel" else _apply("rank", text, args[-1])
        case "reduce":
            return _apply(op.attr, args[0])
        case "dot":
            return _apply("dot", _apply("mul", *args) if args[1:] else args[0])
        case "tiles":
            return _apply("in_tiles", _in_tile(op.attr, zip(op.args, args)))
    if not hasattr(op.attr, "func"):
        return _apply(op.kind, *args)
    given = [x for x in op.attr.on(args)[0] if x not in (GRAPH, None, op.dtype, op.name)]
    if op.name == "getitem":
        return f"{given[0]}[{', '.join(map(_spelt, given[1]))}]"
    options = [x for x in flattened(op.attr.on(args)[1]) if x is not None and x is not False]
    text = _apply(op.name, *map(_spelt, given + options))
    return text if op.attr.item is None or op.kind == "whole" else f"{text}[{op.attr.item}]"


def _at(text: str, place: str) -> str:
    return f"{text}[{place}]" if place in "uv" else text


def _spelt(x: Any) -> str:
    if type(x) is slice:
        return ":".join(str(n or "") for n in (x.start, x.stop, x.step)).removesuffix(":")
    if type(x) in (list, tuple):
        return f"[{', '.join(map(_spelt, x))}]"
    return "..." if x is ... else getattr(x, "__name__", str(x)).removeprefix("torch.").lstrip("_")


def _in_tile(tiled: Any, given: Iterator[tuple[Op, str]]) -> str:
    texts, out, reducer = {}, tiled.outputs[tiled.item], tiled.results[tiled.item][0]
    for op, count in tiled.inputs:
        x, text = next(given)
        texts[op] = f"{text}[{next(given)[1]}]" if count == 2 else _at(text, x.place)
    for op in ordered([out]):  # a value that is used twice is written twice, so there is a limit
        texts[op] = texts.get(op) or _text(op, [texts[x] for x in op.args])[:400]
    return _apply(reducer, texts[out]) if reducer in ("sum", "mean") else texts[out]


def _apply(name: str, *args: str) -> str:
    name, args = (name[1:], args[::-1]) if name in ("rsub", "rdiv") else (name, args)
    if name in _SIGNS and len(args) == 2:
        return f"({args[0]} {_SIGNS[name]} {args[1]})"
    return f"{name}({', '.join(map(_bare, args))})"


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") and text.endswith(")") else text


def _kernel(plan: Any, operands: Sequence[str]) -> str:
    def spelt(x: Any) -> str:
        if isinstance(x, int):
            return operands[x]
        return _spelt(x[1]) if x[0] == "const" else _apply(x[0], *map(spelt, x[1:]))

    text = spelt(plan.spelt) if plan.shape == plan.out_shape else _apply("dot", spelt(plan.spelt))
    return text if plan.to == "e" else _apply(plan.reduce, text)


def describe(op: Op) -> str | None:
    """For `Call.kernels`, such as `sum(u0 * e1)`: operands are named by place and number."""
    if op.kind == "kernel":
        return _bare(_kernel(op.attr, [f"{place}{i}" for i, place in enumerate(op.attr.places)]))
    if op.kind == "tiles":
        return f"{op.attr.results[op.attr.item][0] or 'store'}(tiles)"
    if op.name.startswith(("reduce", "softmax", "rank", "pick", "gru", "lstm", "rnn")):
        return f"{op.attr if op.kind == 'reduce' else op.name}({op.args[0].place}0)"
    return None
