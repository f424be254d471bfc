"""minidgl's file format: graphs as the tensors of a `checked` file, with a description in JSON.

Graphs of one *kind* (the same types, fields, shapes and dtypes) are joined into long tensors,
so the header stays short however many graphs there are. A kind's *parts* are its sets of nodes
and then its relations, numbered from 0; and last, with the key null, its `gdata` if it has any.
The tensors are:

    kinds                   (graphs,)        the kind of each graph
    K/sizes                 (graphs, parts)  the rows of each part of each graph of kind K
    K/P/data/NAME           (rows, ...)      the fields of part P
    K/P/src, K/P/dst        (edges,)         of a relation: int32, from 0 in each graph
    K/batch                 of batches: for each part, its members' sizes (for edges, if set)
    K/batch_lengths         (graphs * parts,) the lengths of those lists
    labels/NAME

Version 2 had no `gdata`. Version 1 had one relation, and other names: see `_parts`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.files import checked
from minidgl.structure.categories import with_words, words_of
from minidgl.structure.concat import split
from minidgl.structure.typed_state import DST, Typed, assemble, typed

IDTYPES = {"torch.int32": torch.int32, "torch.int64": torch.int64}


@torch.no_grad()
def write(path: Path, states: Sequence[Any], labels: Mapping[str, Tensor]) -> None:
    groups: dict[tuple, list[int]] = {}
    wholes = list(map(typed, states))
    frames = list(map(_frames, wholes))
    for i, (whole, own) in enumerate(zip(wholes, frames)):
        options = whole.idtype, whole.is_block, not whole.sizes
        key: list[Any] = [*whole.nodes, *whole.relations, *options]
        for frame in own:
            key.append(None)
            for name in frame.columns:
                key += name, (x := frame[name]).dtype, x.shape[1:], words_of(x)
        groups.setdefault(tuple(key), []).append(i)

    tensors = {f"labels/{name}": _joined([x], f"the label {name!r}") for name, x in labels.items()}
    kinds, kind_of = [], np.zeros(len(states), np.int32)
    for k, members in enumerate(groups.values()):
        kind_of[members] = k
        kind, found = _pack([wholes[i] for i in members], [frames[i] for i in members])
        kinds.append(kind)
        tensors |= {f"{k}/{name}": x for name, x in found.items()}
    tensors["kinds"] = torch.from_numpy(kind_of)
    checked.write(path, tensors, {"kinds": kinds, "labels": list(labels)})


def _frames(whole: Typed) -> list[Frame]:
    frames = [*whole.nodes.values(), *[state.edges for state in whole.relations.values()]]
    return frames if whole.gdata is None else [*frames, whole.gdata]


def _pack(wholes: list[Typed], frames: list[list[Frame]]) -> tuple[dict, dict[str, Tensor]]:
    """The description of graphs of one kind, and its tensors."""
    first, parts = wholes[0], []
    tensors = {"sizes": torch.from_numpy(np.array([[f.rows for f in own] for own in frames]))}
    for p, (key, column) in enumerate(zip([*first.nodes, *first.relations, None], zip(*frames))):
        parts.append((key, {name: words_of(x) for name, x in column[0].items()}))
        for name in column[0]:
            what = f"the field {name!r} of {column[0].name}"
            if not isinstance(name, str):
                raise DGLError(f"Cannot save {what}: its name is no string.")
            tensors[f"{p}/data/{name}"] = _joined([frame[name] for frame in column], what)
        if isinstance(key, tuple):
            topologies = [whole.relations[key].topology for whole in wholes]
            tensors[f"{p}/src"] = _joined([t.src for t in topologies], "")
            tensors[f"{p}/dst"] = _joined([t.dst for t in topologies], "")
    if first.sizes is not None:
        lists, none = list[Tensor](), torch.zeros(0, dtype=torch.int64)
        for whole, runs in zip(wholes, map(Typed.runs, wholes)):
            lists += map(whole.sizes_of, whole.nodes)
            lists += [runs.get(r, none) for r in whole.relations]
            lists += [] if whole.gdata is None else [none]
        tensors |= {"batch_lengths": torch.tensor([*map(len, lists)]), "batch": _joined(lists, "")}
    kind = {"idtype": str(first.idtype), "block": first.is_block, "batched": "batch" in tensors}
    return kind | {"parts": parts}, tensors


def _joined(pieces: list[Tensor], what: str) -> Tensor:
    if any(x.layout is not torch.strided for x in pieces) or pieces[0].is_quantized:
        raise DGLError(f"Cannot save {what}: make it dense, with to_dense().")
    return (
        pieces[0] if len(pieces) == 1 else torch.cat([x if x.is_cpu else x.cpu() for x in pieces])
    )


class Part(NamedTuple):
    """Where a file has a set of nodes, or a relation."""

    key: Any  # a string, a triple, or None for gdata
    column: int  # of `sizes`, and among a batch's lists
    ends: str  # what the names of `src` and `dst` start with
    data: str  # and those of the fields
    fields: Mapping[str, Sequence[str] | None]  # with their categories


def _parts(k: int, kind: dict[str, Any]) -> list[Part]:
    if "parts" in kind:
        saved = [(tuple(key) if isinstance(key, list) else key, x) for key, x in kind["parts"]]
        return [Part(key, p, f"{k}/{p}/", f"{k}/{p}/data/", x) for p, (key, x) in enumerate(saved)]
    # Version 1: `sizes` is sources, destinations and edges, and the frames go by their names.
    u, _, v = etype = tuple(kind["types"])
    frames = [(u, 0, "ndata"), (etype, 2, "edata")]
    if len(kind["fields"]) == 3:
        frames[:1] = (u, 0, "srcdata"), (DST + v if kind["block"] or u == v else v, 1, "dstdata")
    parts = [
        Part(key, column, f"{k}/", f"{k}/{frame}/", dict.fromkeys(names))
        for (key, column, frame), names in zip(frames, kind["fields"], strict=True)
    ]
    # It kept no order of node types: they were sorted.
    return [parts[1], parts[0], parts[2]] if v < u and not kind["block"] else parts


class Reader:
    """An open file. With `mmap`, fields are views of it."""

    def __init__(self, path: Path, mmap: bool) -> None:
        self.file, self.mmap = checked.File(path), mmap
        self.kinds, self.kind_of = self.file.about["kinds"], self.file.tensor("kinds").numpy()
        self.num_graphs = len(self.kind_of)

    def labels(self) -> dict[str, Tensor]:
        return {x: self.file.tensor(f"labels/{x}").clone() for x in self.file.about["labels"]}

    def graphs(self, indices: list[int] | None) -> list[Any]:
        counts = np.bincount(self.kind_of.clip(0, len(self.kinds)))
        if len(counts) != len(self.kinds) or self.kind_of.min(initial=0) < 0:
            raise ValueError("a graph is of an unknown kind")
        wanted: dict[int, Any] = dict.fromkeys(range(len(counts)))
        kinds = self.kind_of.tolist() if indices is None else self.kind_of[indices].tolist()
        if indices is not None:  # each graph's position among those of its kind
            ranks = self.kind_of.argsort(kind="stable").argsort()[indices]
            wanted = {}
            for k, row in zip(kinds, (ranks - (counts.cumsum() - counts)[kinds]).tolist()):
                wanted.setdefault(k, []).append(row)
        states = {k: iter(self.of_kind(k, counts[k], rows)) for k, rows in wanted.items()}
        return [next(states[k]) for k in kinds]

    def of_kind(self, k: int, count: int, rows: list[int] | None) -> list[Any]:
        """The graphs `rows` of the `count` of kind `k`, or all."""
        kind, tensor = self.kinds[k], self.file.tensor
        parts, sizes = _parts(k, kind), tensor(f"{k}/sizes").numpy()
        width = parts[-1].column + 1
        if (sizes.shape, sizes.dtype) != ((count, width), np.int64):
            raise ValueError("its description does not fit its tensors")

        def cut(sizes: np.ndarray, spans: Sequence[slice | None]) -> list[Any]:
            nodes, edges, gdata = {}, {}, None
            for key, column, ends, data, names in parts:
                counts, span = sizes[:, column], spans[column]
                found = {name: tensor(data + name, span, self.mmap) for name in names}
                fields = {name: with_words(x, names[name]) for name, x in found.items()}
                if key is None:
                    gdata = counts, fields
                elif isinstance(key, str):
                    nodes[key] = counts, fields
                else:
                    src, dst = tensor(ends + "src", span), tensor(ends + "dst", span)
                    edges[key] = counts, src, dst, fields
            idtype = IDTYPES[kind["idtype"]]
            return split(nodes, edges, idtype, not self.mmap, bool(kind["block"]), gdata)

        if rows is None:
            states = cut(sizes, [None] * width)
        else:
            stops = sizes.cumsum(0)
            spans = [[*map(slice, (stops[i] - sizes[i]).tolist(), stops[i].tolist())] for i in rows]
            states = [cut(sizes[i : i + 1], own)[0] for i, own in zip(rows, spans)]
        if kind["batched"]:
            lists = tensor(f"{k}/batch").split(tensor(f"{k}/batch_lengths").tolist())
            states = [
                _batch(typed(state), {p.key: lists[width * i + p.column].clone() for p in parts})
                for i, state in zip(rows or range(count), states)
            ]
        return states


def _batch(whole: Typed, lists: dict[Any, Tensor]) -> Any:
    """The graph as a batch, if the sizes of its members fit it."""
    lists = {key: x for key, x in lists.items() if len(x) or key in whole.nodes}
    for key, x in lists.items():
        rows = whole.frame(key).rows
        if x.dtype is not torch.int64 or x.dim() != 1 or ((x < 0) | (x > rows)).any():
            raise ValueError("a batch's sizes are out of range")
        if x.sum() != rows or len(x) != len(next(iter(lists.values()))):
            raise ValueError("a batch's sizes do not add up")
    sizes = {key: lists.pop(key) for key in whole.nodes}
    rest = whole.idtype, whole.is_block, sizes, lists, whole.gdata
    return assemble(whole.nodes, whole.wiring(), *rest)
