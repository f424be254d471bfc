"""An RNN, GRU or LSTM over every node's mailbox at once.

With the nodes in order of falling degree, those that still have a message at step t are a
prefix, as in a packed sequence. Between two distinct degrees the prefix does not change, so
those steps are one dense call of torch's. (Its own packed form has a quadratic backward pass.)
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.base import check_option
from minidgl.core.topology import Topology
from minidgl.ops.operands import check_operand


class Packing(NamedTuple):
    """The edges step by step, and within a step by falling degree of their destination."""

    nodes: Tensor  # by falling degree
    blocks: list[tuple[int, int]]  # (steps, nodes) of each dense call
    eids: tuple[Tensor, Tensor]  # reading each mailbox forwards, and backwards


def recur(
    kind: str,
    topology: Topology,
    x: Tensor,
    place: str,
    state: Sequence[Tensor] | None,
    weights: Sequence[Tensor],
    bias: bool = True,
    layers: int = 1,
    bidirectional: bool = False,
    outputs: bool = False,
) -> tuple[Tensor | None, ...]:
    """`torch.<kind>` over each mailbox: `(outputs, h_n)`, and for an LSTM `(outputs, h_n, c_n)`.

    The messages are the rows of `x`, `(rows, features)`, at `place`. `state` is `[h_0]` or
    `[h_0, c_0]`, by default zeros. States are `(layers * directions, num_dst, hidden)`, and a node
    without in-edges keeps its first. The outputs, a row per edge, are None unless asked for.
    """
    check_option("kind", kind, ("rnn_tanh", "rnn_relu", "gru", "lstm"))
    check_operand(topology, x, place, "x")
    packing, directions = topology.cached("v", _pack), 1 + bidirectional
    if state is None:
        sizes = [weights[1].shape[1]] + [weights[1].shape[0] // 4] * (kind == "lstm")
        state = [x.new_zeros(layers * directions, topology.num_dst, size) for size in sizes]
    else:
        state = [s.index_select(1, packing.nodes) for s in state]

    # One call runs a whole stack of layers, unless each needs both directions of the one below.
    stages, depth = (layers, 1) if bidirectional else (1, layers)
    finals, each = [], len(weights) // (stages * directions)
    for stage in range(stages):
        on_edges = []
        for i, eids in enumerate(packing.eids[:directions], stage * directions):
            step = partial(_block, kind, weights[i * each : (i + 1) * each], bias, depth)
            packed = x.index_select(0, eids if place == "e" else topology.ends(place)[eids].long())
            first = [s[i * depth : (i + 1) * depth] for s in state]
            outs, last = _scan(step, packed, first, packing.blocks)
            finals.append(last)
            if outputs or stage < stages - 1:
                on_edges.append(_unsorted(torch.cat(outs), 0, eids))
        if on_edges:
            x, place = torch.cat(on_edges, 1), "e"
    last = [_unsorted(torch.cat(s), 1, packing.nodes) for s in zip(*finals)]
    return x if outputs else None, *last


def _scan(
    step: Callable[..., Sequence[Tensor]], packed: Tensor, state: Sequence[Tensor], blocks: list
) -> tuple[list[Tensor], list[Tensor]]:
    """The packed outputs, in pieces, and each node's state after its last message."""
    outs, finished = [state[0].new_zeros(0, state[0].shape[2])], []
    for x, (steps, nodes) in zip(packed.split([a * b for a, b in blocks]), blocks):
        state, rest = zip(*[s.split([nodes, s.shape[1] - nodes], 1) for s in state])
        out, *state = step(x.unflatten(0, (steps, nodes)), [s.contiguous() for s in state])
        outs.append(out.flatten(0, 1))
        finished.append(rest)
    return outs, [torch.cat(parts, 1) for parts in zip(state, *reversed(finished))]


def _block(
    kind: str, weights: Sequence[Tensor], bias: bool, layers: int, x: Tensor, state: list[Tensor]
) -> Sequence[Tensor]:
    first, training = state if kind == "lstm" else state[0], torch.is_grad_enabled()
    return getattr(torch, kind)(x, first, weights, bias, layers, 0.0, training, False, False)


def _unsorted(x: Tensor, dim: int, order: Tensor) -> Tensor:
    return torch.empty_like(x).index_copy_(dim, order, x)


def _pack(topology: Topology, end: str) -> Packing:
    degrees, nodes = topology.degrees(end).sort(descending=True, stable=True)
    active = len(nodes) - degrees.bincount().cumsum(0)[:-1]  # nodes with a message at each step
    step = torch.repeat_interleave(active)
    node = nodes[torch.arange(len(step), device=step.device) - (active.cumsum(0) - active)[step]]
    indptr, _, eids = topology.compressed(end)
    sizes, steps = active.unique_consecutive(return_counts=True)
    forwards, backwards = eids[indptr[node] + step], eids[indptr[node + 1] - 1 - step]
    blocks = list(zip(steps.tolist(), sizes.tolist()))
    return Packing(nodes, blocks, (forwards.long(), backwards.long()))
