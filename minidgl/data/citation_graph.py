"""The older ways to load Cora, Citeseer and Pubmed."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from minidgl.base import check_option
from minidgl.data.planetoid import (
    COUNTS,
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
)
from minidgl.data.reddit import RedditDataset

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
