"""Rules for a table that is indexed by a field: `W[kind]`, `Embedding`, `index_select`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.lowering import algebra, rowwise
from minidgl.lowering.lazy import EDGES, Node
from minidgl.lowering.rules.table import accept, argument, require, rule
from minidgl.lowering.terms import Term, is_narrow


@rule("embedding")
def _embedding(node: Node) -> Node:
    options = "max_norm", "scale_grad_by_freq", "sparse"
    require(node.func is not torch.embedding and len(node.args) == 2)
    require(not any(node.kwargs.get(option) for option in options))
    return looked_up(node, node.args[1], node.args[0], node.kwargs.get("padding_idx"))


@rule("index_select")
def _index_select(node: Node) -> Node:
    require(argument(node, 1, "dim") == 0)
    return looked_up(node, node.args[0], argument(node, 2, "index"))


def looked_up(node: Node, table: Tensor, index: Any, padding: int | None = None) -> Node:
    require(isinstance(table, Tensor) and type(index) is Node and index.kind == EDGES)
    require(table.is_floating_point() and index.dtype in (torch.int64, torch.int32))
    require(node.trace.holds_ids(index, len(table)))
    index.sample = torch.zeros_like(index.sample)
    return accept(node, EDGES, partial(_lower, table, padding))


def _lower(table: Tensor, padding: int | None, node: Node) -> Term:
    fuser, [index] = node.trace.fuser, node.inputs
    term = index.term()
    at_nodes = term.rows and term.rows.place != "e" and table.dim() <= 2
    if at_nodes or is_narrow(node.shape) or term.shape not in ((), (1,)):
        return rowwise.rowwise(node)
    if padding is not None:  # that row learns nothing
        row = torch.tensor([padding % len(table)], device=table.device)
        table = table.index_copy(0, row, table[row].detach())
    table = table.reshape(len(table), *node.shape)
    kinds = fuser.stored(term).operands[0].full.reshape(-1)
    return algebra.lookup(fuser, table, kinds, node.origin)
