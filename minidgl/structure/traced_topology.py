"""Topologies as torch's tracers see them: two tensors and two sizes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.topology import T, Topology, alive
from minidgl.runtime import private


class Traced(Topology):
    """What stands for a topology while torch traces: only its tensors and sizes."""

    is_cpu = False  # what is traced may run anywhere

    def __init__(self, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> None:
        self.src, self.dst, self.device = src, dst, src.device
        self.num_src, self.num_dst, self.num_edges = num_src, num_dst, src.shape[0]

    def degrees(self, end: str) -> Tensor:
        ids = self.ends(end).long()
        return ids.new_zeros(self.count(end)).scatter_add(0, ids, torch.ones_like(ids))

    def cached(self, end: str, make: Callable[..., T], *args: Any) -> T:
        return make(self, end, *args)

    def compressed(self, end: str) -> Any:
        refuse_export()

    def reverse(self) -> Topology:
        return Traced(self.dst, self.src, self.num_dst, self.num_src)

    @property
    def has_zero_in_degree(self) -> bool:  # type: ignore[override]
        """No, and the traced program checks that: it cannot branch on it."""
        private.assert_when_run(self.degrees("v").min() > 0, "There are 0-in-degree nodes.")
        return False


def run_of_each(lengths: Tensor, rows: int) -> Tensor:
    """`repeat_interleave(lengths)`, which ONNX lacks: mark where runs stop, and count the marks."""
    fit = (lengths.sum() == rows) & ~(lengths < 0).any()
    private.assert_when_run(fit, "The lengths must add up to the number of rows.")
    marks = lengths.new_zeros(rows + 1).scatter_add(0, lengths.cumsum(0), torch.ones_like(lengths))
    return marks[:-1].cumsum(0).int()


def refuse_export() -> None:
    """Raise, if torch is exporting: the caller is about to read the values of ids or points."""
    if private.in_export():
        raise DGLError(
            "This call depends on the graph's structure in a way that cannot be exported. Do "
            "subgraphs, sampling, unbatch and searches for neighbours outside the model; "
            "for a value per graph, use a readout such as sum_nodes; and for "
            "send_and_recv(g.edges(), ...), use update_all."
        )


def find(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Topology:
    """The topology that owns these very tensors: compiled code can pass on only tensors."""
    addresses = src.data_ptr(), dst.data_ptr()
    reference = alive.get((*addresses, src.shape[0], num_src, num_dst))
    found = reference and reference()
    # Sharing a tensor with another process moves it, and frees its address for others.
    now = found and (found.src.data_ptr(), found.dst.data_ptr(), found.device)
    if found and now == (*addresses, src.device):
        return found
    return Topology(src, dst, num_src, num_dst)
