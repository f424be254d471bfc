"""Rules for functions along an axis: of the features, or of a mailbox's messages."""

from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.lowering import algebra, reductions, rowwise
from minidgl.lowering.arguments import flattened
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    NODES,
    SAMPLE,
    Node,
    Refused,
)
from minidgl.lowering.rules.pointwise import elementwise
from minidgl.lowering.rules.table import (
    accept,
    adopt_rows,
    aligned,
    argument,
    axes_of,
    derived,
    given,
    require,
    rule,
    subject,
)
from minidgl.lowering.terms import Concat, Step, Term, combine, exact, plus

# Where the axis is among the arguments, and its default.
_AXIS = dict.fromkeys(("norm", "vector_norm", "roll", "repeat_interleave"), (2, None)) | {
    "normalize": (2, 1), "glu": (1, -1), "sort": (1, -1), "argsort": (1, -1), "topk": (2, -1),
}  # fmt: skip


@rule("""
    sum mean max min amax amin var std prod logsumexp softmax log_softmax norm vector_norm normalize
    glu cumsum cumprod argmax argmin any all flip roll sort argsort topk repeat_interleave softmin
""")
def _along(node: Node) -> Any:
    if node.name in ("max", "min") and isinstance(argument(node, 1, "other"), Node | Tensor):
        return elementwise(node)
    x, (position, default) = subject(node), _AXIS.get(node.name, (1, None))
    axes = argument(node, position, "dim", "dims", "axis", default=default)
    axes = axes_of(
        flattened(node.args[1:]) if node.name == "flip" and node.args[1:] else axes, x.sample.dim()
    )
    if (
        axes[0] >= x.lead
        and node.name == "normalize"
        and x.kind != NODES
        and not node.kwargs.get("out")
    ):
        size = derived(node, torch.norm, x, argument(node, 1, "p", default=2.0), axes, keepdim=True)
        least = derived(node, torch.clamp_min, size, argument(node, 3, "eps", default=1e-12))
        return derived(node, torch.div, x, least)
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
    if delicate and not fuser.computed({node: node.inputs[0].term()})[node].is_finite:
        raise Refused(f"{node.name}: its values are not all finite", node.line)
    result = reductions.reduce(fuser, node.inputs[0].value(), node.name, node.dtype, **options)
    name, shape = node.name, node.shape

    def shaped() -> Tensor:
        out = getattr(result(), name)([axis - 1 for axis in also]) if also else result()
        return out if out.shape[1:] == shape else out.reshape(-1, *shape)

    return fuser.awaited("v", node, shaped)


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
            total = plus(total, part)
        return total  # type: ignore[return-value]
    return _summed(axes, node, x.term())


def _summed(axes: list[int], node: Node, term: Term) -> Term:
    x, fuser = node.inputs[0], node.trace.fuser
    order = argument(node, 1, "p", "ord")
    euclidean = (
        node.name in ("norm", "vector_norm") and order in (None, 2, "fro") and len(axes) == 1
    )
    fusable = term.rows is None and term.dtype is node.dtype and node.dtype.is_floating_point
    kept = tuple(1 if axis + x.lead in axes else size for axis, size in enumerate(term.shape))
    if fusable and node.name == "sum" and term.pending:
        step = rowwise.step_of(node, {x: term})
        if moved := algebra.contraction(fuser, term, kept, step, node.shape, node.origin):
            return moved
    if (
        not fusable
        or term.big
        or not (
            node.name in ("sum", "mean")
            or (euclidean and not rowwise.risky(node, fuser.computed({x: term})))
        )
    ):
        return rowwise.rowwise(node, {x: term})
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
    if any(term.big for term in terms.values()) or rowwise.risky(node, fuser.computed(terms)):
        return rowwise.rowwise(node, terms)

    unit = partial(_unit, axis + 1, argument(node, 3, "eps", default=1e-8))
    units = [
        rowwise.rowwise(node, {x: terms[x]}, Step(unit, terms[x]), shape=x.shape)
        for x in node.inputs
    ]
    product = combine(("mul", 0, 1), units, node.dtype)
    kept = (*product.shape[:axis], 1, *product.shape[axis + 1 :])
    return fuser.term("e", fuser.run(product, "e", shape=kept).squeeze(axis + 1))


def _unit(axis: int, least: float, x: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(x, dim=axis, keepdim=True)
    return x / (size + (size.clamp(min=least) - size).detach())  # torch's gradient ignores eps


@rule("layer_norm rms_norm")
def _normalise(node: Node) -> Node:
    x = subject(node)
    require(len(argument(node, 1, "normalized_shape")) <= len(x.shape))
    return accept(node, x.kind, rowwise.rowwise)


@rule("batch_norm")
def _with_running_statistics(node: Node) -> Node:
    x = subject(node)
    require(node.func is F.batch_norm and not argument(node, 5, "training"))
    require(x.lead == 1 and x.shape)
    return accept(node, x.kind, rowwise.rowwise)


@rule("group_norm pad pairwise_distance one_hot")
def _within_rows(node: Node) -> Node:
    x = node.args[0]
    require(
        type(x) is Node and x.kind != ACROSS and all(y.kind == x.kind for y in given(node, Node))
    )
    if node.name == "pad":
        require(len(argument(node, 1, "pad")) <= 2 * len(x.shape))
    elif node.name == "one_hot":  # without a number of classes, the largest id decides
        count = argument(node, 1, "num_classes", default=-1)
        require(x.kind == EDGES and x.dtype is torch.int64 and node.trace.holds_ids(x, count))
        x.sample = torch.zeros_like(x.sample)
    elif node.name == "pairwise_distance":
        require(x.shape and type(node.args[1]) is Node and len(node.args[1].shape) == len(x.shape))
    else:
        require(x.lead == 1 and subject(node).shape)
    return accept(node, x.kind, rowwise.rowwise)


@rule("prelu")
def _prelu(node: Node) -> Node:
    x = subject(node)
    require(
        node.args[1].numel() == 1 or (x.lead == 1 and x.shape)
    )  # it has a slope for each of dim 1
    return accept(node, x.kind, rowwise.rowwise)


@rule("bilinear")
def _bilinear(node: Node) -> Node:
    adopt_rows(node, 2)
    a, b = node.args[:2]
    require(given(node, Node) == [a, b] and a.kind == b.kind != ACROSS and a.shape)
    return accept(node, a.kind, rowwise.rowwise)


@rule("gru_cell lstm_cell")
def _cell(node: Node) -> Any:
    adopt_rows(node, 2)
    rows = flattened(node.args[:2])  # the input and the state; the rest are weights
    require(all(type(x) is Node for x in rows) and rows == given(node, Node))
    require(all(x.kind == rows[0].kind and x.lead == len(x.shape) == 1 for x in rows))
    return accept(node, rows[0].kind, rowwise.rowwise)
