"""`save_graphs` and `load_graphs`, and a cache made of them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.files import dgl_format, own_format
from minidgl.files.paths import as_path, blamed, replacing
from minidgl.graph import Graph
from minidgl.hetero import graph_of
from minidgl.structure.concat import collector_paused
from minidgl.structure.ids import as_ids
from minidgl.typing import AnyPath, Ids

Saved = tuple[list[Graph], dict[str, Tensor]]
STAMP = ""  # the label that says what a cache was made from


def save_graphs(
    filename: AnyPath,
    g_list: Graph | Iterable[Graph],
    labels: Mapping[str, Tensor] | None = None,
    formats: str | Sequence[str] | None = None,
) -> None:
    """Write `g_list`, a graph or several, with all their fields to the file `filename`.

    `labels` is a dict of other tensors to keep with them. The file appears whole or not at all. It
    is in minidgl's format, which DGL cannot read. `formats` is a hint to DGL, and has no effect.

    >>> import tempfile, torch
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_graphs(f"{folder}/g.bin", [Graph(([0], [1]))], {"y": torch.tensor([7])})
    ...     graphs, labels = load_graphs(f"{folder}/g.bin")
    >>> graphs[0].num_nodes(), labels
    (2, {'y': tensor([7])})
    """
    path = as_path(filename, "filename")
    graphs = list(g_list) if isinstance(g_list, Iterable) else [g_list]
    for g in graphs:
        if not isinstance(g, Graph):
            found = f"{type(g).__module__}.{type(g).__name__}"
            raise DGLError(f"g_list must be a minidgl graph or a list of them, but has a {found}.")
    labels = {} if labels is None else labels
    if not hasattr(labels, "items"):
        raise DGLError(f"labels is a {type(labels).__name__}; give a dict, as in {{'y': tensor}}.")
    for name, x in labels.items():
        if not isinstance(name, str) or not isinstance(x, Tensor):
            raise DGLError(
                f"labels must map strings to tensors, but maps {name!r} to a {type(x).__name__}."
            )
    for name in [formats] if isinstance(formats, str) else formats or ():
        check_option("formats", name, ("coo", "csr", "csc"))
    if path.exists() and not path.is_file():
        raise DGLError(f"filename is {path}, which is a folder or a device; name a file.")

    from safetensors import SafetensorError

    try:
        with replacing(path) as temporary, collector_paused():
            own_format.write(temporary, [g.state for g in graphs], labels)
    except (OSError, SafetensorError) as error:
        raise DGLError(f"Cannot write {path}: {error}") from error


def load_graphs(
    filename: AnyPath, idx_list: Ids | None = None, *, mmap: bool = False
) -> tuple[list[Graph], dict[str, Tensor]]:
    """The graphs and the labels in the file `filename`, from minidgl's or DGL's `save_graphs`.

    `idx_list` picks graphs; as in DGL, an empty list means all, and labels come whole. With
    `mmap`, the fields in a minidgl file stay on disk until they are read, and changing them
    leaves the file as it is.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_graphs(f"{folder}/g.bin", [Graph(([0], [1])), Graph(([0], [2]))])
    ...     [g], _ = load_graphs(f"{folder}/g.bin", [1])
    >>> g.num_nodes()
    3
    """
    indices = None if idx_list is None else as_ids(idx_list, "idx_list").tolist() or None
    if indices and len(set(indices)) < len(indices):
        mmap = False  # or a graph that is picked twice would share its memory
    with _reading(filename, mmap) as reader, collector_paused():
        for i in indices or ():
            if not 0 <= i < reader.num_graphs:
                raise ValueError(f"idx_list holds {i}, but there are {reader.num_graphs} graphs")
        return list(map(graph_of, reader.graphs(indices))), reader.labels()


def load_labels(filename: AnyPath) -> dict[str, Tensor]:
    """The labels of `load_graphs`, without reading the graphs."""
    with _reading(filename, False) as reader:
        return reader.labels()


def save_tensors(filename: AnyPath, tensor_dict: Mapping[str, Tensor]) -> bool:
    """Write a dict of tensors to a file, as the labels of no graphs. Returns True, as in DGL."""
    save_graphs(filename, [], tensor_dict)
    return True


def load_tensors(filename: AnyPath, return_dgl_ndarray: bool = False) -> dict[str, Tensor]:
    """The dict that minidgl's or DGL's `save_tensors` wrote. Its values are always torch's."""
    return load_labels(filename)


def cached(path: Path, key: str, build: Callable[[], Saved], reload: bool = False) -> Saved:
    """`build()`, or the graphs and labels that it gave last time, if that was for this `key`."""
    stamp = torch.tensor(list(hashlib.sha1(key.encode()).digest()))
    with suppress(DGLError, KeyError):  # a cache can always be made again
        if not reload and torch.equal(load_labels(path)[STAMP], stamp):
            graphs, labels = load_graphs(path)
            return graphs, {name: x for name, x in labels.items() if name != STAMP}
    graphs, labels = build()
    with suppress(DGLError):  # a folder that is read-only just has no cache
        save_graphs(path, graphs, labels | {STAMP: stamp})
    return graphs, labels


def may_hold_cache(path: Path) -> bool:
    """Whether `cached` would replace no other kind of file there."""
    with suppress(DGLError):
        return not path.exists() or STAMP in load_labels(path)
    return False


@contextmanager
def _reading(filename: AnyPath, mmap: bool) -> Iterator[dgl_format.Reader | own_format.Reader]:
    path = as_path(filename, "filename")
    if not path.is_file():
        raise DGLError(f"Cannot load graphs from {path}: there is no such file.")
    with blamed(f"Cannot load graphs from {path}"):
        with path.open("rb") as file:
            start = file.read(9)
        if int.from_bytes(start[:8], "little") in (dgl_format.GRAPH_FILE, dgl_format.TENSOR_FILE):
            yield dgl_format.Reader(path)
        elif start[8:] == b"{":
            yield own_format.Reader(path, mmap)
        else:
            raise ValueError("it is not a file that save_graphs wrote")
