"""Topologies as NumPy arrays, which index work handles several times faster than tensors.

On the CPU the arrays share the tensors' memory. For another device they are a copy, made once.
"""

import numpy as np
import torch
from torch import Tensor

from minidgl.structure.ids import Ids, as_ids, checked_ids, is_all
from minidgl.structure.topology import Topology, _build

Array = np.ndarray


def array(x: Tensor) -> Array:
    """`x` as an array, which may share its memory."""
    if torch._C._are_functorch_transforms_active():
        with torch._C._DisableFuncTorch():
            return torch.func.debug_unwrap(x).numpy(force=True)
    return x.numpy() if x.is_cpu else x.cpu().numpy()


def tensor(ids: Array, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """`ids` as an int64 or int32 tensor, which may share its memory."""
    x = torch.from_numpy(ids.astype(np.int64 if dtype is torch.int64 else np.int32, copy=False))
    return x if device.type == "cpu" else x.to(device)


def checked(ids: Ids, name: str, count: int, what: str) -> Array:
    """`ids.checked_ids`, as an array."""
    if type(ids) is int and 0 <= ids < count:
        return np.array([ids], np.int64)
    if is_all(ids) or isinstance(ids, slice):
        return np.arange(*(slice(None) if is_all(ids) else ids).indices(count), dtype=np.int64)
    found = array(as_ids(ids, name)).astype(np.int64, order="C", copy=False)
    if len(found) and np.maximum.reduce(found.view(np.uint64)) >= count:  # as negative ids are
        checked_ids(found, name, count, what, torch.device("cpu"))  # raises
    return found


def ends(topology: Topology) -> tuple[Array, Array]:
    """The source and the destination of each edge."""
    if topology.src.is_cpu:  # not kept, since sending a tensor to another process moves its memory
        return array(topology.src), array(topology.dst)
    return topology.cached("u", _end), topology.cached("v", _end)


def compressed(topology: Topology, end: str) -> tuple[Array, ...]:
    """`topology.compressed(end)`: `indptr`, the other ends, and the edge ids."""
    return topology.cached(end, _compressed)


def topology_of(src: Array, dst: Array, num_src: int, num_dst: int, like: Topology) -> Topology:
    """These edges, on the device of `like`. It keeps the arrays, so nothing else may change them."""

    def own(ids: Array) -> Tensor:
        return tensor(np.ascontiguousarray(ids, np.int32), like.device, torch.int32)

    return _build(lambda: Topology.shared(own(src), own(dst), num_src, num_dst))


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after another."""
    found = (starts - lengths.cumsum() + lengths).repeat(lengths)
    found += np.arange(len(found))
    return found


def _end(topology: Topology, end: str) -> Array:
    return array(topology.ends(end))


def _compressed(topology: Topology, end: str) -> tuple[Array, ...]:
    return tuple(array(x) for x in topology.compressed(end))
