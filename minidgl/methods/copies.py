"""A graph as a whole: its schemes, initialisers, copies, pickles and devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from minidgl.base import DGLError, check_option
from minidgl.core.frame import Frame, Scheme
from minidgl.core.state import State
from minidgl.init import Initializer
from minidgl.methods.pickling import from_plain, to_plain
from minidgl.structure.ids import checked_idtype
from minidgl.structure.typed_state import assemble, typed

if TYPE_CHECKING:
    from minidgl.graph import Graph


class Copies:
    """The methods of `Graph` that describe it, copy it and move it."""

    def node_attr_schemes(self: Graph, ntype: str | None = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each node field."""
        return self.state.frame(self.state.node_place(ntype)).schemes()

    def edge_attr_schemes(self: Graph, etype: Any = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each edge field."""
        return self[etype].state.edges.schemes()

    def set_n_initializer(
        self: Graph, initializer: Initializer, field: str | None = None, ntype: str | None = None
    ) -> None:
        """Use `initializer(shape, dtype, device, ids)` in place of 0 for one field, or for all.

        It fills added nodes, unselected rows of a new field, and nodes that a custom reducer skips.
        """
        _set_initializer(self.state.frame(self.state.node_place(ntype)), initializer, field)

    def set_e_initializer(
        self: Graph, initializer: Initializer, field: str | None = None, etype: Any = None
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

    def local_var(self: Graph) -> Graph:
        """A `clone`, for a function to write its temporary fields to."""
        return self.clone()

    def __copy__(self: Graph) -> Graph:
        return self.clone()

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
        return self._with(
            assemble(old.frames(), old.wiring(), idtype, old.is_block, old.sizes, old.runs())
        )

    def to(self: Graph, device: Any, **kwargs: Any) -> Graph:
        """This graph with its edges and fields on `device`. Keywords go to `Tensor.to`."""
        if isinstance(device, torch.dtype):
            raise DGLError(
                f"device is {device}, which is a dtype. To change the ids' type, use astype."
            )
        if device is None or (device := torch.empty(0).to(device).device) == self.device:
            return self
        return self._with(typed(self.state).moved(device, **kwargs))

    def cpu(self: Graph) -> Graph:
        """This graph on the CPU."""
        return self.to("cpu")

    def pin_memory_(self: Graph) -> Graph:
        """A hint to DGL, whose GPU samplers read pinned memory. Here sampling runs on the CPU."""
        return self

    unpin_memory_ = pin_memory_

    def is_pinned(self: Graph) -> bool:
        """Never: see `pin_memory_`."""
        return False

    def formats(self: Graph, formats: Any = None) -> Any:
        """Which of COO, CSR and CSC have been built.

        Given formats to keep to, it returns a clone: each is built when a kernel needs it.
        """
        if formats is not None:
            for name in [formats] if isinstance(formats, str) else formats:
                check_option("formats", name, ("coo", "csr", "csc"))
            return self.clone()
        parts = [state.topology for state in typed(self.state).relations.values()]
        built = {"coo": True}
        for name, end in ("csr", "u"), ("csc", "v"):
            built[name] = all(topology.has_compressed(end) for topology in parts)
        return {
            "created": [f for f in built if built[f]],
            "not created": [f for f in built if not built[f]],
        }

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
        schemes = "".join(f"\n      {name}_schemes={x.schemes()}" for name, x in frames.items())
        kind = "Block" if state.is_block else "Graph"
        return f"{kind}({sizes}, num_edges={topology.num_edges},{schemes})"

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
