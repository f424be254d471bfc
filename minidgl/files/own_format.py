"""minidgl's file format: safetensors, with a description in JSON.

Graphs of one *kind* (the same types, fields, shapes and dtypes) are joined into long tensors,
so the header stays short however many graphs there are. The tensors are:

    kinds                   (graphs,)    the kind of each graph
    K/sizes                 (graphs, 3)  sources, destinations and edges of each graph of kind K
    K/src, K/dst            (edges,)     int32, from 0 in each graph
    K/ndata/NAME, ...       (rows, ...)  the fields; srcdata and dstdata if bipartite
    K/batch                 of batches: their members' sources, destinations and (if set) edges
    K/batch_lengths         (3 * graphs,) the lengths of those lists
    labels/NAME
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.files.packed import copied, unpack
from minidgl.structure.frame import Frame
from minidgl.structure.members import Members
from minidgl.structure.state import State

VERSION = 1
IDTYPES = {"torch.int32": torch.int32, "torch.int64": torch.int64}


def write(path: Path, states: Sequence[State], labels: Mapping[str, Tensor]) -> None:
    from safetensors.torch import save_file

    groups: dict[tuple, list[int]] = {}
    for i, state in enumerate(states):
        schemes = [tuple((k, x.dtype, x.shape[1:]) for k, x in f.items()) for f in _frames(state)]
        key = state.types, state.idtype, state.is_block, state.batch is None, *schemes
        groups.setdefault(key, []).append(i)

    parts, kinds = {f"labels/{name}": [x] for name, x in labels.items()}, []
    kind_of = np.zeros(len(states), np.int32)
    for k, members in enumerate(groups.values()):
        kind_of[members] = k
        kind, tensors = _pack([states[i] for i in members])
        kinds.append(kind)
        parts |= {f"{k}/{name}": xs for name, xs in tensors.items()}
    parts["kinds"] = [torch.from_numpy(kind_of)]

    storages: set[int] = set()
    joined = {name: _joined(name, xs, storages) for name, xs in parts.items()}
    description = json.dumps(
        {
            "version": VERSION,
            "kinds": kinds,
            "labels": list(labels),
            "complex": [name for name, xs in parts.items() if xs[0].is_complex()],
            "sums": {name: _checksum(x) for name, x in joined.items()},
        }
    )
    save_file(joined, path, {"minidgl": description, "crc32": _crc(description)})


def _frames(state: State) -> tuple[Frame, ...]:
    return (state.src, state.dst, state.edges) if state.is_bipartite else (state.src, state.edges)


def _frame_names(count: int) -> tuple[str, ...]:
    return ("srcdata", "dstdata", "edata") if count == 3 else ("ndata", "edata")


def _batch(members: Members) -> list[Tensor]:
    edges = members.src[:0] if members.edge_runs is None else members.edge_runs
    return [members.src, members.dst, edges]


def _members(state: State, src: Tensor, dst: Tensor, edges: Tensor) -> Members:
    """The reverse of `_batch`, checked."""
    for sizes, frame in (src, state.src), (dst, state.dst), (edges, state.edges):
        wrong = sizes.dtype is not torch.int64 or sizes.dim() != 1 or len(src) != len(dst)
        if wrong or ((sizes < 0) | (sizes > frame.rows)).any():
            raise ValueError("a batch's sizes are out of range")
        if sizes.sum() != frame.rows and (len(sizes) or sizes is not edges):
            raise ValueError("a batch's sizes do not add up")
    return Members(src.clone(), dst.clone(), edges.clone() if len(edges) else None)


def _pack(states: list[State]) -> tuple[dict[str, Any], dict[str, list[Tensor]]]:
    """The description of graphs of one kind, and the parts of each of its tensors."""
    first, topologies = states[0], [state.topology for state in states]
    tensors = {
        "sizes": [torch.tensor([(t.num_src, t.num_dst, t.num_edges) for t in topologies])],
        "src": [t.src for t in topologies],
        "dst": [t.dst for t in topologies],
    }
    columns = list(zip(*map(_frames, states)))
    for where, frames in zip(_frame_names(len(columns)), columns):
        for name in frames[0]:
            if not isinstance(name, str):
                raise DGLError(f"Cannot save the field {name!r} of {where}: its name is no string.")
            tensors[f"{where}/{name}"] = [frame[name] for frame in frames]
    batches = [sizes for state in states if state.batch for sizes in _batch(state.batch)]
    if batches:
        tensors |= {"batch_lengths": [torch.tensor([*map(len, batches)])], "batch": batches}
    return {
        "types": first.types,
        "idtype": str(first.idtype),
        "block": first.is_block,
        "batched": bool(batches),
        "fields": [list(frame) for frame in _frames(first)],
    }, tensors


@torch.no_grad()
def _joined(name: str, parts: list[Tensor], storages: set[int]) -> Tensor:
    """One tensor as safetensors wants it: real, contiguous and in memory of its own."""
    if any(x.layout is not torch.strided for x in parts) or parts[0].is_quantized:
        raise DGLError(f"Cannot save {name.split('/', 1)[1]!r}: make it dense, with to_dense().")
    x = parts[0].cpu() if len(parts) == 1 else torch.cat([x.cpu() for x in parts])
    x = x.detach().resolve_conj().resolve_neg().contiguous()
    if x.untyped_storage().data_ptr() in storages:
        x = x.clone()
    storages.add(x.untyped_storage().data_ptr())
    return torch.view_as_real(x) if x.is_complex() else x


def _checksum(x: Tensor) -> int:
    """A sum of 64-bit words: it sees any one changed word, and runs at the speed of memory."""
    data = x.as_strided((x.numel(),), (1,)).view(torch.uint8).numpy()
    whole = len(data) // 8 * 8
    rest = zlib.crc32(f"{x.dtype}{list(x.shape)}".encode() + data[whole:].tobytes())
    return int(data[:whole].view("<u8").sum()) ^ rest


def _crc(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


class Reader:
    """An open file. With `mmap`, fields are views of it, and their checksums are not read."""

    def __init__(self, path: Path, mmap: bool) -> None:
        from safetensors import safe_open

        self.file, self.mmap = safe_open(path, "pt"), mmap
        metadata = self.file.metadata() or {}
        if "minidgl" not in metadata:
            raise ValueError("it is a safetensors file, but save_graphs did not write it")
        if metadata.get("crc32") != _crc(metadata["minidgl"]):
            raise ValueError("its header is damaged")
        self.about = json.loads(metadata["minidgl"])
        if self.about["version"] > VERSION:
            raise ValueError("a newer minidgl wrote it; upgrade to open it")
        self.complex = set(self.about["complex"])
        self.kind_of = self.tensor("kinds").numpy()
        self.num_graphs = len(self.kind_of)

    def tensor(self, name: str, check: bool = True) -> Tensor:
        """A view of the file."""
        x = self.file.get_tensor(name)
        if check and _checksum(x) != self.about["sums"][name]:
            raise ValueError(f"the tensor {name!r} is damaged")
        return torch.view_as_complex(x) if name in self.complex else x

    def labels(self) -> dict[str, Tensor]:
        return {name: copied(self.tensor(f"labels/{name}")) for name in self.about["labels"]}

    def graphs(self, indices: list[int] | None) -> list[State]:
        counts = np.bincount(self.kind_of.clip(0, len(self.about["kinds"])))
        if len(counts) != len(self.about["kinds"]) or self.kind_of.min(initial=0) < 0:
            raise ValueError("a graph is of an unknown kind")
        # A graph's position among those of its kind.
        rank = (
            self.kind_of.argsort(kind="stable").argsort() - (counts.cumsum() - counts)[self.kind_of]
        )
        kinds = self.kind_of if indices is None else self.kind_of[indices]
        wanted: dict[int, list[int]] = {}
        for k, row in zip(kinds.tolist(), (rank if indices is None else rank[indices]).tolist()):
            wanted.setdefault(k, []).append(row)
        states = {
            k: iter(self.of_kind(k, counts[k], None if indices is None else rows))
            for k, rows in wanted.items()
        }
        return [next(states[k]) for k in kinds.tolist()]

    def of_kind(self, k: int, count: int, rows: list[int] | None) -> list[State]:
        """The graphs `rows` of the `count` of kind `k`, or all."""
        kind, whole = self.about["kinds"][k], rows is None
        sizes = self.tensor(f"{k}/sizes").numpy()
        types, idtype = tuple(kind["types"]), IDTYPES[kind["idtype"]]
        if (sizes.shape, sizes.dtype) != ((count, 3), np.int64) or [*map(type, types)] != [str] * 3:
            raise ValueError("its description does not fit its tensors")
        src, dst = self.tensor(f"{k}/src", whole), self.tensor(f"{k}/dst", whole)
        fields = [
            {name: self.tensor(f"{k}/{where}/{name}", whole and not self.mmap) for name in names}
            for where, names in zip(_frame_names(len(kind["fields"])), kind["fields"], strict=True)
        ]
        if rows is None:
            states = unpack(sizes, src, dst, fields, idtype, not self.mmap)
        else:
            ends = sizes.cumsum(0)

            def one(i: int) -> list[State]:
                u, v, e = map(slice, (ends[i] - sizes[i]).tolist(), ends[i].tolist())
                spans = (u, v, e) if len(fields) == 3 else (u, e)
                own = [{name: x[span] for name, x in f.items()} for f, span in zip(fields, spans)]
                return unpack(sizes[i : i + 1], src[e], dst[e], own, idtype, not self.mmap)

            states = list(chain.from_iterable(map(one, rows)))
        for state in states:
            state.types, state.is_block = types, bool(kind["block"])
        if kind["batched"]:
            lists = self.tensor(f"{k}/batch").split(self.tensor(f"{k}/batch_lengths").tolist())
            for i, state in zip(rows or range(count), states):
                state.batch = _members(state, *lists[3 * i : 3 * i + 3])
        return states
