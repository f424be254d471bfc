"""Programs as a few lines of formulas."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minidgl.compiler.calls import GRAPH, mapped
from minidgl.compiler.ir import VIEWS, Op, ordered, uses
from minidgl.core.formula import Plan, evaluate

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_SIGNS |= {"lt": "<", "le": "<=", "eq": "==", "gt": ">", "ge": ">="}
_PLACES = {"u": "source", "v": "destination", "e": "edge", "k": "winner", "t": "row of the table"}
# These change no number, and are left out.
_SILENT = ("reshape", "keep", "copy", "store", "detach", "scalar", "must_be_finite", "by_node")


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
        before, after = (text.replace("\n", "\n  ") for text in (self.before, self.after))
        return f"as written:\n  {before}\nas run:\n  {after}"


def show(outputs: Sequence[Op], labels: Mapping[int, str], names: Sequence[str]) -> str:
    """A line for each value that is used twice, or at another place than its own."""
    ops, count, lines = ordered(outputs), uses(outputs), list[tuple[str, str]]()
    named = {_shown(op): name for op, name in zip(outputs, names)}
    alone = {x for op in ops for x in op.args if x.place != op.place or count[x] > 1}
    alone |= {x for op in ops if op.kind in ("kernel", "softmax") for x in op.args}
    alone = {_shown(x) for x in (*alone, *outputs)}
    texts: dict[Op, str] = {}
    for op in ops:
        if op.kind in ("input", "number"):
            letter = "c" if op.kind == "number" else "W" if op.place == "w" else "x"
            same = [text for text in texts.values() if text[0] == letter and text[1:].isdigit()]
            texts[op] = labels.get(op.attr[0]) or f"{letter}{len(set(same)) + 1}"
            continue
        texts[op] = _text(op, [texts[x] for x in op.args])
        is_simple = op.kind in ("gather", "copy", *VIEWS) or op.place not in _PLACES
        if op in named or (op in alone and (not is_simple or op in map(_shown, outputs))):
            name = named.get(op) or f"t{len(lines) + 1}"
            lines.append((f"{name} = {_bare(texts[op])}", _PLACES.get(op.place, "graph")))
            texts[op] = name
    width = max((len(text) for text, _ in lines if len(text) <= 70), default=0)
    return "\n".join(f"{text:{width}}  # per {place}" for text, place in lines)


def _shown(op: Op) -> Op:
    return _shown(op.args[0]) if op.name in _SILENT and op.args[0].args else op


def _text(op: Op, args: list[str]) -> str:
    if op.name in _SILENT or (op.place == "t" and op.args[0].place == "w"):
        return args[0]
    match op.kind:
        case "gather":
            return f"{args[0]}[{op.args[0].place}]"
        case "lookup" | "pick":
            return f"{args[0]}[{_bare(args[1])}]"
        case "kernel" | "rank" if plan := getattr(op.attr, "plan", op.attr):
            operands = [x + f"[{place}]" * (place in "uv") for x, place in zip(args, plan.places)]
            text = _formula(plan, operands)
            return text if op.kind == "kernel" else _apply("rank", text, args[-1])
        case "reduce":
            return _apply(op.attr, args[0])
        case "dot":
            return _apply("dot", args[0] if len(args) == 1 else _apply("mul", *args))
        case "tiles":
            return _tiled(op, iter(zip(op.args, args)))
    if not hasattr(op.attr, "func"):
        return _apply(op.kind, *args)
    given, options = mapped(lambda x: _Text(_spelt(x)), op.attr.on([*map(_Text, args)]))
    shown = [str(x) for x in given if x != "graph"]
    if op.name == "getitem":
        return f"{shown[0]}[{_index(op.attr.on(args)[0][1])}]"
    shown += [f"{_bare(k)}={x}" for k, x in options.items() if x not in ("None", "False")]
    text = _apply(op.name, *shown)
    return text if op.attr.item is None else f"{text}[{op.attr.item}]"


class _Text(str):
    __repr__ = str.__str__


def _spelt(x: Any) -> str:
    return (
        "graph" if x is GRAPH else getattr(x, "__name__", str(x)).removeprefix("torch.").lstrip("_")
    )


def _index(index: Any) -> str:
    def one(i: Any) -> str:
        if type(i) is slice:
            return ":".join(str(n or "") for n in (i.start, i.stop, i.step)).removesuffix(":")
        return "..." if i is ... else str(i)

    return ", ".join(map(one, index))


def _tiled(op: Op, given: Any) -> str:
    texts = {}
    for inner, count in op.attr.inputs:
        x, text = next(given)
        texts[inner] = text + (
            f"[{next(given)[1]}]" if count == 2 else f"[{x.place}]" * (x.place in "uv")
        )
    for inner in ordered([out := op.attr.outputs[op.attr.item]]):
        texts[inner] = texts.get(inner) or _text(inner, [texts[x] for x in inner.args])[:400]
    reducer = op.attr.results[op.attr.item][0]
    return _apply(
        "in_tiles", _apply(reducer, texts[out]) if reducer in ("sum", "mean") else texts[out]
    )


def _apply(name: str, *args: str) -> str:
    name, args = (name[1:], args[::-1]) if name in ("rsub", "rdiv") else (name, args)
    if name in _SIGNS and len(args) == 2:
        return f"({args[0]} {_SIGNS[name]} {args[1]})"
    return f"{name}({', '.join(map(_bare, args))})"


def _bare(text: str) -> str:
    depths = [text.count("(", 0, i) - text.count(")", 0, i) for i in range(1, len(text))]
    return text[1:-1] if text.startswith("(") and all(depths) else text


def _formula(plan: Plan, operands: Sequence[str]) -> str:
    text = evaluate(
        plan.formula, lambda x: operands[x] if isinstance(x, int) else f"{x[1]:.4g}", _apply
    )
    text = text if plan.shape == plan.out_shape else _apply("dot", text)
    return text if plan.to == "e" else _apply(plan.reduce, text)


def describe(op: Op) -> str | None:
    """For `Call.kernels`, such as `sum(u0 * e1)`: operands are named by place and number."""
    if op.kind == "kernel":
        return _bare(_formula(op.attr, [f"{place}{i}" for i, place in enumerate(op.attr.places)]))
    if op.kind == "tiles":
        reducer = op.attr.results[op.attr.item][0]
        return f"{reducer}(tiles)" if reducer else "tiles"
    if op.kind in ("reduce", "softmax", "rank", "pick") or op.name in (
        "gru",
        "lstm",
        "rnn_tanh",
        "rnn_relu",
    ):
        return f"{op.attr if op.kind == 'reduce' else op.name}({op.args[0].place}0)"
    return None
