"""Rules for joins and matrix products."""

from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.lowering import algebra, rowwise
from minidgl.lowering.arguments import flattened
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    NODES,
    SAMPLE,
    Node,
)
from minidgl.lowering.rules.table import (
    accept,
    aligned,
    argument,
    axes_of,
    derived,
    given,
    on_edges,
    probe,
    require,
    rule,
    subject,
)
from minidgl.lowering.rules.views import rearrange_term
from minidgl.lowering.terms import (
    Concat,
    Later,
    Product,
    Step,
    Term,
    combine,
    is_finite,
    is_narrow,
    plus,
)
from minidgl.ops.dense import linear

SCRAP = 16  # features on an edge that are too few for a product of their own


@rule("cat concat=cat concatenate=cat stack")
def _join(node: Node) -> Node:
    kind = aligned(node, broadcasts=False)
    rank = given(node, Node)[0].sample.dim() + (node.name == "stack")
    [axis] = axes_of(argument(node, 1, "dim", "axis", default=0), rank)
    require(axis >= len(SAMPLE[kind]))

    def lower(node: Node) -> Term | Concat:
        alike = all(x.dtype is node.dtype for x in node.inputs)
        if kind == NODES or node.name == "stack" or axis != rank - 1 or not alike:
            return rowwise.rowwise(node)
        values = [x.value() for x in node.inputs]
        return Concat(
            [part for x in values for part in (x.parts if isinstance(x, Concat) else [x])]
        )

    return accept(node, kind, lower)


@rule("hstack column_stack dstack")
def _join_along(node: Node) -> Node:
    """`cat`, along an axis that the name gives."""
    parts, axis = list(argument(node, 0, "tensors")), 2 if node.name == "dstack" else 1
    for i, x in enumerate(parts):
        rank = (x.sample if type(x) is Node else x).dim()
        if rank == axis and node.name != "hstack":
            parts[i] = derived(node, torch.unsqueeze, x, axis) if type(x) is Node else x[..., None]
    return derived(node, torch.cat, parts, axis)


@rule("linear")
def _linear(node: Node) -> Node:
    x = subject(node)
    bias = argument(node, 2, "bias")
    require(x.shape and (bias is None or bias.dim() <= 1))
    return accept(node, x.kind, partial(_split_product, argument(node, 1, "weight"), bias))


def _split_product(weight: Tensor, bias: Tensor | None, node: Node) -> Term:
    """W [a ‖ b] = W₁ a + W₂ b. Never W (a - b) = W a - W b, which cancels badly."""
    x = node.inputs[0]
    value = x.value()
    # In half precision, each part would be rounded before they cancel.
    if not isinstance(value, Concat) or node.dtype not in algebra.FLOATS or _is_sparse(node, value):
        return _product(node, rowwise.terms_of(node)[x], weight, bias)
    parts = zip(value.parts, weight.split([part.shape[-1] for part in value.parts], -1))
    groups: dict[Any, list[tuple[Term, Tensor]]] = {"u": [], "v": []}
    for i, (part, columns) in enumerate(parts):  # one product for each end, and one for all scraps
        end = part.rows.place if part.rows else "e"
        key = end if end in "uv" or prod(part.shape) <= SCRAP else i
        groups.setdefault(key, []).append((part, columns))
    total = None
    for group in filter(None, groups.values()):
        part, columns = group[0]
        if len(group) > 1:
            part = node.trace.fuser.joined([x for x, _ in group])
            columns = torch.cat([w for _, w in group], -1)
        total = plus(total, _product(node, part, columns, bias if total is None else None))
    return total  # type: ignore[return-value]


def _is_sparse(node: Node, value: Concat) -> bool:
    """Whether the product is needed on the edges anyway, and the nodes are hardly fewer."""
    topology = node.trace.fuser.topology
    stored = any(not part.rows or part.rows.place == "e" for part in value.parts)
    crowded = 5 * min(topology.num_src, topology.num_dst) > 4 * topology.num_edges
    return crowded and stored and not is_narrow(node.shape)


def _product(node: Node, x: Term, weight: Tensor, bias: Tensor | None) -> Term:
    fuser, rows, terms = node.trace.fuser, x.rows, {node.inputs[0]: x}
    others = [weight] if bias is None else [weight, bias]
    if isinstance(rows, Later) and rows.pending and rows.lookup:
        table, kinds = rows.lookup
        if len(table) <= len(kinds) and is_finite(table) and not is_narrow(node.shape):
            return algebra.lookup(fuser, F.linear(table.clone(), *others), kinds, node.origin)
    step, product = Step(linear, x, *others), None
    if prod(x.shape) == weight.shape[-1] and not (rows and rows.place != "e"):
        bias = None if bias is None else bias.expand(node.shape)[None]
        product = Product(x, weight.t().reshape(-1, *node.shape), bias)
    return rowwise.rowwise(node, terms, step, product)


@rule("matmul __matmul__=matmul mm bmm mv")
def _matmul(node: Node) -> Node:
    require(len(node.args) == 2)
    a, b = node.args
    if type(a) is Node and isinstance(b, Tensor) and b.dim() <= 2:
        require(subject(node).shape)
        return accept(node, a.kind, partial(_split_product, b.t(), None))
    if type(a) is Node and a.kind == ACROSS:  # weights times a mailbox
        require(type(b) is Node and b.kind == MAILBOX and len(b.shape) == 1 and a.dtype is b.dtype)
        require(a.dtype.is_floating_point and probe(node, NODES).dtype is a.dtype)
        return accept(node, NODES, partial(_contract, ["nd", "ndf", "nf"]))
    if type(a) is Node and type(b) is Node and (a.kind, b.kind) == (MAILBOX, NODES):  # scores
        require(len(a.shape) == 1 and b.shape[1:] == (1,) and a.dtype.is_floating_point)
        require(probe(node, MAILBOX).dtype is a.dtype is b.dtype)
        return accept(node, MAILBOX, partial(_contract, ["ndf", "nfk", "ndk"]))
    kind = aligned(node)
    require(
        all(len(x.shape) >= 2 for x in given(node, Node))
        and len({x.kind for x in given(node, Node)}) == 1
    )
    if len(given(node, Node)) == 2 and kind == EDGES and len(node.args[0].shape) == 2:
        thin = node.args[0].shape[0] == 1 or node.args[1].shape[1] == 1
        if thin and probe(node, kind).dtype is a.dtype is b.dtype and a.dtype.is_floating_point:
            return accept(node, kind, partial(_contract, ["nij", "njk", "nik"]))
    return accept(node, kind, rowwise.rowwise)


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
        if type(x) is Node:  # beside a mailbox there may be rows of nodes
            require(x.kind != ACROSS and label.startswith(lead[: x.lead]))
            require(x.kind == first.kind or lead[1] not in label)
    node.args = (equation, *operands)
    kind = first.kind if out.startswith(lead) else NODES
    require(out.startswith(lead[0]) and (kind == first.kind or lead[1] not in out))
    pair = len(operands) == 2 and all(type(x) is Node for x in operands) and first.kind != NODES
    fusable = pair and (set(labels[0]) <= set(labels[1]) or set(labels[1]) <= set(labels[0]))
    if (
        fusable
        and probe(node, kind).dtype is operands[0].dtype is operands[1].dtype
        and first.dtype.is_floating_point
    ):
        return accept(node, kind, partial(_contract, labels))
    require(all(x.kind == kind for x in given(node, Node)))
    return accept(node, kind, rowwise.rowwise)


def _contract(labels: list[str], node: Node) -> Term:
    """The product of two terms, with axes named as in `einsum`, summed in the same pass."""
    fuser, terms = (
        node.trace.fuser,
        rowwise.terms_of(node) if node.kind == EDGES else {x: x.term() for x in node.inputs},
    )
    leads = [{ACROSS: 2}.get(x.kind, x.lead) for x in (*node.inputs, node)]
    *inputs, out = [label[lead:] for label, lead in zip(labels, leads)]
    axes = list(dict.fromkeys(out + "".join(inputs)))

    factors = [
        rearrange_term(node, terms[x], partial(_arranged, label, axes))
        for x, label in zip(node.inputs, inputs)
    ]
    product, place = combine(("mul", 0, 1), factors, node.dtype), "v" if node.kind == NODES else "e"
    kept = tuple(size if axis in out else 1 for axis, size in zip(axes, product.shape))
    if node.kind == EDGES:
        step = rowwise.step_of(node, terms)
        if moved := algebra.contraction(fuser, product, kept, step, node.shape, node.origin):
            return moved
        if product.big or rowwise.risky(node, fuser.computed(terms)):
            return rowwise.rowwise(node, terms, step)
    result, shape = fuser.request(product, place, shape=kept), node.shape
    return fuser.awaited(place, node, lambda: result().view(-1, *shape))


def _arranged(label: str, axes: list[str], x: Tensor) -> Tensor:
    x = x.permute(0, *[1 + label.index(axis) for axis in axes if axis in label])
    return x[(slice(None), *[slice(None) if axis in label else None for axis in axes])]
