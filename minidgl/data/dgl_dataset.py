"""`DGLDataset`: the class that users derive their own data sets from."""

import hashlib
import os
from typing import Any

from minidgl.base import DGLError
from minidgl.data import utils
from minidgl.typing import AnyPath, Transform


def alias(attribute: str, doc: str, settable: bool = False) -> Any:
    """A property that is another name for `attribute`."""
    setter = (lambda self, value: setattr(self, attribute, value)) if settable else None
    return property(lambda self: getattr(self, attribute), setter, doc=doc)


class DGLDataset:
    """A data set that builds itself when it is made. Define `process`, `__getitem__` and `__len__`.

    If `has_cache()` and not `force_reload`, it calls `load()`. Otherwise, or if that fails, it
    calls `download()` (unless `raw_path` exists), `process()` and `save()`.

    Args:
        name: The data set's name, which also names its folders.
        url: Where the raw files come from, for `download` to use.
        raw_dir: The folder that holds `raw_path`; by default `$DGL_DOWNLOAD_DIR` or `~/.dgl`.
        save_dir: The folder that holds `save_path`; by default `raw_dir`.
        hash_key: What tells variants apart, through `hash`.
        force_reload: Build it again, even if there is a cache.
        verbose: Whether to print progress.
        transform: A function from a graph to a graph, kept as `_transform` for `__getitem__`.

    >>> import minidgl
    >>> class Pair(DGLDataset):
    ...     def process(self): self.graphs = [minidgl.graph(([0], [1]))]
    ...     def __getitem__(self, i): return self.graphs[i]
    ...     def __len__(self): return len(self.graphs)
    >>> Pair("pair", raw_dir=".")[0].num_edges()
    1
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        raw_dir: AnyPath | None = None,
        save_dir: AnyPath | None = None,
        hash_key: object = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        # Subclasses that were written for DGL read these names.
        self._name, self._url, self._hash_key = name, url, hash_key
        self._raw_dir = utils.default_dir() if raw_dir is None else raw_dir
        self._save_dir = self._raw_dir if save_dir is None else save_dir
        self._force_reload, self._verbose, self._transform = force_reload, verbose, transform
        self._hash = _digest(hash_key)
        self._load()

    def _load(self) -> None:
        if not self._force_reload and self.has_cache():
            try:
                return self.load()
            except Exception as error:  # a cache can always be made again
                if self.verbose:
                    print(f"Rebuilding {self.name}, whose cache did not load: {error!r}")
        self._download()
        self.process()
        self.save()

    def _download(self) -> None:
        if not os.path.exists(self.raw_path):
            utils.makedirs(self.raw_dir)
            self.download()

    def download(self) -> None:
        """Put the raw files in `raw_path`."""

    def process(self) -> None:
        """Make the graphs from the raw files."""

    def save(self) -> None:
        """Write the cache, in `save_path`."""

    def has_cache(self) -> bool:
        """Whether `save` has left something to `load`."""
        return False

    def load(self) -> None:
        """Read the cache."""

    def __getitem__(self, idx: Any) -> Any:
        raise DGLError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} must define __len__.")  # list() goes on after this

    name: str = alias("_name", "The data set's name.")

    url: str | None = alias("_url", "Where the raw files come from.")

    raw_dir: AnyPath = alias("_raw_dir", "The folder that holds `raw_path`.")

    @property
    def raw_path(self) -> str:
        """The folder of the raw files."""
        return os.path.join(self.raw_dir, self._folder_name())

    save_dir: AnyPath = alias("_save_dir", "The folder that holds `save_path`.")

    @property
    def save_path(self) -> str:
        """The folder of the cache."""
        return os.path.join(self.save_dir, self._folder_name())

    verbose: bool = alias("_verbose", "Whether to print progress.")

    hash: str = alias("_hash", "Eight characters that stand for `hash_key`, to name caches with.")

    def _folder_name(self) -> str:
        """The same as DGL's, so that what it has downloaded is found."""
        return self.name if self._url is None else f"{self.name}_{_digest(self._url)}"

    def __repr__(self) -> str:
        return f'Dataset("{self.name}", num_graphs={len(self)}, save_path={self.save_path})'


class DGLBuiltinDataset(DGLDataset):
    """A `DGLDataset` whose `download` unpacks the zip file at `url` into `raw_path`."""

    def __init__(
        self,
        name: str,
        url: str | None,
        raw_dir: AnyPath | None = None,
        hash_key: object = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(name, url, raw_dir, None, hash_key, force_reload, verbose, transform)

    def download(self) -> None:
        if self.url is not None:
            archive = utils.download(self.url, os.path.join(self.raw_dir, f"{self.name}.zip"))
            utils.extract_archive(archive, self.raw_path, overwrite=True)


def _digest(value: object) -> str:
    return hashlib.sha1(str(value).encode()).hexdigest()[:8]
