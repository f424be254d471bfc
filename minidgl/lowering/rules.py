"""The table of rules. A torch function that is not here makes its lazy arguments real.

A rule checks that a call treats every edge, or every node, alike, and says how to lower it.
It learns shapes, dtypes and errors from torch itself, by making the call on samples of two
rows. It reasons by axes and never by sizes: a first bucket may have one node, or one message.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.formula import Shape
from minidgl.lowering import reductions, rowwise
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    NODES,
    SAMPLE,
    Node,
    Refused,
    flattened,
    mapped,
)
from minidgl.lowering.sizes import PerBucket
from minidgl.lowering.terms import Concat, Term, combine, is_narrow
from minidgl.ops.checks import DTYPES

Rule = Callable[[Node], Any]
RULES: dict[Any, tuple[str, Rule]] = {}
IN_PLACE: dict[Any, Any] = {}  # the pure form of each in-place function
UNCHANGED = object()  # what a rule returns for a call that returns its own argument


def rule(names: str) -> Callable[[Rule], Rule]:
    """Register a rule for the functions and methods of these names; `a=b` treats `a` as `b`."""

    def register(function: Rule) -> Rule:
        for entry in names.split():
            spelling, name = entry.split("=")[0], entry.split("=")[-1]
            for space in torch, Tensor, F, torch.linalg:
                if callable(func := getattr(space, spelling, None)):
                    RULES[func] = (name, function)
                    if in_place := getattr(space, spelling + "_", None):
                        IN_PLACE[in_place] = func
        return function

    return register


def require(condition: Any) -> None:
    if not condition:
        raise Refused


def sample_like(kind: str, shape: Shape, like: Tensor) -> Tensor:
    return torch.ones((*SAMPLE[kind], *shape), dtype=like.dtype, device=like.device)


def on_edges(trace: Any, x: Tensor) -> Node:
    """A node for a real tensor that has a row per edge."""
    node = Node(trace, lambda x: x, (x,), {}, "a tensor computed on the edges")

    def lower(node: Node) -> Term:
        if not any(torch._C._is_alias_of(x, known) for known in trace.counted):
            trace.counted.append(trace.fuser.call.on_edges(x))
            if not is_narrow(node.shape) and not trace.fuser.call.stops:
                node.note("it is as wide as the features")
        return trace.fuser.term("e", x)

    return node.accept(EDGES, sample_like(EDGES, x.shape[1:], x), lower)


def _found(node: Node, kind: type) -> list[Any]:
    return [x for x in flattened((node.args, node.kwargs)) if isinstance(x, kind)]


def _probe(node: Node, kind: str | None, sizes: bool = False) -> Any:
    """The call's result on samples, whose leading axes must be those of `kind`."""
    require(sizes or not _found(node, PerBucket))

    def sample(x: Any) -> Any:
        if type(x) is PerBucket:
            return 2 if x is node.trace.size else 3 if x is node.trace.degree else x.values[0]
        # Detached, or autocast would cache a copy of a weight that this call alone has used.
        return x.sample if type(x) is Node else x.detach() if isinstance(x, Tensor) else x

    out = node.call(sample)
    for x in out if isinstance(out, tuple) else [out]:
        require(x.dtype in DTYPES and x.device == node.trace.fuser.topology.device)
        require(kind is None or (x.shape[: len(SAMPLE[kind])] == SAMPLE[kind] and x.numel()))
    return out


def _accept(
    node: Node, kind: str, lower: Callable[[Node], Any], view: bool = False, sizes: bool = False
) -> Any:
    """Accept the call as one lazy tensor, or as one for each of its results."""
    out = _probe(node, kind, sizes)
    if not isinstance(out, tuple):
        node.is_view = view
        return node.accept(kind, out, lower)
    nodes = [
        Node(node.trace, partial(_one_result, node.func, i), node.args, node.kwargs, node.name)
        for i in range(len(out))
    ]
    for one, sample in zip(nodes, out):
        one.accept(kind, sample, lower).is_view = view
    return type(out)(nodes)


def _one_result(func: Any, i: int, *args: Any, **kwargs: Any) -> Tensor:
    return func(*args, **kwargs)[i]


def _subject(node: Node) -> Node:
    """The call's first argument, if that is its only lazy one."""
    require(_found(node, Node) == [node.args[0]] and node.args[0].kind != ACROSS)
    return node.args[0]


def _aligned(node: Node, broadcasts: bool = True) -> str:
    """The kind of a call on several tensors, if all agree on what their leading axes are.

    A real tensor must be the same for all rows or, in a message, have a row per edge.
    """
    lazy, real = _found(node, Node), _found(node, Tensor)
    require(lazy and all(x.kind != ACROSS for x in lazy))
    kind = MAILBOX if any(x.kind == MAILBOX for x in lazy) else lazy[0].kind
    rank, lead = max([x.sample.dim() for x in lazy] + [x.dim() for x in real]), len(SAMPLE[kind])
    for x in lazy:
        require(x.sample.dim() == rank and (x.kind == kind or (broadcasts and x.shape[0] == 1)))

    def adopted(x: Any) -> Any:
        if not isinstance(x, Tensor) or (
            broadcasts and prod(x.shape[: max(0, lead - rank + x.dim())]) == 1
        ):
            return x
        require(
            kind == EDGES and x.dim() == rank and x.shape[0] == node.trace.fuser.topology.num_edges
        )
        require(x.dtype in DTYPES)
        return on_edges(node.trace, x)

    node.args, node.kwargs = mapped(adopted, (node.args, node.kwargs))
    return kind


def _argument(node: Node, position: int, *names: str, default: Any = None) -> Any:
    for name in names:
        if name in node.kwargs:
            return node.kwargs[name]
    return node.args[position] if position < len(node.args) else default


def _axes(axes: Any, rank: int) -> list[int]:
    axes = [axes] if type(axes) is int else axes
    require(axes and all(type(axis) is int and -rank <= axis < rank for axis in axes))
    return sorted(axis % rank for axis in axes)


# Element-wise functions


@rule("""
    add __add__=add __radd__=add sub subtract=sub __sub__=sub rsub __rsub__=rsub
    mul multiply=mul __mul__=mul __rmul__=mul div divide=div true_divide=div __truediv__=div
    __rtruediv__=rdiv pow __pow__=pow __rpow__ neg negative=neg __neg__=neg abs absolute=abs __abs__=abs
    exp expm1 exp2 log log1p log2 log10 sqrt rsqrt square reciprocal sign sin cos tan atan atan2
    sinh cosh tanh erf floor ceil round sigmoid logsigmoid relu relu6 leaky_relu elu selu celu gelu silu
    mish softplus softsign hardtanh hardsigmoid hardswish clamp clip=clamp clamp_min clamp_max
    maximum minimum lerp addcmul where masked_fill nan_to_num isnan isinf isfinite
    lt __lt__=lt le __le__=le gt __gt__=gt ge __ge__=ge eq __eq__=eq ne __ne__=ne
    logical_not logical_and logical_or __invert__ __and__ __or__ clone zeros_like ones_like full_like
""")
def _elementwise(node: Node) -> Node:
    kind, sizes = _aligned(node), bool(_found(node, PerBucket))
    require(node.name != "where" or len(node.args) + len(node.kwargs) == 3)
    require(not node.kwargs.get("rounding_mode") and not node.kwargs.get("requires_grad"))
    if sizes:  # the degree becomes a tensor, which must act as the plain number would
        require(node.name in ("add", "sub", "rsub", "mul", "div", "rdiv") and not node.kwargs)
        require(type(node.args[0]) is Node and node.args[0].dtype.is_floating_point)
    return _accept(node, kind, rowwise.elementwise, sizes=sizes)


IN_PLACE |= {
    getattr(Tensor, f"__i{x}__"): getattr(Tensor, f"__{x}__")
    for x in ("add", "sub", "mul", "truediv")
}


@rule("to type float double half bfloat16 long int bool type_as cpu")
def _convert(node: Node) -> Any:
    if type(node.args[0]) is not Node:  # the lazy tensor only names a dtype and a device
        return node.call(lambda x: x.sample if type(x) is Node else x)
    node.args = (node.args[0], *mapped(_as_template, node.args[1:]))
    x = _subject(node)
    require(len(node.args) > 1 or node.name != "type")
    if _probe(node, x.kind) is x.sample:
        return UNCHANGED

    def lower(node: Node) -> Term:
        term = x.term()
        relabel = term.rows is None and term.dtype is torch.bool and node.dtype.is_floating_point
        return (
            combine(
                ("where", ("lt", ("const", 0), 0), ("const", 1), ("const", 0)), [term], node.dtype
            )
            if relabel
            else rowwise.rowwise(node)
        )

    return _accept(node, x.kind, lower)


def _as_template(x: Any) -> Any:
    return x.sample if type(x) is Node else x.new_empty(0) if isinstance(x, Tensor) else x


@rule("new_zeros new_ones new_full new_tensor")
def _like(node: Node) -> Tensor:
    require(not _found(node, PerBucket))
    return node.func(_subject(node).sample, *node.args[1:], **node.kwargs)


@rule("dropout")
def _dropout(node: Node) -> object:
    """Dropout that drops nothing. What is random is never lowered."""
    x, p = _subject(node), _argument(node, 1, "p", default=0.5)
    require(p == 0 or not _argument(node, 2, "training", "train", default=True))
    require(_probe(node, x.kind) is x.sample)
    return UNCHANGED


# Functions along axes


_AXIS = {"norm": (2, None), "vector_norm": (2, None), "normalize": (2, 1), "glu": (1, -1)}


@rule("""
    sum mean max min amax amin var std prod logsumexp softmax log_softmax norm vector_norm normalize
    glu cumsum argmax argmin any all
""")
def _along(node: Node) -> Any:
    if node.name in ("max", "min") and isinstance(_argument(node, 1, "other"), Node | Tensor):
        return _elementwise(node)
    x, (position, default) = _subject(node), _AXIS.get(node.name, (1, None))
    axes = _axes(_argument(node, position, "dim", "axis", default=default), x.sample.dim())
    if axes[0] >= x.lead:
        return _accept(node, x.kind, partial(_along_features, axes))
    require(x.kind == MAILBOX and axes[0] == 1 and node.kwargs.get("dtype") is None)
    require(axes == [1] or node.name in ("sum", "mean"))
    if node.name == "softmax":
        require(len(node.args) <= 2)
        return _accept(node, MAILBOX, reductions.softmax)
    require(node.name in reductions.REDUCTIONS)
    options = {}
    if node.name in ("var", "std"):
        correction = _argument(node, 2, "unbiased", "correction")
        options["correction"] = 1 if correction is None else float(correction)
    out = _accept(node, NODES, partial(_over_messages, axes[1:], options))
    if isinstance(out, tuple):  # values and indices
        out[1].lower = _no_indices
    return out


def _over_messages(also: list[int], options: dict[str, Any], node: Node) -> Term:
    fuser = node.trace.fuser
    if options and not all(x.is_finite for x in node.inputs[0].term().operands):
        raise Refused(f"{node.name}: its messages are not all finite", node.line)
    out = reductions.reduce(fuser, node.inputs[0].value(), node.name, node.dtype, **options)
    if also:
        out = getattr(out, node.name)([axis - 1 for axis in also])
    return fuser.term("v", out if out.shape[1:] == node.shape else out.reshape(-1, *node.shape))


def _no_indices(node: Node) -> Term:
    raise Refused(f"{node.name}: its indices are positions in a mailbox", node.line)


def _along_features(axes: list[int], node: Node) -> Term:
    """A sum of products, or a length, is one pass that stores only its result."""
    x, fuser = node.inputs[0], node.trace.fuser
    term, order = x.term(), _argument(node, 1, "p", "ord")
    euclidean = (
        node.name in ("norm", "vector_norm") and order in (None, 2, "fro") and len(axes) == 1
    )
    fusable = term.rows is None and term.dtype is node.dtype and node.dtype.is_floating_point
    if not fusable or not (
        node.name in ("sum", "mean") or (euclidean and not rowwise.risky(node, {x: term}))
    ):
        return rowwise.rowwise(node)
    kept = tuple(1 if axis + x.lead in axes else size for axis, size in enumerate(term.shape))
    if node.name == "sum":
        out = fuser.run(term, "e", shape=kept)
    else:  # in full precision until the last step, since squares and totals overflow float16
        term = combine(
            ("mul", 0, 0) if euclidean else 0,
            [term],
            torch.promote_types(term.dtype, torch.float32),
        )
        out = fuser.run(term, "e", shape=kept)
        out = (reductions.root(out) if euclidean else out / (prod(term.shape) // prod(kept))).to(
            node.dtype
        )
    return fuser.term("e", out if kept == node.shape else out.view(-1, *node.shape))


@rule("cosine_similarity cross")
def _along_two(node: Node) -> Node:
    kind, cosine = _aligned(node), node.name == "cosine_similarity"
    pair = _found(node, Node)
    [axis] = _axes(_argument(node, 2, "dim", default=1 if cosine else None), pair[0].sample.dim())
    require(axis >= len(SAMPLE[kind]))
    alike = len(pair) == 2 and len({(x.kind, x.shape, x.dtype) for x in pair}) == 1
    if cosine and alike and kind != NODES and pair[0].dtype in (torch.float32, torch.float64):
        return _accept(node, kind, partial(_cosine, axis - pair[0].lead))
    return _accept(node, kind, rowwise.rowwise)


def _cosine(axis: int, node: Node) -> Term:
    """The dot product of unit vectors, each of which is made where its features are."""
    fuser, terms = node.trace.fuser, rowwise.terms_of(node)
    if rowwise.risky(node, terms):
        return rowwise.rowwise(node, terms)

    def unit(x: Tensor) -> Tensor:
        size = torch.linalg.vector_norm(x, dim=axis + 1, keepdim=True)
        least = _argument(node, 3, "eps", default=1e-8)
        return x / (size + (size.clamp(min=least) - size).detach())  # torch's gradient ignores eps

    units = [rowwise.rowwise(node, {x: terms[x]}, unit) for x in node.inputs]
    product = combine(("mul", 0, 1), units, node.dtype)
    kept = (*product.shape[:axis], 1, *product.shape[axis + 1 :])
    return fuser.term("e", fuser.run(product, "e", shape=kept).squeeze(axis + 1))


@rule("layer_norm rms_norm")
def _normalise(node: Node) -> Node:
    x = _subject(node)
    require(len(_argument(node, 1, "normalized_shape")) <= len(x.shape))
    return _accept(node, x.kind, rowwise.rowwise)


# Joins and products


@rule("cat concat=cat concatenate=cat stack")
def _join(node: Node) -> Node:
    kind = _aligned(node, broadcasts=False)
    rank = _found(node, Node)[0].sample.dim() + (node.name == "stack")
    [axis] = _axes(_argument(node, 1, "dim", "axis", default=0), rank)
    require(axis >= len(SAMPLE[kind]))

    def lower(node: Node) -> Term | Concat:
        alike = all(x.dtype is node.dtype for x in node.inputs)
        if kind == NODES or node.name == "stack" or axis != rank - 1 or not alike:
            return rowwise.rowwise(node)
        values = [x.value() for x in node.inputs]
        return Concat(
            [part for x in values for part in (x.parts if isinstance(x, Concat) else [x])]
        )

    return _accept(node, kind, lower)


@rule("linear")
def _linear(node: Node) -> Node:
    x = _subject(node)
    bias = _argument(node, 2, "bias")
    require(x.shape and (bias is None or bias.dim() <= 1))
    return _accept(node, x.kind, partial(_split_product, _argument(node, 1, "weight"), bias))


def _split_product(weight: Tensor, bias: Tensor | None, node: Node) -> Term:
    """W [a ‖ b] = W₁ a + W₂ b. Never W (a - b) = W a - W b, which cancels badly."""
    x = node.inputs[0]
    value = x.value()
    # In half precision, each part would be rounded before they cancel.
    if not isinstance(value, Concat) or node.dtype not in (torch.float32, torch.float64):
        return rowwise.rowwise(node)
    total = None
    for part, columns in zip(
        value.parts, weight.split([part.shape[-1] for part in value.parts], -1)
    ):
        term = rowwise.rowwise(
            node, {x: part}, partial(F.linear, weight=columns, bias=bias if total is None else None)
        )
        total = term if total is None else combine(("add", 0, 1), [total, term], node.dtype)
    return total  # type: ignore[return-value]


@rule("matmul __matmul__=matmul mm bmm mv")
def _matmul(node: Node) -> Node:
    require(len(node.args) == 2)
    a, b = node.args
    if type(a) is Node and isinstance(b, Tensor) and b.dim() <= 2:
        require(_subject(node).shape)
        return _accept(node, a.kind, partial(_split_product, b.t(), None))
    if type(a) is Node and a.kind == ACROSS:  # weights times a mailbox
        require(type(b) is Node and b.kind == MAILBOX and len(b.shape) == 1 and a.dtype is b.dtype)
        require(a.dtype.is_floating_point and _probe(node, NODES).dtype is a.dtype)
        return _accept(node, NODES, partial(_contract, ["nd", "ndf", "nf"]))
    kind = _aligned(node)
    require(
        all(len(x.shape) >= 2 for x in _found(node, Node))
        and len({x.kind for x in _found(node, Node)}) == 1
    )
    if len(_found(node, Node)) == 2 and kind == EDGES and len(node.args[0].shape) == 2:
        thin = node.args[0].shape[0] == 1 or node.args[1].shape[1] == 1
        if thin and _probe(node, kind).dtype is a.dtype is b.dtype and a.dtype.is_floating_point:
            return _accept(node, kind, partial(_contract, ["nij", "njk", "nik"]))
    return _accept(node, kind, rowwise.rowwise)


@rule("einsum")
def _einsum(node: Node) -> Node:
    equation, *operands = flattened(node.args)
    inputs, out = equation.replace(" ", "").split("->")
    labels = [*inputs.split(","), out]
    require(
        all(x.isalpha() and len(set(x)) == len(x) for x in labels)
        and len(labels) == len(operands) + 1
    )
    first = max((x for x in operands if type(x) is Node), key=lambda x: x.lead)
    lead = next(label for label, x in zip(labels, operands) if x is first)[: first.lead]
    for i, (label, x) in enumerate(zip(labels, operands)):
        if isinstance(x, Tensor) and set(label) & set(lead):
            require(
                first.kind == EDGES
                and label[0] == lead
                and len(x) == node.trace.fuser.topology.num_edges
            )
            x = operands[i] = on_edges(node.trace, x)
        require(type(x) is not Node or (x.kind == first.kind != ACROSS and label.startswith(lead)))
    node.args = (equation, *operands)
    kind = first.kind if out.startswith(lead) else NODES
    require(out.startswith(lead[0]) and (kind == first.kind or lead[1] not in out))
    pair = len(operands) == 2 and all(type(x) is Node for x in operands) and first.kind != NODES
    fusable = pair and (set(labels[0]) <= set(labels[1]) or set(labels[1]) <= set(labels[0]))
    if (
        fusable
        and _probe(node, kind).dtype is operands[0].dtype is operands[1].dtype
        and first.dtype.is_floating_point
    ):
        return _accept(node, kind, partial(_contract, labels))
    require(kind == first.kind)
    return _accept(node, kind, rowwise.rowwise)


def _contract(labels: list[str], node: Node) -> Term:
    """The product of two terms, with axes named as in `einsum`, summed in the same pass."""
    fuser, lead = node.trace.fuser, node.inputs[1].lead
    terms = {x: x.term() for x in node.inputs}
    if rowwise.risky(node, terms) and node.kind != NODES:
        return rowwise.rowwise(node)
    *inputs, out = [label[lead:] for label in labels[:2]] + [labels[2][len(SAMPLE[node.kind]) :]]
    axes = list(dict.fromkeys(out + "".join(inputs)))

    def arranged(label: str, x: Tensor) -> Tensor:
        x = x.permute(0, *[1 + label.index(axis) for axis in axes if axis in label])
        return x[(slice(None), *[slice(None) if axis in label else None for axis in axes])]

    factors = [
        _rearrange_term(node, terms[x], partial(arranged, label))
        for x, label in zip(node.inputs, inputs)
    ]
    product, place = combine(("mul", 0, 1), factors, node.dtype), "v" if node.kind == NODES else "e"
    kept = tuple(size if axis in out else 1 for axis, size in zip(axes, product.shape))
    return fuser.term(place, fuser.run(product, place, shape=kept).view(-1, *node.shape))


# Views


@rule("view reshape")
def _reshape(node: Node) -> Node:
    x, trace = _subject(node), node.trace
    shape = flattened(node.args[1:] or node.kwargs["shape"])
    if x.kind == EDGES and type(shape[0]) is int and shape[0] == trace.fuser.topology.num_edges:
        shape[0] = -1 if -1 not in shape else 2
        rest = _probe(Node(trace, node.func, (x, shape), {}), EDGES).shape[1:]
        node.args, node.kwargs, shape = (x, (-1, *rest)), {}, [-1, *rest]
    named = [
        size is wanted or (type(size) is int and size == -1)
        for size, wanted in zip(shape, (trace.size, trace.degree))
    ]
    require(
        len(shape) >= x.lead
        and all(named[: x.lead])
        and all(type(size) is int for size in shape[x.lead :])
    )
    return _accept(node, x.kind, _reshaped, view=True, sizes=True)


@rule("detach")
def _detach(node: Node) -> Node:
    x = _subject(node)
    return _accept(node, x.kind, lambda node: node.trace.fuser.detached(x.term()), view=True)


@rule("contiguous")
def _contiguous(node: Node) -> Any:
    x = _subject(node)
    return UNCHANGED if _probe(node, x.kind) is x.sample else _accept(node, x.kind, _reshaped)


@rule("unsqueeze squeeze flatten unflatten")
def _regroup(node: Node) -> Node:
    x = _subject(node)
    if node.name == "squeeze" and len(node.args) + len(node.kwargs) == 1:  # every axis of size 1
        require(x.kind == EDGES and node.trace.fuser.topology.num_edges > 1)
        return _accept(node, EDGES, _reshaped, view=True)
    axes = _axes(
        _argument(node, 1, "dim", "start_dim"), x.sample.dim() + (node.name == "unsqueeze")
    )
    if node.name == "unsqueeze" and x.kind == MAILBOX and axes == [1] and not x.shape:
        return _accept(node, ACROSS, lambda node: x.term(), view=True)
    require(axes[0] >= x.lead)
    return _accept(node, x.kind, _reshaped, view=True)


def _reshaped(node: Node) -> Term | Concat:
    """Axes of size 1 can come and go in any formula; other changes need whole operands."""
    fuser, value = node.trace.fuser, node.inputs[0].value()
    if node.shape == node.inputs[0].shape:
        return value
    term = node.inputs[0].term()
    if term.rows or [n for n in term.shape if n != 1] != [n for n in node.shape if n != 1]:
        return _rearrange_term(node, term, lambda x: x.reshape(len(x), *node.shape))

    def moved(shape: Shape) -> Shape:
        padded = (1,) * (len(term.shape) - len(shape)) + shape
        sizes = iter([own for own, size in zip(padded, term.shape) if size != 1])
        return tuple(1 if size == 1 else next(sizes) for size in node.shape)

    return term._replace(
        operands=tuple(fuser.reshaped(x, moved(x.shape)) for x in term.operands), shape=node.shape
    )


def _rearrange_term(node: Node, term: Term, change: Callable[[Tensor], Tensor]) -> Term:
    """`change`, which moves numbers within a row, applied to each operand."""
    fuser = node.trace.fuser
    if not all(x.shape == term.shape or prod(x.shape) == 1 for x in term.operands) or all(
        x.shape != term.shape for x in term.operands
    ):
        if not is_narrow(term.shape):
            node.note("it rearranges features that were broadcast")
        term = fuser.stored(term)
    operands = [
        fuser.rearranged(x, change) if x.shape == term.shape else fuser.reshaped(x, ())
        for x in term.operands
    ]
    shape = next(new.shape for new, old in zip(operands, term.operands) if old.shape == term.shape)
    return term._replace(operands=tuple(operands), shape=shape)


def _rearranged(node: Node) -> Term:
    def change(x: Tensor) -> Tensor:
        x = x.unsqueeze(1) if node.kind == MAILBOX else x
        out = node.call(lambda argument: x if type(argument) is Node else argument)
        return out.squeeze(1) if node.kind == MAILBOX else out

    return _rearrange_term(node, node.inputs[0].term(), change)


@rule("transpose swapaxes=transpose permute")
def _permute(node: Node) -> Node:
    x, axes = _subject(node), flattened(node.args[1:])
    rank = x.sample.dim()
    axes = [_axes(axis, rank)[0] for axis in axes]
    if node.name == "transpose":
        swapped = {axes[0]: axes[1], axes[1]: axes[0]}
        axes = [swapped.get(axis, axis) for axis in range(rank)]
    if x.kind == MAILBOX and axes == [0, 2, 1] and x.shape == (1,):
        return _accept(
            node,
            ACROSS,
            lambda node: _rearrange_term(node, x.term(), lambda w: w.squeeze(1)),
            view=True,
        )
    require(axes[: x.lead] == list(range(x.lead)))
    return _accept(node, x.kind, _rearranged, view=True)


@rule("chunk split unbind narrow select")
def _cut(node: Node) -> Any:
    x, position = _subject(node), 2 if node.name in ("chunk", "split") else 1
    require(not _found(node, Tensor))
    require(_axes(_argument(node, position, "dim", default=0), x.sample.dim())[0] >= x.lead)
    return _accept(node, x.kind, _rearranged, view=True)


@rule("__getitem__")
def _index(node: Node) -> Node:
    x, index = _subject(node), node.args[1]
    index = list(index) if type(index) is tuple else [index]
    require(
        not _found(node, Tensor)
        and all(i is None or i is ... or type(i) in (int, slice) for i in index)
    )
    taken = sum(i is not None and i is not ... for i in index)
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (x.sample.dim() - taken)
    require(index[: x.lead] == [slice(None)] * x.lead)
    only_adds_axes = all(i is None or i == slice(None) for i in index)
    return _accept(node, x.kind, _reshaped if only_adds_axes else _rearranged, view=True)


@rule("expand expand_as repeat")
def _expand(node: Node) -> Node:
    """Along features; or a `(nodes, 1, ...)` tensor along the messages."""
    x, trace, repeats = node.args[0], node.trace, node.name == "repeat"
    require(type(x) is Node and x.kind != ACROSS)
    if node.name == "expand_as":
        other = node.args[1]
        require(type(other) is Node and other.kind != ACROSS)
        lead = [-1, trace.degree] if (x.kind, other.kind) == (NODES, MAILBOX) else [-1] * other.lead
        node.func, node.args = Tensor.expand, (x, *lead, *other.shape)
    shape = flattened(node.args[1:])
    require(len(shape) == x.sample.dim())
    kind = (
        MAILBOX if x.kind == NODES and shape[1:2] == [trace.degree] and x.shape[0] == 1 else x.kind
    )
    whole = [trace.fuser.topology.num_edges] if kind == EDGES else [trace.size, trace.degree]
    for axis in range(x.lead):
        require(shape[axis] == 1 if repeats else shape[axis] in (-1, whole[axis]))
        shape[axis] = 1 if repeats else -1
    require(all(type(size) is int for size in shape[len(SAMPLE[kind]) :]))
    node.args = (x, *shape)

    def lower(node: Node) -> Term:
        term = rowwise.terms_of(node)[x]
        if all(old in (1, new) for old, new in zip(term.shape, node.shape)):
            if term.rows is None or term.rows.place == "e":
                return term._replace(shape=node.shape)
            return Term.of(
                trace.fuser.rearranged(term.rows, lambda rows: rows.expand(-1, *node.shape))
            )
        return rowwise.rowwise(node, {x: term}, lambda rows: rows.repeat(1, *shape[node.lead :]))

    return _accept(node, kind, lower, view=not repeats, sizes=True)
