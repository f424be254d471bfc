"""A safetensors file whose tensors have checksums, mapped so that only what is used is read.

From version 2 there is an XXH3 for each `BLOCK` of a tensor, in the tensor `sums`, so a few rows
can be checked alone. Version 1 has one sum for a whole tensor.
"""

import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.files.paths import mapped

VERSION = 3
BLOCK = 2**16  # bytes
UNREAD = 2**22  # more bytes than this are not read just to check them, if they are to stay on disk
DTYPES = {
    "BOOL": torch.bool,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    **{f"F8_{x.upper()}": getattr(torch, f"float8_{x}") for x in ("e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def write(path: Path, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Save dense `tensors`, with the description `about`."""
    from safetensors.torch import save_file

    real, storages, index = {}, set(), {}
    sums: list[int] = []
    for name, x in tensors.items():  # safetensors wants each real, contiguous and on its own
        if x.dtype.to_real() not in DTYPES.values():
            raise DGLError(f"Cannot save {name.rpartition('/')[2]!r}, whose dtype is {x.dtype}.")
        x = x.detach().cpu().resolve_conj().resolve_neg().contiguous()
        x = x.clone() if x.untyped_storage().data_ptr() in storages else x
        storages.add(x.untyped_storage().data_ptr())
        real[name] = x = torch.view_as_real(x) if x.is_complex() else x
        data = x.as_strided((x.numel(),), (1,)).view(torch.uint8).numpy()
        index[name] = len(sums), _form(x)
        sums += _sums(data, range(-(-len(data) // BLOCK)))
    real["sums"] = torch.from_numpy(np.array(sums, np.uint64).view(np.int64))
    complex_ = [name for name, x in tensors.items() if x.is_complex()]
    text = json.dumps({"version": VERSION, **about, "complex": complex_, "sums": index})
    try:
        save_file(real, path, {"minidgl": text, "crc32": _crc(text)})
    except KeyError as error:
        raise DGLError(f"This safetensors cannot store {error}; upgrade it, or convert.") from None


def _sums(data: np.ndarray, blocks: Iterable[int]) -> Iterator[int]:
    from xxhash import xxh3_64_intdigest

    return (xxh3_64_intdigest(data[i * BLOCK : (i + 1) * BLOCK].data) for i in blocks)


def _form(x: Tensor) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _crc(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


class File:
    """An open file, and its description `about`. It raises `ValueError` where it is damaged.

    safetensors' own reader cannot map a file that is larger than memory.
    """

    def __init__(self, path: Path) -> None:
        self.data = np.frombuffer(mapped(path), np.uint8)
        self.start = 8 + int.from_bytes(self.data[:8].data, "little")
        if self.start > min(len(self.data), 10**8):
            raise ValueError("its header is damaged or cut short")
        self.header = json.loads(self.data[8 : self.start].tobytes())
        metadata = self.header.pop("__metadata__", {})
        if "minidgl" not in metadata:
            raise ValueError("it is a safetensors file, but save_graphs did not write it")
        if metadata.get("crc32") != _crc(metadata["minidgl"]):
            raise ValueError("its header is damaged")
        self.about = json.loads(metadata["minidgl"])
        if self.about["version"] > VERSION:
            raise ValueError("a newer minidgl wrote it; upgrade to open it")
        if self.start + max(x["data_offsets"][1] for x in self.header.values()) != len(self.data):
            raise ValueError("it has the wrong length, so it was probably cut short")
        self.views: dict[str, tuple[Tensor, np.ndarray, set[int]]] = {}  # with the sound blocks
        if self.about["version"] > 1:
            self.sums = self._view("sums")[1].view("<u8")

    def _view(self, name: str) -> tuple[Tensor, np.ndarray, set[int]]:
        if name not in self.views:
            entry = self.header[name]
            (start, stop), dtype = entry["data_offsets"], DTYPES[entry["dtype"]]
            data = self.data[self.start + start : self.start + stop]
            if len(data) != math.prod(entry["shape"]) * dtype.itemsize or start % dtype.itemsize:
                raise ValueError(f"the tensor {name!r} has the wrong length")
            x = torch.from_numpy(data).view(dtype) if len(data) else torch.empty(0, dtype=dtype)
            self.views[name] = x.cpu().view(entry["shape"]), data, set()
        return self.views[name]

    def tensor(self, name: str, rows: slice | None = None, lazy: bool = False) -> Tensor:
        """A view of a tensor or of its `rows`, checked unless it is `lazy` and large."""
        x, data, sound = self._view(name)
        part = x if rows is None else x[rows]
        if self.about["version"] == 1:
            wrong = not (sound or (lazy and len(data) > UNREAD)) and self._sum_differs(name)
        else:
            (first, form), blocks = self.about["sums"][name], []
            if part.numel() and not (lazy and part.nbytes > UNREAD):
                at = part.data_ptr() - x.data_ptr()
                touched = range(at // BLOCK, -(-(at + part.nbytes) // BLOCK))
                blocks = [i for i in touched if i not in sound]
            found = zip(blocks, _sums(data, blocks))
            wrong = form != _form(x) or any(self.sums.item(first + i) != sum_ for i, sum_ in found)
            sound.update(blocks)
        if wrong:
            raise ValueError(f"the tensor {name!r} is damaged")
        if name not in self.about["complex"]:
            return part
        # The file aligns only the halves, and torch crashes on a complex number that is not.
        return torch.view_as_complex(part.clone() if part.data_ptr() % (2 * x.itemsize) else part)

    def _sum_differs(self, name: str) -> bool:
        """Version 1 added up the 64-bit words."""
        x, data, sound = self.views[name]
        sound.add(0)
        whole = len(data) // 8 * 8
        rest = zlib.crc32(_form(x).encode() + data[whole:].tobytes())
        return int(data[:whole].view("<u8").sum()) ^ rest != self.about["sums"][name]
