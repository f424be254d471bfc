"""Features larger than memory: map them from a file, and propagate them from file to file."""

import os
import tempfile
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from minidgl import ops
from minidgl.base import DGLError
from minidgl.dataloading.ddp import local_rank, rank_and_size
from minidgl.distributed.exchange import agree, collective
from minidgl.files.paths import as_path, mapped, replacing
from minidgl.graph import Graph, ordinary
from minidgl.structure.ids import checked_count
from minidgl.typing import AnyPath

CHUNK = 2**23  # numbers that are copied between files at once


def open_features(path: AnyPath) -> Tensor:
    """The array in a `.npy` file, as a tensor whose rows are read from disk when they are used.

    Processes share what has been read. Changing the tensor leaves the file as it is.
    """
    path = as_path(path, "path")
    try:
        found = np.lib.format.open_memmap(path, "r")
        array = np.ndarray(found.shape, found.dtype, mapped(path), found.offset, found.strides)
        return torch.from_numpy(array)
    except (OSError, ValueError, TypeError) as error:
        raise DGLError(
            f"Cannot map {path}, which should be numpy.save of numbers: {error}"
        ) from None


@torch.no_grad()
def propagate_to_file(
    g: Graph,
    feat: Tensor | AnyPath,
    path: AnyPath,
    k: int = 2,
    columns: int = 32,
    use_ddp: bool = False,
) -> Tensor:
    """Write `SGConv`'s Sᴷ X to the `.npy` file `path`, and return `open_features(path)`.

    `feat` is X, `(num_nodes, width)`, or its `.npy` file. Only `columns` columns are in memory at
    once; the rest wait in a temporary file beside `path`, which appears whole or not at all. With
    `use_ddp`, the ranks divide the columns, and the first rank of each machine writes all of them.
    """
    x = feat if isinstance(feat, Tensor) else open_features(as_path(feat, "feat"))
    path, k = as_path(path, "path"), checked_count(k, "k")
    columns = checked_count(columns, "columns", 1)
    rows = ordinary(g, "propagate_to_file").num_nodes()
    if x.dim() != 2 or len(x) != rows or x.layout is not torch.strided or x.is_complex():
        raise DGLError(
            f"feat must be a dense, real matrix with a row for each of the {rows} nodes, but is "
            f"{x.layout}, {x.dtype} and of shape {tuple(x.shape)}."
        )
    if path.is_dir():
        raise DGLError(f"path is {path}, which is a folder; name a file.")
    rank, ranks = rank_and_size(use_ddp)
    width, dtype = x.shape[1], torch.promote_types(x.dtype, torch.float32)
    first, last = width * rank // ranks, width * (rank + 1) // ranks
    mine = [slice(at, min(at + columns, last)) for at in range(first, last, columns)]
    step = max(1, CHUNK // max(width, 1))
    chunks = [slice(at, min(at + step, rows)) for at in range(0, rows, step)]
    writes = not use_ddp or local_rank() == 0
    try:
        with ExitStack() as stack:
            # A column is scattered over all of a file. Regrouped, each slice is one run of bytes.
            files = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in mine]
            for chunk in chunks:
                for file, part in zip(files, mine):
                    file.write(x[chunk, part].to("cpu", dtype).contiguous().numpy().data)
            for file, part in zip(files, mine):
                _propagate_in_place(g, file, (rows, part.stop - part.start), dtype, k)
            with open(stack.enter_context(replacing(path)) if writes else os.devnull, "wb") as out:
                kind = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype.str
                header = {"descr": kind, "fortran_order": False, "shape": (rows, width)}
                np.lib.format.write_array_header_1_0(out, header)
                for chunk in chunks:
                    whole = torch.zeros(chunk.stop - chunk.start, width, dtype=dtype, device="cpu")
                    for file, part in zip(files, mine):
                        whole[:, part] = _read(file, whole[:, part].shape, dtype)
                    if use_ddp:  # each column is zero on all ranks but one
                        collective(dist.all_reduce, "propagate_to_file", whole)
                    out.write(whole.numpy().data)
    except OSError as error:
        raise DGLError(f"Cannot write {path}: {error}") from error
    if use_ddp:
        agree("the end of propagate_to_file")  # wait for the file
    return open_features(path)


def _propagate_in_place(g: Graph, file: IO[bytes], shape: Any, dtype: torch.dtype, k: int) -> None:
    """Replace the X in `file` by Sᴷ X = D^½ (D⁻¹ A)ᴷ D^-½ X, holding two copies of it at most."""
    root = g.in_degrees().clamp(min=1).to(dtype).sqrt().unsqueeze(1)
    file.seek(0)
    h = _read(file, shape, dtype).to(g.device).div_(root)
    for _ in range(k):
        h = ops.copy_u_mean(g, h)
    file.seek(0)
    file.write(h.mul_(root).cpu().numpy().data)
    file.seek(0)


def _read(file: Any, shape: Any, dtype: torch.dtype) -> Tensor:
    x = torch.empty(shape, dtype=dtype, device="cpu")
    file.readinto(x.numpy().data)
    return x
