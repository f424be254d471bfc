"""Cora, Citeseer and Pubmed, from the Planetoid files of Yang, Cohen and Salakhutdinov (2016)."""

import collections
import hashlib
import io
import pickle
from argparse import ArgumentParser, Namespace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from minidgl.base import check_option
from minidgl.convert import graph
from minidgl.data.dataset import Parsed, published, reordered
from minidgl.data.fetching import checksums, fetch
from minidgl.data.reddit import RedditDataset
from minidgl.graph import Graph
from minidgl.typing import AnyPath, Transform

COMMIT = "af6abf468a772cc055bec88c52e4d6f51b7c37e3"
URL = f"https://raw.githubusercontent.com/kimiyoung/planetoid/{COMMIT}/data"
PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")


class Counts(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int
    train: int
    val: int = 500
    test: int = 1000


COUNTS = {
    "cora": Counts(nodes=2708, edges=10556, features=1433, classes=7, train=140),
    "citeseer": Counts(nodes=3327, edges=9228, features=3703, classes=6, train=120),
    "pubmed": Counts(nodes=19717, edges=88651, features=500, classes=3, train=60),
}


def _array(field: str) -> cached_property[np.ndarray]:
    return cached_property(lambda dataset: dataset.graphs[0].ndata[field].numpy())


class CitationGraphDataset(Parsed):
    """One graph of papers and citations, with the public split into training and test nodes.

    `ndata` holds `feat` (nodes, features; each row sums to 1 or is zero), `label` (nodes,) and
    the bool masks `train_mask`, `val_mask` and `test_mask` (nodes,).

    Args:
        name: `"cora"`, `"citeseer"` or `"pubmed"`.
        raw_dir: Where downloads are kept, in a folder `planetoid`. By default the user's cache.
        force_reload: Changes nothing: the graph is always built afresh from the files.
        verbose: Print the data set's sizes.
        reverse_edge: Give each citation an edge in both directions, not just one.
        transform: A function from a graph to a graph, applied on every access.
        reorder: Renumber the nodes so that neighbours lie close (reverse Cuthill-McKee),
            and sort the edges by destination.
    """

    def __init__(
        self,
        name: str,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        reverse_edge: bool = True,
        transform: Transform | None = None,
        reorder: bool = False,
    ) -> None:
        check_option("name", name := str(name).lower(), COUNTS)
        self.num_classes = self.num_labels = COUNTS[name].classes
        self.reverse_edge = reverse_edge
        names = [f"ind.{name}.{part}" for part in PARTS]
        files = map(_read, fetch(URL, "planetoid", names, raw_dir).values())
        g = _build(dict(zip(PARTS, files)), COUNTS[name], reverse_edge)
        self.graphs = [reordered(g) if reorder else g]
        super().__init__(name, None, raw_dir, (), force_reload, verbose, transform)
        if verbose:
            counts = COUNTS[name]._replace(edges=g.num_edges())._asdict()
            print(f"{name}:", ", ".join(f"{n:,} {what}" for what, n in counts.items()))

    # What scripts of 2020 read: a networkx graph and NumPy arrays, without `transform`.

    @cached_property
    def graph(self) -> Any:
        """The edges as a `networkx.DiGraph`."""
        import networkx as nx

        g = self.graphs[0]
        result = nx.empty_graph(g.num_nodes(), nx.DiGraph)
        result.add_edges_from(zip(*(ids.tolist() for ids in g.edges())))
        return result

    features, labels = _array("feat"), _array("label")
    train_mask, val_mask, test_mask = _array("train_mask"), _array("val_mask"), _array("test_mask")


class _Named(CitationGraphDataset):
    def __init__(
        self,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        reverse_edge: bool = True,
        transform: Transform | None = None,
        reorder: bool = False,
    ) -> None:
        super().__init__(
            self.name, raw_dir, force_reload, verbose, reverse_edge, transform, reorder
        )


class CoraGraphDataset(_Named):
    """Cora: 2,708 papers on machine learning, 10,556 edges, 1,433 words, 7 classes.

    The one graph's `ndata` holds `feat`, `label`, `train_mask`, `val_mask` and `test_mask`.

    Args:
        raw_dir: Where downloads are kept, in a folder `planetoid`. By default the user's cache.
        force_reload: Changes nothing: the graph is always built afresh from the files.
        verbose: Print the data set's sizes.
        reverse_edge: Give each citation an edge in both directions, not just one.
        transform: A function from a graph to a graph, applied on every access.
        reorder: Renumber the nodes so that neighbours lie close, and sort the edges by destination.

    >>> g = CoraGraphDataset(verbose=False)[0]  # doctest: +SKIP
    >>> g.ndata["feat"].shape, int(g.ndata["train_mask"].sum())  # doctest: +SKIP
    (torch.Size([2708, 1433]), 140)
    """

    name = "cora"


class CiteseerGraphDataset(_Named):
    """Citeseer: 3,327 papers on computer science, 9,228 edges, 3,703 words, 6 classes."""

    name = "citeseer"


class PubmedGraphDataset(_Named):
    """Pubmed: 19,717 papers on diabetes, 88,651 edges, 500 words, 3 classes."""

    name = "pubmed"


class _Unpickler(pickle.Unpickler):
    """A pickle can call anything, so offer it only what these need, by Python 2's names."""

    def find_class(self, module: str, name: str) -> Any:
        from numpy._core.multiarray import _reconstruct
        from scipy.sparse import csr_matrix

        allowed = {
            "__builtin__.list": list,
            "collections.defaultdict": collections.defaultdict,
            "numpy.core.multiarray._reconstruct": _reconstruct,
            "numpy.dtype": lambda code, *_: np.dtype(code, copy=True),  # 0/1 flags are deprecated
            "numpy.ndarray": np.ndarray,
            "scipy.sparse.csr.csr_matrix": csr_matrix,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return allowed[f"{module}.{name}"]


def _read(path: Path) -> Any:
    """Check and parse one file: `test.index` is a list of node ids, the rest are pickles."""
    with published(path):
        content = path.read_bytes()
        if path.suffix == ".index":  # git and editors change line ends
            content = "".join(f"{word}\n" for word in content.decode("utf-8-sig").split()).encode()
        if hashlib.sha256(content).hexdigest() != checksums()[path.name]:
            raise ValueError("its checksum differs")
        if path.suffix == ".index":
            return np.array(content.split(), np.int64)
        return _Unpickler(io.BytesIO(content), encoding="latin1").load()


def _build(files: dict[str, Any], counts: Counts, reverse_edge: bool) -> Graph:
    """Put the parsed files together. Their checksums vouch for their shapes."""
    import networkx as nx

    citations = nx.from_dict_of_lists(files["graph"])  # drops repeats; edges come in DGL's order
    src, dst = torch.tensor(list((citations.to_directed() if reverse_edge else citations).edges)).T
    g = graph((src, dst), num_nodes=counts.nodes)

    # `allx` and `ally` describe the first nodes; `tx` and `ty` those in `test.index`.
    # Citeseer has 15 nodes in neither, which keep zero features and label 0.
    first, test = np.arange(len(files["ally"])), files["test.index"]
    feat = np.zeros((counts.nodes, counts.features), dtype=np.float32)
    label = np.zeros(counts.nodes, dtype=np.int64)
    for rows, x, y in (first, "allx", "ally"), (test, "tx", "ty"):
        feat[rows], label[rows] = files[x].toarray(), files[y].argmax(1)
    np.divide(feat, feat.sum(1, keepdims=True), out=feat, where=feat != 0)

    ids = torch.arange(counts.nodes)
    g.ndata["train_mask"] = ids < counts.train
    g.ndata["val_mask"] = (counts.train <= ids) & (ids < counts.train + counts.val)
    g.ndata["test_mask"] = torch.isin(ids, torch.from_numpy(test))
    g.ndata["label"] = torch.from_numpy(label)
    g.ndata["feat"] = torch.from_numpy(feat)
    return g


# The older ways to load them.
load_cora, load_citeseer, load_pubmed = CoraGraphDataset, CiteseerGraphDataset, PubmedGraphDataset


def register_data_args(parser: ArgumentParser) -> None:
    """Add the option `--dataset`, for `load_data`."""
    parser.add_argument("--dataset", type=str, help="cora, citeseer, pubmed or reddit")


def load_data(args: Namespace) -> CitationGraphDataset | RedditDataset:
    """The data set that `args.dataset` names."""
    loaders: dict[str, Any] = {name: partial(CitationGraphDataset, name) for name in COUNTS}
    loaders |= {"reddit": RedditDataset, "reddit-self-loop": partial(RedditDataset, True)}
    check_option("--dataset", args.dataset, loaders)
    return loaders[args.dataset]()
