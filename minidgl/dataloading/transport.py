"""Move a mini-batch between processes and devices, without gathering fields that nobody reads."""

import io
import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from minidgl.graph import Graph
from minidgl.structure.members import Members
from minidgl.structure.topology import Topology


class Packed(NamedTuple):
    """A pickle, and its tensors, which torch passes through shared memory."""

    pickled: bytes
    tensors: list[Tensor]


def parts(g: Graph) -> dict[Any, Any]:
    """What a worker and its parent both hold, under names that mean the same in both."""
    found: dict[Any, Any] = {"topology": g.topology}
    for place in "uve":
        frame = g.state.frame(place)
        found[place] = frame.initializers
        found |= {(place, field): x for field, x in frame.items()}
    return found


def pack(batch: Any, known: Mapping[Any, Any]) -> Packed:
    """`batch`, with the objects in `known` replaced by their names."""
    packer = _Packer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    packer.names, packer.tensors = {id(x): name for name, x in known.items()}, []
    packer.dump(batch)
    return Packed(file.getvalue(), packer.tensors)


def unpack(packed: Packed, known: Mapping[Any, Any]) -> Any:
    """What `pack` was given, on this process's own `known` objects."""
    unpacker = _Unpacker(io.BytesIO(packed.pickled))
    unpacker.objects = {**known, **dict(enumerate(packed.tensors))}
    return unpacker.load()


class _Packer(pickle.Pickler):
    names: dict[int, Any]
    tensors: list[Tensor]

    def persistent_id(self, x: Any) -> Any:
        if isinstance(x, Tensor) and id(x) not in self.names:
            self.names[id(x)] = len(self.tensors)
            self.tensors.append(x)
        return self.names.get(id(x))

    def reducer_override(self, x: Any) -> Any:
        # Their own ways of pickling would gather every field, and check and copy the ids.
        if isinstance(x, Graph):
            return Graph, (x.state,)
        if isinstance(x, Topology):
            csc = x.compressed("v") if x.has_compressed("v") else None
            return Topology.shared, (x.src, x.dst, x.num_src, x.num_dst, csc)
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    objects: dict[Any, Any]

    def persistent_load(self, name: Any) -> Any:
        return self.objects[name]


def to_device(batch: Any, device: torch.device) -> Any:
    """The tensors and graphs of `batch` on `device`. A field moves when it is first read."""
    return tree_map_only((Tensor, Graph), partial(_moved, device=device), batch)


def _moved(x: Any, device: torch.device) -> Any:
    if isinstance(x, Tensor) or x.device == device:
        return x.to(device)
    state, old, move = x.state.copy(), x.topology, partial(Tensor.to, device=device)
    csc = [move(ids) for ids in old.compressed("v")] if old.has_compressed("v") else None
    state.topology = Topology.shared(move(old.src), move(old.dst), old.num_src, old.num_dst, csc)
    for frame in state.src, state.dst, state.edges:
        if frame.device != device:  # in an ordinary graph, the first two are one
            frame.columns, frame.device = frame.mapped(move, frame.rows).columns, device
    if batch := state.batch:
        runs = None if batch.edge_runs is None else move(batch.edge_runs)
        state.batch = Members(move(batch.src), move(batch.dst), runs)
    return Graph(state)
