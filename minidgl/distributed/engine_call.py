"""A call of the engine on a part, in which the engine sees an ordinary bipartite graph.

Ranks may take different routes and meet different degrees, so their functions may read different
fields and build different autograd graphs. Two things keep them in step all the same: a rank serves
the others' reads until all have finished, and each result is tied to all that any rank has read.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.core import builtins, engine, udf
from minidgl.distributed.exchange import RankError, agree, together
from minidgl.record import name_of


class _GlobalIds(udf.Selection):
    def node_ids(self, rows: Tensor | None = None) -> Tensor:
        return self.graph.topology.nodes[super().node_ids(rows)].to(self.idtype)

    def edge_ids(self) -> tuple[Tensor, Tensor, Tensor]:
        (src, dst, eids), split = super().edge_ids(), self.graph.topology
        return split.sources[src].to(self.idtype), dst, split.eids[eids].to(self.idtype)


@together()
def on_part(route: Callable[..., udf.Fields], on: Any, *args: Any) -> udf.Fields:
    """`route(on, *args)`: the engine's `update_all` or `apply_edges`, on a part's selection."""
    functions, update = (args[:2], args[2]) if len(args) > 2 else (args[:1], None)
    built_in = [isinstance(f, builtins.Message | builtins.Reduce) for f in functions]
    names = ", ".join(repr(f) if plain else name_of(f) for f, plain in zip(functions, built_in))
    reads = _Reads(on, f"{route.__name__}({names})")
    local = _GlobalIds._make([on.topology.local, *map(reads.frame, "uve"), *on[4:]])
    fields = dict(route(local, *(args if update is None else (*functions, None, args[-1]))))
    # As on any graph, keep what the function wrote to `edges.data`.
    on.edges.write({k: x for k, x in local.edges.columns.items() if isinstance(x, Tensor)})
    inputs, schemes = reads.finish(fields)
    anchor = _Tied.apply(torch.zeros((), device=on.dst.device, requires_grad=True), *inputs)
    for name, (shape, dtype, tracked) in schemes.items():
        if name not in fields:  # without edges, a reducer may not have run
            like = anchor.new_empty(0, *shape, dtype=dtype)
            fields[name] = on.dst.initial(name, like, 0, on.dst.rows)
        if tracked and not all(built_in):
            fields[name] = _Tied.apply(fields[name], anchor)
    if update is None:
        return fields
    (data := on.dst.copy()).write(fields)
    return engine.apply_nodes(data, update, local.node_ids, on.graph)


class _Reads:
    """The fields that one call reads. A source's is exchanged when it is first read."""

    def __init__(self, on: Any, what: str) -> None:
        self.on, self.what, self.tracked = on, what, torch.is_grad_enabled()
        self.sources, self.read = dict[str, Tensor](), set[tuple[str, str]]()

    def frame(self, place: str) -> Any:
        frame = self.on.frame(place).copy()
        frame.rows = self.on.topology.local.count(place)
        frame.columns = {name: partial(self._field, place, name) for name in frame}
        return frame

    def _field(self, place: str, name: str) -> Tensor:
        self.read.add((place, name))
        if place == "u" and name not in self.sources:
            self._serve(name, None)
        return self.sources[name] if place == "u" else self.on.frame(place)[name]

    def _serve(self, wanted: str | None, report: object) -> tuple[Any, ...]:
        """Exchange the fields that any rank wants, and return their reports."""
        names, reports = zip(*agree(self.what, (wanted, report)))
        for name in dict.fromkeys(name for name in names if name is not None):
            with torch.set_grad_enabled(self.tracked):
                what = f"the field {name!r} in {self.what}"
                self.sources[name] = self.on.topology.halo(self.on.src[name], what)
        return reports

    def finish(self, fields: udf.Fields) -> tuple[list[Tensor], dict[str, Any]]:
        """Wait for all ranks. Return what any of them read, and the schemes of what they made."""
        made = {(name, x.shape[1:], x.dtype, x.requires_grad) for name, x in fields.items()}
        while None in (reports := self._serve(None, (self.read, made))):
            pass
        # A rank may fall short of another, for want of edges, but one must have done it all.
        done = [{x for x in read if x[0] == "u"} | {x[:2] for x in made} for read, made in reports]
        if set().union(*done) not in done:
            raise RankError(f"In {self.what}, ranks read or made different fields: {done}.")
        reads, schemes = (set().union(*sets) for sets in zip(*reports))
        last_tracked = sorted(schemes, key=lambda scheme: (scheme[3], str(scheme)))
        return [self._field(*key) for key in reads], {x[0]: x[1:] for x in last_tracked}


class _Tied(torch.autograd.Function):
    """`x` itself, but depending on `others` with a zero derivative, and so do its gradients.

    Of `others` it keeps only anchors, the scalars that stand for tensors they were tied to.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, *others: Tensor) -> Tensor:
        ctx.anchors = [other for other in others if other.dim() == 0]
        ctx.others = [(other.shape, other.dtype) for other in others]
        return x.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        zero = _Tied.apply(torch.zeros((), device=grad.device), grad, *ctx.anchors)
        return grad, *(zero.to(dtype).expand(shape) for shape, dtype in ctx.others)
