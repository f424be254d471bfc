"""The graphs of "Pitfalls of graph neural network evaluation" (Shchur et al., 2018)."""

from typing import Any

import numpy as np
import torch

from minidgl.convert import from_scipy
from minidgl.data.dataset import Parsed, published, reordered
from minidgl.data.utils import _get_dgl_url
from minidgl.runtime.imports import export_definitions
from minidgl.transforms import to_bidirected
from minidgl.typing import AnyPath, Transform


class GNNBenchmarkDataset(Parsed):
    """One graph, with each edge both ways, `ndata["feat"]` and `ndata["label"]`, and no split."""

    name: str
    num_classes: int

    def __init__(
        self,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        url = _get_dgl_url(f"dataset/{self.name}.zip")
        super().__init__(self.name, url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        file = f"{self.name}.npz"
        path = self._locate("dgl", "", file) / file
        with published(path), np.load(path) as arrays:  # its pickled names are never read
            g = to_bidirected(from_scipy(_sparse(arrays, "adj")))
            g.ndata["feat"] = _dense(arrays, "attr", "attr_matrix").float()
            g.ndata["label"] = _dense(arrays, "labels", "labels").long()
        self.graphs = [reordered(g)]


def _sparse(arrays: Any, name: str) -> Any:
    from scipy.sparse import csr_matrix

    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = csr_matrix(parts, tuple(arrays[f"{name}_shape"]))
    matrix.check_format()  # SciPy's loops trust the indices
    return matrix


def _dense(arrays: Any, sparse: str, dense: str) -> torch.Tensor:
    found = _sparse(arrays, sparse).toarray() if f"{sparse}_data" in arrays else arrays[dense]
    return torch.from_numpy(found)


class CoraFullDataset(GNNBenchmarkDataset):
    """All of Cora: 19,793 papers and their citations, 8,710 words, 70 classes."""

    name, num_classes = "cora_full", 70


class CoauthorCSDataset(GNNBenchmarkDataset):
    """18,333 authors in computer science and who wrote with whom, 6,805 words, 15 classes."""

    name, num_classes = "coauthor_cs", 15


class CoauthorPhysicsDataset(GNNBenchmarkDataset):
    """34,493 authors in physics and who wrote with whom, 8,415 words, 5 classes."""

    name, num_classes = "coauthor_physics", 5


class AmazonCoBuyComputerDataset(GNNBenchmarkDataset):
    """13,752 computer goods and which are bought together, 767 words, 10 classes."""

    name, num_classes = "amazon_co_buy_computer", 10


class AmazonCoBuyPhotoDataset(GNNBenchmarkDataset):
    """7,650 photographic goods and which are bought together, 745 words, 8 classes."""

    name, num_classes = "amazon_co_buy_photo", 8


export_definitions(globals(), "GNNBenchmarkDataset")
