"""Message passing across relations: one at a time and then combined, or all as one graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl import ops
from minidgl.base import DGLError, check_option, is_all
from minidgl.core import engine
from minidgl.core.frame import Frame
from minidgl.core.udf import MessageFn, NodeFn, Selection
from minidgl.diagnostics.user_functions import check_pair
from minidgl.function import Message, Reduce, copy_e
from minidgl.methods.views import OfType
from minidgl.ops.operands import check_operand
from minidgl.ops.traced import degrees
from minidgl.structure.extract import edges_of, take
from minidgl.structure.typed_state import DST, Etype, Typed, typed
from minidgl.typing import IdsByType

if TYPE_CHECKING:
    from minidgl.graph import Graph


class CrossReducer:
    """Combines the results that several relations have for one key, such as a node type.

    `how` is `sum`, `mean`, `max` or `min`, which fold each result in as it comes and so hold only
    one; `stack`, on axis 1; or a function of the list of them.

    >>> import torch
    >>> cross = CrossReducer("max")
    >>> cross.add("user", torch.tensor([1, 5]))
    >>> cross.add("user", torch.tensor([3, 2]))
    >>> cross.results()
    {'user': tensor([3, 5])}
    """

    def __init__(self, how: str | Callable[[list[Tensor]], Tensor]) -> None:
        if not callable(how):
            check_option("cross_reducer", how, ("sum", "mean", "max", "min", "stack"))
        self.how = how
        self._results: dict[Any, Any] = {}
        self._dtypes: dict[Any, list[torch.dtype]] = {}
        self._present: dict[Any, Tensor | None] = {}

    def add(self, key: Hashable, x: Tensor, present: Tensor | None = None) -> None:
        """One more result. For `max` and `min`, only its rows that are `present` compete."""
        old, how = self._results.get(key), self.how
        if present is not None:
            present = present.view(-1, *[1] * (x.dim() - 1))
        first = x if old is None or callable(how) else old[0] if how == "stack" else old
        if first.shape != x.shape:
            raise DGLError(
                f"The relations' results for {key!r} have the shapes {tuple(first.shape)} and "
                f"{tuple(x.shape)}, but {how!r} needs them alike."
            )
        dtypes = self._dtypes.setdefault(key, [])
        dtypes.append(x.dtype)
        if callable(how) or how == "stack":
            new: Any = [*(old or ()), x]
        elif old is None:
            new, self._present[key] = x, present
        elif how in ("sum", "mean"):
            wide = torch.float32 if x.is_floating_point() else torch.int64  # or a sum could stall
            wide = torch.promote_types(torch.promote_types(old.dtype, x.dtype), wide)
            new = old.to(wide) + x
        else:  # on a tie the first keeps the gradient, and NaN wins, as in `torch.max`
            better, seen = (x > old if how == "max" else x < old) | x.isnan(), self._present[key]
            better = better if seen is None else better | ~seen
            new = torch.where(better if present is None else better & present, x, old)
            self._present[key] = None if seen is None or present is None else seen | present
        self._results[key] = new

    def results(self) -> dict[Any, Tensor]:
        """The combined result for each key."""
        found = {}
        for key, x in self._results.items():
            dtypes = self._dtypes[key]
            if callable(self.how):
                x = self.how(x)
            elif self.how == "stack":
                x = torch.stack(x, 1)
            elif len(dtypes) > 1:
                x = x / len(dtypes) if self.how == "mean" else x
                dtype = reduce(torch.promote_types, dtypes)
                x = x.to(dtype) if dtype.is_floating_point else x
            found[key] = x
        return found


def multi_update_all(g: Graph, etype_dict: Any, how: Any, update: NodeFn | None) -> None:
    """See `Graph.multi_update_all`."""
    whole = typed(g.state)
    if not isinstance(etype_dict, Mapping):
        raise DGLError(f"etype_dict must be a dict by relation, of {list(whole.relations)}.")
    given = whole.by_etype(etype_dict, "etype_dict", shared=True)
    crosses = {ntype: CrossReducer(how) for ntype in {etype[2]: None for etype in given}}
    reaching = [etype[2] for etype in given]
    for etype in [e for e in whole.relations if e in given] if how == "stack" else given:
        if not isinstance(given[etype], Sequence) or len(given[etype]) not in (2, 3):
            raise DGLError(
                f"The entry for {etype} must be (message, reduce) or (message, reduce, update), "
                f"but is {given[etype]!r}."
            )
        message, reducer, *own_update = given[etype]
        update_one = own_update[0] if own_update else None
        on = g[etype]._whole()
        fields, present = engine.update_all(on, message, reducer, update_one), None
        if isinstance(reducer, Reduce) and reducer.name == how in ("max", "min") and not update_one:
            present = degrees(on.topology, "v") > 0  # the 0 of a node without messages is no value
        if callable(how) and reaching.count(etype[2]) == 1:  # DGL does not call it on one result
            crosses[etype[2]].how = "sum"
        for field, x in fields.items():
            crosses[etype[2]].add(field, x, present)
    for ntype, cross in crosses.items():
        frame = g.state.frame(g.state.node_place(ntype, "v"))
        frame.write(cross.results())
        if update is not None:
            ids = partial(g.dstnodes, ntype)
            frame.write(engine.apply_nodes(frame, update, ids, OfType(g, ntype)))


def update_all(g: Graph, message: MessageFn, reducer: NodeFn, update: NodeFn | None) -> None:
    """`update_all` with each node's in-edges of all relations as one mailbox."""
    check_pair(message, reducer)
    whole, results = typed(g.state), []
    for key, etypes in _by_end(whole, having(whole, message), 1).items():
        topology, sources, _ = whole.merged(etypes)
        frames, sent = [whole.frame(etype) for etype in etypes], message
        if not isinstance(message, Message):  # each relation's fields may be of its own kind
            for i, etype in enumerate(etypes):
                fields = engine.apply_edges(g[etype]._whole(), message)
                frames[i] = frames[i].empty(frames[i].rows, f"the messages of {etype}")
                frames[i].write(fields)
            field = getattr(reducer, "msg_field", None)
            sent = _edge_fields if field is None else copy_e(field, field)
        src, dst = _end_to_end([whole.nodes[key] for key in sources]), whole.nodes[key]
        graph = g[etypes[0]] if len(etypes) == 1 else OfType(g, key.removeprefix(DST))
        on = Selection(topology, src, dst, _end_to_end(frames), whole.idtype, graph=graph)
        results.append((dst, engine.update_all(on, sent, reducer, update)))
    for frame, fields in results:
        frame.write(fields)


def having(whole: Typed, message: Any) -> list[Etype]:
    """The relations that have the fields that a built-in reads, as in DGL; else all of them."""
    if not isinstance(message, Message):
        return list(whole.relations)
    reads = list(zip(message.places, message.fields))
    found = [e for e, s in whole.relations.items() if all([f in s.frame(p) for p, f in reads])]
    return found or list(whole.relations)  # whose error will name the field


def edge_softmax(whole: Typed, logits: Mapping, eids: IdsByType, norm_by: str) -> dict:
    """The softmax over all of a node's edges, of the relations that have `logits`."""
    check_option("norm_by", norm_by, ("dst", "src"))
    if not is_all(eids):
        edges = edges_of(whole, whole.edge_ids(eids, "eids"))
        whole = typed(take(whole, None, edges, False, whole.is_block))
    scores = whole.by_etype(logits, "logits")
    found: dict[Etype, Tensor] = {}
    used = [etype for etype in whole.relations if etype in scores]
    for etypes in _by_end(whole, used, int(norm_by == "dst")).values():
        for etype in etypes:
            check_operand(whole.relations[etype].topology, scores[etype], "e", f"logits[{etype}]")
        x = _cat([(f"logits[{etype}]", scores[etype]) for etype in etypes])
        shares = ops.edge_softmax(whole.merged(etypes)[0], x, norm_by=norm_by)
        found.update(zip(etypes, shares.split([whole.frame(etype).rows for etype in etypes])))
    # Copies, since the parts of one result could not be changed in place.
    return {etype: found[etype].clone() for etype in used}


def _by_end(whole: Typed, etypes: Sequence[Etype], end: int) -> dict[str, list[Etype]]:
    groups: dict[str, list[Etype]] = {}
    for etype in etypes:
        groups.setdefault(whole.ends(etype)[end], []).append(etype)
    return groups


def _edge_fields(edges: Any) -> dict[str, Tensor]:
    return dict(edges.data)


def _end_to_end(frames: list[Frame]) -> Frame:
    """One frame with the rows of all. A field is joined when it is read."""
    if len(frames) == 1:
        return frames[0]
    whole = frames[0].empty(sum([frame.rows for frame in frames]))
    for field in {field: None for frame in frames for field in frame}:
        whole.columns[field] = partial(_field, frames, field)
    return whole


def _field(frames: list[Frame], field: str) -> Tensor:
    for frame in frames:
        frame.check(field, frame[field], frame.rows)
    return _cat([(f"{frame.name}[{field!r}]", frame[field]) for frame in frames])


def _cat(pieces: list[tuple[str, Tensor]]) -> Tensor:
    (name, first), *others = pieces
    for other, x in others:
        if x.shape[1:] != first.shape[1:]:
            raise DGLError(
                f"{name} has rows of shape {tuple(first.shape[1:])} and {other} of "
                f"{tuple(x.shape[1:])}, but they meet at the same nodes, so must be alike."
            )
    return torch.cat([x for _, x in pieces]) if others else first
