"""Data sets, under DGL's names."""

from minidgl.data import citation_graph, knowledge_graph, ppi, utils
from minidgl.data.adapter import AsGraphPredDataset, AsLinkPredDataset, AsNodePredDataset
from minidgl.data.citation_graph import load_data, register_data_args
from minidgl.data.csv_dataset import CSVDataset
from minidgl.data.dgl_dataset import DGLBuiltinDataset, DGLDataset
from minidgl.data.gindt import GINDataset
from minidgl.data.gnn_benchmark import (
    AmazonCoBuyComputerDataset,
    AmazonCoBuyPhotoDataset,
    CoauthorCSDataset,
    CoauthorPhysicsDataset,
    CoraFullDataset,
)
from minidgl.data.gowalla import GowallaDataset
from minidgl.data.karate import KarateClubDataset
from minidgl.data.knowledge_graph import FB15k237Dataset
from minidgl.data.minigc import MiniGCDataset
from minidgl.data.planetoid import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
)
from minidgl.data.ppi import LegacyPPIDataset, PPIDataset
from minidgl.data.rdf import AIFBDataset, AIFBFullDataset
from minidgl.data.reddit import RedditDataset
from minidgl.data.tu import LegacyTUDataset, TUDataset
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

citegrh, graph_serialize = citation_graph, utils

__all__ = [
    "AIFBDataset",
    "AIFBFullDataset",
    "AmazonCoBuyComputerDataset",
    "AmazonCoBuyPhotoDataset",
    "AsGraphPredDataset",
    "AsLinkPredDataset",
    "AsNodePredDataset",
    "CSVDataset",
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoauthorCSDataset",
    "CoauthorPhysicsDataset",
    "CoraFullDataset",
    "CoraGraphDataset",
    "DGLBuiltinDataset",
    "DGLDataset",
    "FB15k237Dataset",
    "GINDataset",
    "GowallaDataset",
    "KarateClubDataset",
    "LegacyPPIDataset",
    "LegacyTUDataset",
    "MiniGCDataset",
    "PPIDataset",
    "PubmedGraphDataset",
    "RedditDataset",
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
