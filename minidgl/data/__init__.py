"""Data sets, under DGL's names."""

from minidgl.data import citation_graph as citation_graph
from minidgl.data import knowledge_graph as knowledge_graph
from minidgl.data import ppi as ppi
from minidgl.data import utils as utils
from minidgl.data.adapter import AsGraphPredDataset as AsGraphPredDataset
from minidgl.data.adapter import AsLinkPredDataset as AsLinkPredDataset
from minidgl.data.adapter import AsNodePredDataset as AsNodePredDataset
from minidgl.data.citation_graph import CitationGraphDataset as CitationGraphDataset
from minidgl.data.citation_graph import CiteseerGraphDataset as CiteseerGraphDataset
from minidgl.data.citation_graph import CoraGraphDataset as CoraGraphDataset
from minidgl.data.citation_graph import PubmedGraphDataset as PubmedGraphDataset
from minidgl.data.citation_graph import load_data as load_data
from minidgl.data.citation_graph import register_data_args as register_data_args
from minidgl.data.csv_dataset import CSVDataset as CSVDataset
from minidgl.data.dgl_dataset import DGLBuiltinDataset as DGLBuiltinDataset
from minidgl.data.dgl_dataset import DGLDataset as DGLDataset
from minidgl.data.gindt import GINDataset as GINDataset
from minidgl.data.gnn_benchmark import *
from minidgl.data.gowalla import GowallaDataset as GowallaDataset
from minidgl.data.karate import KarateClubDataset as KarateClubDataset
from minidgl.data.knowledge_graph import FB15k237Dataset as FB15k237Dataset
from minidgl.data.minigc import MiniGCDataset as MiniGCDataset
from minidgl.data.ppi import LegacyPPIDataset as LegacyPPIDataset
from minidgl.data.ppi import PPIDataset as PPIDataset
from minidgl.data.rdf import AIFBDataset as AIFBDataset
from minidgl.data.rdf import AIFBFullDataset as AIFBFullDataset
from minidgl.data.reddit import RedditDataset as RedditDataset
from minidgl.data.tu import LegacyTUDataset as LegacyTUDataset
from minidgl.data.tu import TUDataset as TUDataset
from minidgl.data.utils import *

citegrh, graph_serialize = citation_graph, utils
