"""Rules for functions along an axis: of the features, or of a mailbox's messages."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.lowering import reductions, rowwise
from minidgl.lowering.arguments import flattened
from minidgl.lowering.lazy import (
    MAILBOX,
    NODES,
    SAMPLE,
    Node,
    Refused,
)
from minidgl.lowering.rules.pointwise import elementwise
from minidgl.lowering.rules.table import (
    accept,
    aligned,
    argument,
    axes_of,
    given,
    require,
    rule,
    subject,
)
from minidgl.lowering.terms import Concat, Term, combine, exact

_AXIS = {"norm": (2, None), "vector_norm": (2, None), "normalize": (2, 1), "glu": (1, -1)}


@rule("""
    sum mean max min amax amin var std prod logsumexp softmax log_softmax norm vector_norm normalize
    glu cumsum argmax argmin any all
""")
def _along(node: Node) -> Any:
    if node.name in ("max", "min") and isinstance(argument(node, 1, "other"), Node | Tensor):
        return elementwise(node)
    x, (position, default) = subject(node), _AXIS.get(node.name, (1, None))
    axes = axes_of(argument(node, position, "dim", "axis", default=default), x.sample.dim())
    if axes[0] >= x.lead:
        return accept(node, x.kind, partial(_along_features, axes))
    dtype = node.kwargs.get("dtype") or x.dtype
    require(x.kind == MAILBOX and axes[0] == 1)
    require(dtype is x.dtype or (dtype.is_floating_point and dtype.itemsize > x.dtype.itemsize))
    require(axes == [1] or node.name in ("sum", "mean"))
    if node.name == "softmax":
        require(len(node.args) <= 2)
        return accept(node, MAILBOX, reductions.softmax)
    require(node.name in reductions.REDUCTIONS)
    options = {}
    if node.name in ("var", "std"):
        correction = argument(node, 2, "unbiased", "correction")
        options["correction"] = 1 if correction is None else float(correction)
        require(options["correction"] in (0, 1))
    require(node.name != "logsumexp" or x.dtype.is_floating_point)
    out = accept(node, NODES, partial(_over_messages, axes[1:], options))
    if isinstance(out, tuple):  # values and indices
        out[1].lower = _no_indices
    return out


def _over_messages(also: list[int], options: dict[str, Any], node: Node) -> Term:
    fuser = node.trace.fuser
    delicate = node.name in ("var", "std", "logsumexp")
    if delicate and not all(x.is_finite for x in node.inputs[0].term().operands):
        raise Refused(f"{node.name}: its messages are not all finite", node.line)
    out = reductions.reduce(fuser, node.inputs[0].value(), node.name, node.dtype, **options)
    if also:
        out = getattr(out, node.name)([axis - 1 for axis in also])
    return fuser.term("v", out if out.shape[1:] == node.shape else out.reshape(-1, *node.shape))


def _no_indices(node: Node) -> Term:
    raise Refused(f"{node.name}: its indices are positions in a mailbox", node.line)


def _along_features(axes: list[int], node: Node) -> Term:
    """A sum of products, or a length, is one pass that stores only its result."""
    x = node.inputs[0]
    value, last = x.value(), axes == [x.sample.dim() - 1]
    if (
        isinstance(value, Concat)
        and node.name == "sum"
        and last
        and node.dtype is exact(x.dtype) is x.dtype
    ):
        total = None  # a·[u ‖ v] is a₁·u + a₂·v
        for part in value.parts:
            part = rowwise.rowwise(node, {x: part}) if part.rows else _summed(axes, node, part)
            total = part if total is None else combine(("add", 0, 1), [total, part], node.dtype)
        return total  # type: ignore[return-value]
    return _summed(axes, node, x.term())


def _summed(axes: list[int], node: Node, term: Term) -> Term:
    x, fuser = node.inputs[0], node.trace.fuser
    order = argument(node, 1, "p", "ord")
    euclidean = (
        node.name in ("norm", "vector_norm") and order in (None, 2, "fro") and len(axes) == 1
    )
    fusable = term.rows is None and term.dtype is node.dtype and node.dtype.is_floating_point
    if not fusable or not (
        node.name in ("sum", "mean") or (euclidean and not rowwise.risky(node, {x: term}))
    ):
        return rowwise.rowwise(node, {x: term})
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
    kind, cosine = aligned(node), node.name == "cosine_similarity"
    pair = given(node, Node)
    [axis] = axes_of(argument(node, 2, "dim", default=1 if cosine else None), pair[0].sample.dim())
    require(axis >= len(SAMPLE[kind]))
    alike = len(pair) == 2 and len({(x.kind, x.shape, x.dtype) for x in pair}) == 1
    if cosine and alike and kind != NODES and pair[0].dtype in (torch.float32, torch.float64):
        return accept(node, kind, partial(_cosine, axis - pair[0].lead))
    return accept(node, kind, rowwise.rowwise)


def _cosine(axis: int, node: Node) -> Term:
    """The dot product of unit vectors, each of which is made where its features are."""
    fuser, terms = node.trace.fuser, rowwise.terms_of(node)
    if rowwise.risky(node, terms):
        return rowwise.rowwise(node, terms)

    def unit(x: Tensor) -> Tensor:
        size = torch.linalg.vector_norm(x, dim=axis + 1, keepdim=True)
        least = argument(node, 3, "eps", default=1e-8)
        return x / (size + (size.clamp(min=least) - size).detach())  # torch's gradient ignores eps

    units = [rowwise.rowwise(node, {x: terms[x]}, unit) for x in node.inputs]
    product = combine(("mul", 0, 1), units, node.dtype)
    kept = (*product.shape[:axis], 1, *product.shape[axis + 1 :])
    return fuser.term("e", fuser.run(product, "e", shape=kept).squeeze(axis + 1))


@rule("layer_norm rms_norm")
def _normalise(node: Node) -> Node:
    x = subject(node)
    require(len(argument(node, 1, "normalized_shape")) <= len(x.shape))
    return accept(node, x.kind, rowwise.rowwise)


@rule("prelu")
def _prelu(node: Node) -> Node:
    x = subject(node)
    require(
        node.args[1].numel() == 1 or (x.lead == 1 and x.shape)
    )  # it has a slope for each of dim 1
    return accept(node, x.kind, rowwise.rowwise)


@rule("gru_cell lstm_cell")
def _cell(node: Node) -> Any:
    rows = flattened(node.args[:2])  # the input and the state; the rest are weights
    require(all(type(x) is Node for x in rows) and rows == given(node, Node))
    require(all(x.kind == rows[0].kind and x.lead == len(x.shape) == 1 for x in rows))
    return accept(node, rows[0].kind, rowwise.rowwise)
