"""Rules for views, which move numbers within a row and compute nothing."""

from collections.abc import Callable
from copy import copy
from functools import partial
from math import prod
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from minidgl.core.formula import Shape
from minidgl.lowering import rowwise
from minidgl.lowering.arguments import flattened
from minidgl.lowering.fuser import reshape
from minidgl.lowering.lazy import (
    ACROSS,
    EDGES,
    MAILBOX,
    NODES,
    SAMPLE,
    Node,
)
from minidgl.lowering.rules.lookups import looked_up
from minidgl.lowering.rules.table import (
    RULES,
    UNCHANGED,
    accept,
    argument,
    axes_of,
    derived,
    given,
    probe,
    require,
    rule,
    subject,
)
from minidgl.lowering.terms import Concat, Piece, Step, Term, is_narrow


@rule("view reshape")
def _reshape(node: Node) -> Node:
    x, trace = subject(node), node.trace
    shape = flattened(node.args[1:] or node.kwargs["shape"])
    if x.kind == EDGES and type(shape[0]) is int and shape[0] == trace.fuser.topology.num_edges:
        shape[0] = -1 if -1 not in shape else 2
        rest = probe(Node(trace, node.func, (x, shape), {}), EDGES).shape[1:]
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
    return accept(node, x.kind, _reshaped, view=True, sizes=True)


@rule("detach")
def _detach(node: Node) -> Node:
    x = subject(node)
    return accept(node, x.kind, lambda node: node.trace.fuser.detached(x.term()), view=True)


@rule("contiguous")
def _contiguous(node: Node) -> Any:
    x = subject(node)
    return UNCHANGED if probe(node, x.kind) is x.sample else accept(node, x.kind, _reshaped)


@rule("unsqueeze squeeze flatten unflatten")
def _regroup(node: Node) -> Node:
    x = subject(node)
    if node.name == "squeeze" and len(node.args) + len(node.kwargs) == 1:  # every axis of size 1
        require(x.kind == EDGES and node.trace.fuser.topology.num_edges > 1)
        return accept(node, EDGES, _reshaped, view=True)
    axes = axes_of(
        argument(node, 1, "dim", "start_dim"), x.sample.dim() + (node.name == "unsqueeze")
    )
    if node.name == "unsqueeze" and x.kind == MAILBOX and axes == [1] and not x.shape:
        return accept(node, ACROSS, lambda node: x.term(), view=True)
    require(axes[0] >= x.lead)
    return accept(node, x.kind, _reshaped, view=True)


def _reshaped(node: Node) -> Term | Concat:
    """Axes of size 1 can come and go in any formula; other changes need whole operands."""
    fuser, value = node.trace.fuser, node.inputs[0].value()
    if node.shape == node.inputs[0].shape:
        return value
    term = node.inputs[0].term()
    if term.rows or [n for n in term.shape if n != 1] != [n for n in node.shape if n != 1]:
        return rearrange_term(node, term, partial(reshape, node.shape))

    def moved(shape: Shape) -> Shape:
        padded = (1,) * (len(term.shape) - len(shape)) + shape
        sizes = iter([own for own, size in zip(padded, term.shape) if size != 1])
        return tuple(1 if size == 1 else next(sizes) for size in node.shape)

    operands = [fuser.reshaped(x, moved(x.shape)) for x in term.operands]
    return term.changed(partial(reshape, node.shape), operands, node.shape)


def rearrange_term(node: Node, term: Term, change: Callable[[Tensor], Tensor]) -> Term:
    """`change`, which moves numbers within a row, applied to each operand."""
    fuser = node.trace.fuser
    if not all(x.shape == term.shape or prod(x.shape) == 1 for x in term.operands) or all(
        x.shape != term.shape for x in term.operands
    ):
        term = fuser.single(term)
        if not is_narrow(term.shape) and not term.pending:
            node.note("it rearranges features that were broadcast")
    operands = [
        fuser.rearranged(x, change) if x.shape == term.shape else fuser.reshaped(x, ())
        for x in term.operands
    ]
    shape = next(new.shape for new, old in zip(operands, term.operands) if old.shape == term.shape)
    return term.changed(change, operands, shape)


def _prepared(node: Node) -> tuple[Term, Callable[..., Any]]:
    """The term that a view is taken of, and the call that takes it."""
    term = node.inputs[0].term()
    # It may not be finite, and then the columns that a slice drops put NaN into gradients.
    if term.pending or (term.step and not term.is_finite):
        term = node.trace.fuser.single(term)
    return term, rowwise.step_of(node, {node.inputs[0]: term}, cast=False).call


def _rearranged(node: Node) -> Term:
    return rearrange_term(node, *_prepared(node))


def _piece(shared: list[Any], node: Node) -> Term:
    """The pieces of one call share what is `_prepared`, for as long as their input is the same."""
    if type(node.func) is not Piece:
        return _rearranged(node)
    source = node.inputs[0].term()
    if not shared or shared[0] is not source:
        whole = copy(node)
        whole.func = node.func.cut
        shared[:] = source, *_prepared(whole)
    _, term, cut = shared
    return rearrange_term(node, term, Piece(cut, node.func.number))


@rule("transpose swapaxes=transpose permute")
def _permute(node: Node) -> Node:
    x, axes = subject(node), flattened(node.args[1:])
    rank = x.sample.dim()
    axes = [axes_of(axis, rank)[0] for axis in axes]
    if node.name == "transpose":
        swapped = {axes[0]: axes[1], axes[1]: axes[0]}
        axes = [swapped.get(axis, axis) for axis in range(rank)]
    if x.kind == MAILBOX and axes == [0, 2, 1] and x.shape == (1,):
        return accept(
            node,
            ACROSS,
            lambda node: rearrange_term(node, x.term(), lambda w: w.squeeze(1)),
            view=True,
        )
    require(axes[: x.lead] == list(range(x.lead)))
    return accept(node, x.kind, _rearranged, view=True)


RULES[Tensor.mT.__get__] = "mT", lambda node: derived(node, torch.transpose, node.args[0], -2, -1)  # type: ignore[attr-defined]


@rule("chunk split unbind narrow select")
def _cut(node: Node) -> Any:
    x, position = subject(node), 2 if node.name in ("chunk", "split") else 1
    require(not given(node, Tensor))
    require(axes_of(argument(node, position, "dim", default=0), x.sample.dim())[0] >= x.lead)
    return accept(node, x.kind, partial(_piece, []), view=True)


@rule("__getitem__")
def _index(node: Node) -> Node:
    if isinstance(node.args[0], Tensor):  # table[kind], or table[kind, :]
        first, *rest = node.args[1] if type(node.args[1]) is tuple else [node.args[1]]
        require(all(i is ... or (type(i) is slice and i == slice(None)) for i in rest))
        return looked_up(node, node.args[0], first)
    x, index = subject(node), node.args[1]
    index = list(index) if type(index) is tuple else [index]
    require(
        not given(node, Tensor)
        and all(i is None or i is ... or type(i) in (int, slice) for i in index)
    )
    taken = sum(i is not None and i is not ... for i in index)
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (x.sample.dim() - taken)
    require(index[: x.lead] == [slice(None)] * x.lead)
    only_adds_axes = all(i is None or i == slice(None) for i in index)
    return accept(node, x.kind, _reshaped if only_adds_axes else _rearranged, view=True)


@rule("expand expand_as repeat")
def _expand(node: Node) -> Node | Tensor:
    """Along features; or a `(nodes, 1, ...)` tensor along the messages."""
    x, trace, repeats = node.args[0], node.trace, node.name == "repeat"
    if node.name == "expand_as" and isinstance(x, Tensor) and node.args[1].kind == EDGES:
        return x.expand(*trace.lead(EDGES), *node.args[1].shape)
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
        term, expand = rowwise.terms_of(node)[x], methodcaller("expand", -1, *node.shape)
        if all(old in (1, new) for old, new in zip(term.shape, node.shape)):
            if term.rows is None or term.rows.place == "e":
                return term.changed(expand, term.operands, node.shape)
            return Term.of(trace.fuser.rearranged(term.rows, expand))
        return rowwise.rowwise(
            node, {x: term}, Step(methodcaller("repeat", 1, *shape[node.lead :]), term)
        )

    return accept(node, kind, lower, view=not repeats, sizes=True)
