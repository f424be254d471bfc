"""Fused kernels store no message, so a call is run again, on the generic path, to see them.

The second run starts from the random state of the first, leaves no trace in modules or
generators, and counts only if it arrives at the first one's result.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from minidgl.core import buckets, engine, messages
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields, NodeBatch, NodeFn, Selection
from minidgl.function import Reduce
from minidgl.teaching.operator_steps import Dice, Job
from minidgl.teaching.working import Line, Working


@contextmanager
def sandbox(dice: Dice, modules: Sequence[nn.Module] = ()) -> Iterator[None]:
    """Start from `dice`, print nothing, and undo changes to generators and modules.

    That covers `modules` and every module called inside, such as a BatchNorm with its averages.
    """
    saved: dict[nn.Module, dict] = {}

    def protect(module: nn.Module, *_: object) -> None:
        if module not in saved:
            saved[module] = dict(vars(module))
            buffers = module._buffers.items()
            module._buffers = {name: x if x is None else x.clone() for name, x in buffers}

    with ExitStack() as stack:
        stack.callback(Dice().restore)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(register_module_forward_pre_hook(protect))
        dice.restore()
        for module in modules:
            protect(module)
        try:
            yield
        finally:
            for module, attributes in saved.items():
                vars(module).clear()
                vars(module).update(attributes)


def snapshot(fields: Fields) -> dict[str, Tensor]:
    """Copies that later in-place changes cannot reach."""
    return {name: x.detach().clone() for name, x in fields.items()}


class Replay:
    """`job`, for the sorted destinations `nodes` and all their in-edges, with every value kept."""

    def __init__(self, job: Job, nodes: Tensor, tracked: bool) -> None:
        on, edges = _into(job.on, nodes)
        self.src, self.dst, self.eids = (ids.long() for ids in on.edge_ids())
        self.nodes = on.node_ids().long()
        self.rows = edges if job.reduce is None else nodes
        """Which rows of the call's result this run makes."""
        self.read: dict[tuple[str, str], Tensor] = {}
        """The inputs by place and field: `u`, `v` and `e` per edge; a node's own, `n`, per node."""
        self.learned: set[tuple[str, str]] = set()
        """Those of them that needed a gradient in the call itself."""
        self.written: Fields = {}
        self.messages: Fields = {}
        self.working: list[tuple[Tensor, list[Line], dict[str, str | None]]] = []
        """For each bucket of a custom reducer: its nodes, and `Working.lines`."""
        self._given: dict[tuple[str, str], Tensor] = {}
        self.reduced: Fields = {}
        self.out: Fields = {}
        # Saved copies let the backward pass be worked out even after an optimiser's step.
        copies = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)
        with torch.set_grad_enabled(tracked), copies:
            self._run(job, on)

    def _run(self, job: Job, on: Selection) -> None:
        def message(edges: EdgeBatch) -> Fields:
            edges.src, edges.dst = self._noting("u", edges.src), self._noting("v", edges.dst)
            edges.data = data = self._noting("e", edges.data)
            sent = job.message(edges)
            real = {f: x for f, x in data.columns.items() if isinstance(x, Tensor)}
            self.written = snapshot(
                {f: x for f, x in real.items() if x is not self._given.get(("e", f))}
            )
            return sent

        self.out = sent = messages.messages(on, message)
        self.messages = snapshot(sent)
        if job.reduce is None:
            return
        on = on._replace(dst=self._noting("n", on.dst))
        if isinstance(job.reduce, Reduce):
            on.dst.initializers = {}  # built-in reducers ignore them
        if on.topology.num_edges:
            batches = buckets.node_batches(on, sent)
            results = [self._reduce(job.reduce, batch) for batch in batches]
            self.out = buckets.merge(on, job.reduce, results)
        elif job.on.dst_ids is None or isinstance(job.reduce, Reduce):
            self.out = buckets.reduce_nothing(on, sent, job.reduce)
        else:  # a `pull` that finds no edge
            self.out = {}
        self.reduced = snapshot(self.out)
        if job.update is not None:
            on.dst.write(self.out)
            self.out = engine.apply_nodes(on.dst, job.update, on.node_ids)

    def _reduce(self, reduce: NodeFn, batch: NodeBatch) -> Fields:
        if isinstance(reduce, Reduce):
            return reduce(batch)
        with Working(batch) as working:
            result = reduce(batch)
        lines, sources = working.lines(result)
        self.working.append((batch.nodes(), lines, sources))
        return result

    def _noting(self, place: str, source: Frame) -> Frame:
        """A frame that keeps each field that is read, as a leaf of the autograd graph."""

        def read(field: str) -> Tensor:
            if (place, field) not in self.read:
                x = source[field].detach().clone()
                tracked = torch.is_grad_enabled() and x.is_floating_point()
                self.read[place, field] = x.requires_grad_(tracked)
                self.learned |= {(place, field)} if source[field].requires_grad else set()
            self._given[place, field] = self.read[place, field].clone()
            return self._given[place, field]

        frame = source.copy()
        frame.columns = {field: partial(read, field) for field in source}
        return frame

    def gives(self, result: Fields) -> bool:
        """Whether this run agrees with the call's `result`, but for rounding."""
        return self.out.keys() == result.keys() and all(
            _close(self.out[name].detach(), x[self.rows]) for name, x in result.items()
        )

    def gradients(self, upstream: Fields) -> dict[tuple[str, str], Tensor]:
        """The gradient of each input in `read`, so for `u`, `v` and `e` each edge's share."""
        leaves = {key: x for key, x in self.read.items() if x.requires_grad}
        names = [name for name in upstream if name in self.out and self.out[name].requires_grad]
        if not leaves or not names:
            return {}
        found = torch.autograd.grad(
            [self.out[name] for name in names],
            list(leaves.values()),
            [upstream[name] for name in names],
            retain_graph=True,
            allow_unused=True,
        )
        return {key: x for key, x in zip(leaves, found) if x is not None}


def replay(
    job: Job, result: Fields, near: Tensor, dice: Dice, modules: Sequence[nn.Module]
) -> Replay | None:
    """A run that gives `result`: for the destinations `near` if that does, or else for all.

    Dropout and BatchNorm depend on the whole batch, so only the latter repeats them.
    """
    everyone = torch.arange(job.on.topology.num_dst, device=near.device)
    for nodes in [near] if len(near) == len(everyone) else [near, everyone]:
        for tracked in True, False:  # code that calls .numpy() runs only without gradients
            with suppress(Exception), sandbox(dice, modules):  # the call itself has succeeded
                found = Replay(job, nodes, tracked and not torch.is_inference_mode_enabled())
                if found.gives(result):
                    return found
                break
    return None


def _into(on: Selection, nodes: Tensor) -> tuple[Selection, Tensor]:
    """The part of `on` that leads into `nodes`, and the rows of its edges."""
    whole = on.topology
    position = torch.full((whole.num_dst,), -1, device=whole.device)
    position[nodes] = torch.arange(len(nodes), device=whole.device)
    rows = (position[whole.dst] >= 0).nonzero()[:, 0]
    topology = Topology(whole.src[rows], position[whole.dst[rows]], whole.num_src, len(nodes))
    eids = rows if on.eids is None else on.eids[rows]
    frames = on.src, on.dst.select(nodes), on.edges.select(rows)
    return Selection(topology, *frames, on.idtype, eids, on.node_ids(nodes), on.graph), rows


def _close(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or not b.is_floating_point() or b.numel() == 0:
        return a.shape == b.shape and bool((a == b).all())
    tolerance = torch.finfo(b.dtype).eps ** 0.5
    scale = float(b.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(a.to(b.dtype), b, tolerance, tolerance * scale, equal_nan=True)
