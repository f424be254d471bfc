"""What data sets are written with: downloads, archives, splits and saved graphs."""

import gzip
import os
import pickle
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Protocol

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.data.fetching import check_sha1, download
from minidgl.files.paths import as_path, replacing, scratch
from minidgl.files.saved import load_graphs, load_labels, load_tensors, save_graphs, save_tensors
from minidgl.typing import AnyPath

__all__ = [
    "Subset",
    "add_nodepred_split",
    "check_sha1",
    "download",
    "extract_archive",
    "generate_mask_tensor",
    "get_download_dir",
    "idx2mask",
    "load_graphs",
    "load_info",
    "load_labels",
    "load_tensors",
    "loadtxt",
    "makedirs",
    "save_graphs",
    "save_info",
    "save_tensors",
    "split_dataset",
]
MASKS = "train_mask", "val_mask", "test_mask"


class Samples(Protocol):
    """A data set, such as a list."""

    def __getitem__(self, index: Any, /) -> Any: ...
    def __len__(self) -> int: ...


class Subset:
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Samples, indices: Samples) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, item: Any) -> Any:
        return self.dataset[self.indices[item]]

    def __len__(self) -> int:
        return len(self.indices)


def split_dataset(
    dataset: Samples,
    frac_list: Sequence[float] | None = None,
    shuffle: bool = False,
    random_state: int | None = None,
) -> list[Subset]:
    """Subsets with those shares of the items, by default 0.8, 0.1 and 0.1.

    Sizes are rounded down, and the last subset gets the rest. `random_state` seeds `shuffle`.

    >>> [list(part) for part in split_dataset("abcde", [0.5, 0.5])]
    [['a', 'b'], ['c', 'd', 'e']]
    """
    shares = np.asarray([0.8, 0.1, 0.1] if frac_list is None else frac_list, dtype=float)
    if shares.ndim != 1 or (shares < 0).any() or not np.isclose(shares.sum(), 1):
        raise DGLError(f"frac_list must be a list of shares that add up to 1, but is {frac_list}.")
    count = len(dataset)
    order = np.random.RandomState(random_state).permutation(count) if shuffle else np.arange(count)
    ends = (count * shares[:-1]).astype(int).cumsum()
    return [Subset(dataset, indices) for indices in np.split(order, ends)]


def idx2mask(idx: Any, len: int) -> np.ndarray:
    """`len` floats: 1 at the positions `idx`, and 0 elsewhere."""
    mask = np.zeros(len)
    mask[np.asarray(idx) if torch.is_tensor(idx) else idx] = 1
    return mask


def generate_mask_tensor(mask: np.ndarray) -> torch.Tensor:
    """A bool tensor that is true where the array `mask` is not 0."""
    return torch.from_numpy(np.asarray(mask) != 0)


def split_masks(order: np.ndarray, ratio: Sequence[float], name: str) -> dict[str, torch.Tensor]:
    """`MASKS` for three runs of the permutation `order`, whose shares are `ratio`."""
    shares = np.asarray(ratio, dtype=float)
    if shares.shape != (3,) or not (shares >= 0).all() or shares.sum() > 1 + 1e-6:
        raise DGLError(f"{name} must be three shares that add up to 1, but is {ratio}.")
    rank = torch.from_numpy(order.argsort())
    train, val = (len(order) * shares[:2]).astype(int).cumsum().tolist()
    return dict(zip(MASKS, [rank < train, (train <= rank) & (rank < val), val <= rank]))


def add_nodepred_split(dataset: Samples, ratio: Sequence[float], ntype: str | None = None) -> None:
    """Give each graph's nodes training, validation and test masks, from NumPy's generator."""
    for g in map(dataset.__getitem__, range(len(dataset))):
        masks = split_masks(np.random.permutation(g.num_nodes(ntype)), ratio, "ratio")
        for name, mask in masks.items():
            g.nodes[ntype].data[name] = mask.to(g.device)


def loadtxt(path: AnyPath, delimiter: str | None, dtype: object = None) -> np.ndarray:
    """A text file's rows of numbers: int64 if all are written as integers, or else float64.

    As in DGL, `dtype` has no effect.
    """
    try:
        text = as_path(path, "path").read_text("utf-8-sig")
        if not (lines := list(filter(str.strip, text.split("\n")))):
            return np.empty((0, 1), np.int64)
        read = partial(np.loadtxt, lines, comments=None, delimiter=delimiter)
        x = read(np.float64, ndmin=2)
        # NumPy before 2.3 truncates 0.5 if it is asked for integers, so the text must decide.
        largest = abs(x).max()
        if any(sign in text for sign in ".eE") or not largest < 2**63:
            return x
        return x.astype(np.int64) if largest < 2**53 else read(np.int64, ndmin=2)
    except (OSError, ValueError) as error:
        raise DGLError(
            f"Cannot read {path} as UTF-8 rows of numbers between {delimiter!r}: {error}"
        ) from None


def _get_dgl_url(file_url: str) -> str:
    """The address of a file in DGL's store, or in the mirror that `$DGL_REPO` names."""
    return f"{(os.environ.get('DGL_REPO') or 'https://data.dgl.ai').rstrip('/')}/{file_url}"


def default_dir() -> str:
    """`get_download_dir()`, without making the folder."""
    return os.path.expanduser(os.environ.get("DGL_DOWNLOAD_DIR") or os.path.join("~", ".dgl"))


def get_download_dir() -> str:
    """The folder for downloads, made if need be: `$DGL_DOWNLOAD_DIR` or `~/.dgl`, as in DGL."""
    makedirs(default_dir())
    return default_dir()


def makedirs(path: AnyPath) -> None:
    """Make a folder and its parents, unless it exists."""
    as_path(path, "path").mkdir(parents=True, exist_ok=True)


def extract_archive(file: AnyPath, target_dir: AnyPath, overwrite: bool = True) -> None:
    """Unpack a .zip, .tar, .tar.gz, .tgz or .gz file into `target_dir`.

    Its files replace those of the same names; without `overwrite`, nothing happens if that folder
    exists. An archive that is damaged, or reaches outside the folder, raises an error and leaves
    nothing behind.
    """
    archive, target = as_path(file, "file"), as_path(target_dir, "target_dir").resolve()
    if target.exists() and not overwrite:
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        beside = target if target.exists() else target.parent
        with scratch(beside) as unpacked:
            unpacked.mkdir()
            _unpack(archive, unpacked)
            _move(unpacked, target)
    except (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as e:
        raise DGLError(f"Cannot extract {archive}: {e}.") from e


def _unpack(archive: Path, folder: Path) -> None:
    name = archive.name.lower()
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        if not hasattr(tarfile, "data_filter"):
            raise ValueError("only Python 3.11.4 and later unpack tar files safely")
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    elif name.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for member in map(PureWindowsPath, zipped.namelist()):  # knows both kinds of slash
                if member.anchor or ".." in member.parts:
                    raise ValueError(f"{member.as_posix()!r} is outside the destination")
            zipped.extractall(folder)
    elif name.endswith(".gz"):
        with gzip.open(archive) as source, (folder / archive.stem).open("wb") as copy:
            shutil.copyfileobj(source, copy)
    else:
        raise ValueError("its name ends in none of .zip, .tar, .tar.gz, .tgz and .gz")


def _move(source: Path, target: Path) -> None:
    """Merge folders and replace the rest, never following a link."""
    if all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for child in list(source.iterdir()):
            _move(child, target / child.name)
    else:
        os.replace(source, target)


def save_info(path: AnyPath, info: object) -> None:
    """Pickle `info`, for a data set's `save`."""
    with replacing(as_path(path, "path")) as temporary:
        temporary.write_bytes(pickle.dumps(info))


def load_info(path: AnyPath) -> Any:
    """Unpickle what `save_info` wrote. A pickle can run code, so open only your own."""
    return pickle.loads(as_path(path, "path").read_bytes())
