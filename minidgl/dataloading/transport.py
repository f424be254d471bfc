"""Move a mini-batch between processes and devices, without gathering fields that nobody reads."""

import io
import pickle
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.graph import Graph, typed_state
from minidgl.hetero.graph import graph_of
from minidgl.methods.pickling import lent
from minidgl.structure.typed_state import Typed


class Packed(NamedTuple):
    """A pickle, and its tensors, which torch passes through shared memory."""

    pickled: bytes
    tensors: list[Tensor]


def parts(g: Graph) -> dict[Any, Any]:
    """What a worker and its parent both hold, under names that mean the same in both."""
    whole = typed_state(g)
    found: dict[Any, Any] = {("edges", e): s.topology for e, s in whole.relations.items()}
    for place in *whole.nodes, *whole.relations:
        frame = whole.frame(place)
        found["initializers", place] = frame.initializers
        found |= {("field", place, field): x for field, x in frame.items()}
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
            return graph_of, (x.state,)
        if isinstance(x, Topology):
            csc = list(map(lent, x.compressed("v"))) if x.has_compressed("v") else None
            return Topology.shared, (lent(x.src), lent(x.dst), x.num_src, x.num_dst, csc)
        if isinstance(x, Typed):  # without its cache
            return Typed, (x.nodes, x.relations)
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    objects: dict[Any, Any]

    def persistent_load(self, name: Any) -> Any:
        return self.objects[name]


def to_device(batch: Any, device: torch.device, pin: bool = False) -> Any:
    """The tensors and graphs of `batch` on `device`. A field moves when it is first read.

    With `pin`, they go through page-locked memory, from which a GPU copies while the host goes on.
    """

    def move(x: Tensor) -> Tensor:
        return (x.pin_memory() if pin and x.is_cpu else x).to(device, non_blocking=pin)

    if isinstance(batch, Graph) and batch.device != device:
        return graph_of(typed_state(batch).mapped(move, move, device, lazy=True))
    if isinstance(batch, Tensor):
        return move(batch)
    if isinstance(batch, Mapping):
        moved = copy(batch) if isinstance(batch, dict) else {}
        moved.update({key: to_device(x, device, pin) for key, x in batch.items()})
        return moved
    if isinstance(batch, Sequence) and not isinstance(batch, str | bytes | range):
        make = getattr(batch, "_make", tuple if isinstance(batch, tuple) else list)
        return make([to_device(x, device, pin) for x in batch])  # a named tuple stays one
    return batch
