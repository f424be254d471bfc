"""A graph as a whole: its schemes, initialisers, copies, pickles and devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.frame import Frame, Scheme
from minidgl.core.state import State
from minidgl.init import Initializer
from minidgl.methods.pickling import from_plain, to_plain
from minidgl.runtime.imports import optional
from minidgl.structure.ids import checked_idtype
from minidgl.structure.typed_state import typed
from minidgl.typing import Device, EType, NType

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Copies:
    """The methods of `Graph` that describe it, copy it and move it."""

    def node_attr_schemes(self: Graph, ntype: NType | None = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each node field."""
        return self.state.frame(self.state.node_place(ntype)).schemes()

    def edge_attr_schemes(self: Graph, etype: EType | None = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each edge field."""
        return self[etype].state.edges.schemes()

    def set_n_initializer(
        self: Graph, initializer: Initializer, field: str | None = None, ntype: NType | None = None
    ) -> None:
        """Use `initializer(shape, dtype, device, ids)` in place of 0 for one field, or for all.

        It fills added nodes, unselected rows of a new field, and nodes that a custom reducer skips.
        """
        _set_initializer(self.state.frame(self.state.node_place(ntype)), initializer, field)

    def set_e_initializer(
        self: Graph, initializer: Initializer, field: str | None = None, etype: EType | None = None
    ) -> None:
        """`set_n_initializer`, for edges."""
        _set_initializer(self[etype].state.edges, initializer, field)

    # Copies, id types and devices

    def _with(self: Graph, state: State) -> Graph:
        """A graph of this class, with these attributes, that holds `state`."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._hold(state)
        return other

    def clone(self: Graph) -> Graph:
        """A graph whose fields and structure change apart from this one's. Tensors are shared."""
        return self._with(self.state.copy())

    local_var = __copy__ = clone

    def __getstate__(self: Graph) -> dict[str, Any]:
        attributes = {k: v for k, v in self.__dict__.items() if k not in ("_shared", "_scope")}
        return {"graph": to_plain(self.state), "attributes": attributes}

    def __setstate__(self: Graph, saved: dict[str, Any]) -> None:
        self.__dict__.update(saved["attributes"])
        self._hold(from_plain(saved["graph"]))

    @property
    def idtype(self: Graph) -> torch.dtype:
        """The dtype of the ids that this graph returns."""
        return self.state.idtype

    @property
    def device(self: Graph) -> torch.device:
        """Where the edges and all fields are."""
        return self.state.device

    def astype(self: Graph, idtype: torch.dtype | None) -> Graph:
        """This graph with ids of `torch.int32` or `torch.int64`."""
        if idtype is None or checked_idtype(idtype) is self.idtype:
            return self
        old = typed(self.state)
        return self._with(old.remade(old.frames(), old.wiring(), idtype=idtype))

    def to(self: Graph, device: Device | None, **kwargs: bool | torch.memory_format) -> Graph:
        """This graph with its edges and fields on `device`: itself, if it is there already.

        Keywords go to `Tensor.to`. With `non_blocking=True` the call does not wait for the copies,
        which overlap with other work if the graph `is_pinned`.

        >>> import minidgl
        >>> minidgl.graph(([0], [1])).to("cpu").device
        device(type='cpu')
        """
        if isinstance(device, torch.dtype):
            raise DGLError(
                f"device is {device}, which is a dtype. To change the ids' type, use astype."
            )
        if device is None or (target := torch.empty(0).to(device).device) == self.device:
            return self
        # The host reads ids at once, so it must wait for those that come back to it.
        overlap = kwargs.get("non_blocking", False) and target.type != "cpu"
        move = partial(Tensor.to, device=target, **kwargs)
        ids = partial(Tensor.to, device=target, non_blocking=overlap)
        return self._with(typed(self.state).mapped(move, ids, target, lazy=False))

    def cpu(self: Graph) -> Graph:
        """This graph on the CPU."""
        return self.to("cpu")

    def pin_memory(self: Graph) -> Graph:
        """This graph in page-locked memory, which a GPU reads while the host goes on.

        It is the graph itself if there is no GPU, or the graph is on one. Torch's loaders call it.
        """
        if self.device.type != "cpu" or not torch.accelerator.is_available():
            return self
        return self._copied(Tensor.pin_memory)

    def pin_memory_(self: Graph) -> Graph:
        """`pin_memory`, in place."""
        self.state = self.pin_memory().state
        return self

    def unpin_memory_(self: Graph) -> Graph:
        """Undo `pin_memory_`."""
        self.state = (self._copied(Tensor.clone) if self.is_pinned() else self).state
        return self

    def is_pinned(self: Graph) -> bool:
        """Whether the edges are in page-locked memory."""
        return any(s.topology.src.is_pinned() for s in typed(self.state).relations.values())

    def _copied(self: Graph, copy: Callable[[Tensor], Tensor]) -> Graph:
        # An optimiser would not update the copy of a parameter.
        old = typed(self.state)
        return self._with(old.mapped(lambda x: x if x.requires_grad else copy(x), copy, lazy=False))

    def formats(self: Graph, formats: str | Sequence[str] | None = None) -> Any:
        """Which of COO, CSR and CSC have been built.

        Given formats to keep to, it returns a clone: each is built when a kernel needs it.
        """
        if formats is not None:
            for name in [formats] if isinstance(formats, str) else formats:
                check_option("formats", name, ("coo", "csr", "csc"))
            return self.clone()
        parts = [state.topology for state in typed(self.state).relations.values()]
        found = {"created": ["coo"], "not created": []}
        for name, end in ("csr", "u"), ("csc", "v"):
            built = all(topology.has_compressed(end) for topology in parts)
            found["created" if built else "not created"].append(name)
        return found

    def create_formats_(self: Graph) -> None:
        """Build CSR and CSC now, for instance so that forked workers share them."""
        for state in typed(self.state).relations.values():
            for end in "uv":
                state.topology.compressed(end)

    def __repr__(self: Graph) -> str:
        state, topology = self.state, self.topology
        sizes, frames = f"num_nodes={topology.num_src}", {"ndata": state.src}
        if state.is_bipartite:
            sizes = f"num_src_nodes={topology.num_src}, num_dst_nodes={topology.num_dst}"
            frames = {"srcdata": state.src, "dstdata": state.dst}
        frames["edata"] = state.edges
        frames |= {"gdata": state.gdata} if state.gdata else {}
        sizes = f"batch_size={self.batch_size}, " * (state.batch is not None) + sizes
        schemes = "".join(f"\n      {name}_schemes={x.schemes()}" for name, x in frames.items())
        kind = "Block" if state.is_block else "Graph"
        return f"{kind}({sizes}, num_edges={topology.num_edges},{schemes})"

    def _repr_html_(self: Graph) -> str | None:
        """What a notebook shows. Without `teaching/`, it falls back on the repr."""
        notebook = optional("minidgl.teaching") and optional("minidgl.teaching.notebook")
        return notebook.graph_html(self) if notebook else None

    def long(self: Graph) -> Graph:
        """This graph with int64 ids."""
        return self.astype(torch.int64)

    def int(self: Graph) -> Graph:
        """This graph with int32 ids."""
        return self.astype(torch.int32)


def _set_initializer(frame: Frame, initializer: Initializer, field: str | None) -> None:
    if not callable(initializer):
        raise DGLError(
            f"initializer must be a function of (shape, dtype, device, ids), "
            f"but is {initializer!r}."
        )
    frame.initializers = {**frame.initializers, field: initializer}  # copies share the old dict
