"""Data sets, under DGL's names."""

from minidgl.data import citation_graph, utils
from minidgl.data.adapter import AsNodePredDataset
from minidgl.data.citation_graph import load_data, register_data_args
from minidgl.data.csv_dataset import CSVDataset
from minidgl.data.dgl_dataset import DGLBuiltinDataset, DGLDataset
from minidgl.data.gindt import GINDataset
from minidgl.data.gowalla import GowallaDataset
from minidgl.data.karate import KarateClubDataset
from minidgl.data.planetoid import CiteseerGraphDataset, CoraGraphDataset, PubmedGraphDataset
from minidgl.data.tu import TUDataset
from minidgl.data.utils import (
    Subset,
    check_sha1,
    extract_archive,
    get_download_dir,
    load_graphs,
    load_labels,
    load_tensors,
    save_graphs,
    save_tensors,
    split_dataset,
)

citegrh = citation_graph

__all__ = [
    "AsNodePredDataset",
    "CSVDataset",
    "CiteseerGraphDataset",
    "CoraGraphDataset",
    "DGLBuiltinDataset",
    "DGLDataset",
    "GINDataset",
    "GowallaDataset",
    "KarateClubDataset",
    "PubmedGraphDataset",
    "Subset",
    "TUDataset",
    "check_sha1",
    "extract_archive",
    "get_download_dir",
    "load_data",
    "load_graphs",
    "load_labels",
    "load_tensors",
    "register_data_args",
    "save_graphs",
    "save_tensors",
    "split_dataset",
]
