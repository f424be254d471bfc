"""What the TU and GIN data sets share: many labelled graphs, from text files in an archive."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.data.dgl_dataset import DGLBuiltinDataset
from minidgl.data.utils import default_dir
from minidgl.files.packed import collector_paused
from minidgl.files.paths import as_path
from minidgl.graph import Graph


class Collection(DGLBuiltinDataset):
    """Pairs of a graph and its label. Parsing is quick, so there is no cache to go stale."""

    graphs: list[Graph]
    labels: Tensor

    def _load(self) -> None:
        with collector_paused():
            self.process()

    def _locate(self, family: str, inside: str, file: str) -> Path:
        """The folder that holds `file`, which the archive has in its folder `inside`."""
        unpacked = Path(self.raw_path, inside).expanduser()
        raw_dir = as_path(self.raw_dir, "raw_dir")
        places = [raw_dir / self.name, raw_dir / family / self.name, unpacked]
        if root := os.environ.get("MINIDGL_DATA"):  # only a raw_dir that was asked for comes first
            local = Path(root, family, self.name).expanduser()
            places.insert(0 if self.raw_dir == default_dir() else len(places), local)
        for place in places:
            if (place / file).is_file():
                return place
        try:
            self.download()
            if not (unpacked / file).is_file():
                raise DGLError(f"The archive has no {inside}/{file}.")
        except DGLError as error:
            raise DGLError(
                f"Found no data set {self.name!r}. Check the name, or get {file} and the files "
                f"beside it from\n{self.url}\nand put them in {raw_dir / self.name}\nor in "
                f"$MINIDGL_DATA/{family}/{self.name} (MINIDGL_DATA is {root or 'not set'}).\n"
                f"The cause: {error}"
            ) from error
        return unpacked

    def __getitem__(self, idx: Any) -> tuple[Graph, Tensor]:
        g = self.graphs[idx]
        return g if self._transform is None else self._transform(g), self.labels[idx]

    def __len__(self) -> int:
        return len(self.graphs)
