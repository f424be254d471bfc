"""The older ways to load Cora, Citeseer and Pubmed."""

from argparse import ArgumentParser, Namespace

from minidgl.base import check_option
from minidgl.data.dgl_dataset import Transform
from minidgl.data.planetoid import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
)
from minidgl.files.paths import AnyPath


def load_cora(
    raw_dir: AnyPath | None = None,
    force_reload: bool = False,
    verbose: bool = True,
    reverse_edge: bool = True,
    transform: Transform | None = None,
) -> CoraGraphDataset:
    """A `CoraGraphDataset`."""
    return CoraGraphDataset(raw_dir, force_reload, verbose, reverse_edge, transform)


def load_citeseer(
    raw_dir: AnyPath | None = None,
    force_reload: bool = False,
    verbose: bool = True,
    reverse_edge: bool = True,
    transform: Transform | None = None,
) -> CiteseerGraphDataset:
    """A `CiteseerGraphDataset`."""
    return CiteseerGraphDataset(raw_dir, force_reload, verbose, reverse_edge, transform)


def load_pubmed(
    raw_dir: AnyPath | None = None,
    force_reload: bool = False,
    verbose: bool = True,
    reverse_edge: bool = True,
    transform: Transform | None = None,
) -> PubmedGraphDataset:
    """A `PubmedGraphDataset`."""
    return PubmedGraphDataset(raw_dir, force_reload, verbose, reverse_edge, transform)


def register_data_args(parser: ArgumentParser) -> None:
    """Add the option `--dataset`, for `load_data`."""
    parser.add_argument("--dataset", type=str, help="cora, citeseer or pubmed")


def load_data(args: Namespace) -> CitationGraphDataset:
    """The data set that `args.dataset` names."""
    loaders = {"cora": load_cora, "citeseer": load_citeseer, "pubmed": load_pubmed}
    check_option("--dataset", args.dataset, loaders)
    return loaders[args.dataset]()
