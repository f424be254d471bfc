"""A graph's state: its fields, scopes, copies and devices."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from minidgl.errors import DGLError, check_option
from minidgl.frame import Frame, Scheme
from minidgl.graphs.state import State
from minidgl.graphs.views import Data, DataByType
from minidgl.init import Initializer
from minidgl.structure.ids import checked_idtype
from minidgl.structure.members import Members
from minidgl.structure.parse import topology_from
from minidgl.structure.topology import Topology


class Store:
    """Holds a `State`, which a thread sees its own copy of while inside `local_scope`."""

    def __init__(
        self,
        data: Any = None,
        *,
        multigraph: Any = None,
        readonly: Any = None,
        sort_csr: Any = None,
    ) -> None:
        """An empty graph to add to, or one from anything that `minidgl.graph` takes.

        The keywords are hints to old versions of DGL, and have no effect.
        """
        if not isinstance(data, State):
            data = State.bare(*topology_from([] if data is None else data, (None,), None, None))
        self._hold(data)

    def _hold(self, state: State) -> None:
        self._shared, self._scope = state, threading.local()
        self._scope.state = None  # other threads lack the attribute, which is slower to find out

    @property
    def state(self) -> State:
        """The topology and frames that this thread sees."""
        scoped = getattr(self._scope, "state", None)
        return self._shared if scoped is None else scoped

    @state.setter
    def state(self, state: State) -> None:
        if getattr(self._scope, "state", None) is None:
            self._shared = state
        else:
            self._scope.state = state

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo, on leaving the block, all that it did to this graph's fields and structure.

        Other threads never see those changes. Editing a tensor in place is not undone.
        """
        outer = getattr(self._scope, "state", None)
        self._scope.state = self.state.copy()
        try:
            yield
        finally:
            self._scope.state = outer

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = self.state.copy()
        try:
            yield
        except BaseException:
            self.state = before
            raise

    @property
    def topology(self) -> Topology:
        """The edges alone."""
        return self.state.topology

    # Fields

    @property
    def ndata(self) -> Data:
        """The nodes' fields: a dict of `(num_nodes, ...)` tensors."""
        return DataByType(self) if self.state.is_bipartite else Data(self, "u")  # type: ignore[return-value]

    @property
    def edata(self) -> Data:
        """The edges' fields: a dict of `(num_edges, ...)` tensors."""
        return Data(self, "e")

    @property
    def srcdata(self) -> Data:
        """The fields of the source nodes. In an ordinary graph this is `ndata`."""
        return Data(self, "u")

    @property
    def dstdata(self) -> Data:
        """The fields of the destination nodes. In an ordinary graph this is `ndata`."""
        return Data(self, "v")

    def node_attr_schemes(self, ntype: str | None = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each node field."""
        return self.state.frame(self.state.node_place(ntype)).schemes()

    def edge_attr_schemes(self, etype: Any = None) -> dict[str, Scheme]:
        """The shape of a row, and the dtype, of each edge field."""
        self.state.check_etype(etype)
        return self.state.edges.schemes()

    def set_n_initializer(
        self, initializer: Initializer, field: str | None = None, ntype: str | None = None
    ) -> None:
        """Use `initializer(shape, dtype, device, ids)` in place of 0 for one field, or for all.

        It fills added nodes, unselected rows of a new field, and nodes that a custom reducer skips.
        """
        _set_initializer(self.state.frame(self.state.node_place(ntype)), initializer, field)

    def set_e_initializer(
        self, initializer: Initializer, field: str | None = None, etype: Any = None
    ) -> None:
        """`set_n_initializer`, for edges."""
        self.state.check_etype(etype)
        _set_initializer(self.state.edges, initializer, field)

    # Copies, id types and devices

    def _with(self, state: State) -> Self:
        """A graph of this class, with these attributes, that holds `state`."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._hold(state)
        return other

    def clone(self) -> Self:
        """A graph whose fields and structure change apart from this one's. Tensors are shared."""
        return self._with(self.state.copy())

    def local_var(self) -> Self:
        """A `clone`, for a function to write its temporary fields to."""
        return self.clone()

    def __copy__(self) -> Self:
        return self.clone()

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in self.__dict__.items() if k not in ("_shared", "_scope")}
        return {"graph": self.state.to_plain(), "attributes": attributes}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update(saved["attributes"])
        self._hold(State.from_plain(saved["graph"]))

    @property
    def idtype(self) -> torch.dtype:
        """The dtype of the ids that this graph returns."""
        return self.state.idtype

    @property
    def device(self) -> torch.device:
        """Where the edges and all fields are."""
        return self.topology.device

    def astype(self, idtype: torch.dtype | None) -> Self:
        """This graph with ids of `torch.int32` or `torch.int64`."""
        if idtype is None or checked_idtype(idtype) is self.idtype:
            return self
        other = self.clone()
        other.state.idtype = idtype
        return other

    def to(self, device: Any, **kwargs: Any) -> Self:
        """This graph with its edges and fields on `device`. Keywords go to `Tensor.to`."""
        if isinstance(device, torch.dtype):
            raise DGLError(
                f"device is {device}, which is a dtype. To change the ids' type, use astype."
            )
        old = self.topology
        if device is None or (src := old.src.to(device)).device == old.device:
            return self
        state = self.state.copy()
        state.topology = Topology(src, old.dst.to(device), old.num_src, old.num_dst)
        for frame in state.src, state.dst, state.edges:
            frame.columns = {field: x.to(device, **kwargs) for field, x in frame.items()}
            frame.device = src.device
        if batch := state.batch:
            runs = None if batch.edge_runs is None else batch.edge_runs.to(device)
            state.batch = Members(batch.src.to(device), batch.dst.to(device), runs)
        return self._with(state)

    def cpu(self) -> Self:
        """This graph on the CPU."""
        return self.to("cpu")

    def formats(self, formats: Any = None) -> Any:
        """Which of COO, CSR and CSC have been built.

        Given formats to keep to, it returns a clone: each is built when a kernel needs it.
        """
        if formats is not None:
            for name in [formats] if isinstance(formats, str) else formats:
                check_option("formats", name, ("coo", "csr", "csc"))
            return self.clone()
        built = {
            "coo": True,
            "csr": self.topology.has_compressed("u"),
            "csc": self.topology.has_compressed("v"),
        }
        return {
            "created": [f for f in built if built[f]],
            "not created": [f for f in built if not built[f]],
        }

    def create_formats_(self) -> None:
        """Build CSR and CSC now, for instance so that forked workers share them."""
        for end in "uv":
            self.topology.compressed(end)

    def __repr__(self) -> str:
        state, topology = self.state, self.topology
        sizes, frames = f"num_nodes={topology.num_src}", [state.src, state.edges]
        if state.is_bipartite:
            sizes = f"num_src_nodes={topology.num_src}, num_dst_nodes={topology.num_dst}"
            frames.insert(1, state.dst)
        schemes = "".join(f"\n      {frame.name}_schemes={frame.schemes()}" for frame in frames)
        kind = "Block" if state.is_block else "Graph"
        return f"{kind}({sizes}, num_edges={topology.num_edges},{schemes})"

    def long(self) -> Self:
        """This graph with int64 ids."""
        return self.astype(torch.int64)

    def int(self) -> Self:
        """This graph with int32 ids."""
        return self.astype(torch.int32)


def _set_initializer(frame: Frame, initializer: Initializer, field: str | None) -> None:
    if not callable(initializer):
        raise DGLError(
            f"initializer must be a function of (shape, dtype, device, ids), "
            f"but is {initializer!r}."
        )
    frame.initializers = {**frame.initializers, field: initializer}  # copies share the old dict
