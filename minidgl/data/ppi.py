"""Interactions of proteins in 24 human tissues (Zitnik and Leskovec, 2017)."""

import json

import numpy as np
import torch
from torch import Tensor

from minidgl.base import check_option
from minidgl.convert import from_networkx
from minidgl.data.dataset import Parsed, published
from minidgl.data.utils import _get_dgl_url
from minidgl.graph import Graph
from minidgl.typing import AnyPath, Transform

TISSUES = {"train": range(1, 21), "valid": range(21, 23), "test": range(23, 25)}


class PPIDataset(Parsed):
    """The 20 graphs of the `mode` `"train"`, or the 2 of `"valid"` or `"test"`.

    `ndata` holds `feat` (nodes, 50) and `label` (nodes, 121), which is 0 or 1 as a float.
    """

    num_labels = num_classes = 121

    def __init__(
        self,
        mode: str = "train",
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        check_option("mode", mode, TISSUES)
        self.mode, url = mode, _get_dgl_url("dataset/ppi.zip")
        super().__init__("ppi", url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        import networkx as nx

        folder = self._locate("dgl", "", f"{self.mode}_graph.json")
        with published(folder):
            links = json.loads((folder / f"{self.mode}_graph.json").read_bytes())
            self.graph = from_networkx(nx.DiGraph(nx.node_link_graph(links, edges="links")))
            paths = [folder / f"{self.mode}_{part}.npy" for part in ("graph_id", "feats", "labels")]
            tissue, feat, label = (torch.from_numpy(np.load(path)) for path in paths)
            g = self.graph.local_var()
            g.ndata.update(feat=feat.float(), label=label.float())
            self.graphs = [g.subgraph(tissue == i) for i in TISSUES[self.mode]]


class LegacyPPIDataset(PPIDataset):
    """`PPIDataset`, whose items are `(graph, feat, label)`."""

    def __getitem__(self, idx: int) -> tuple[Graph, Tensor, Tensor]:
        g = super().__getitem__(idx)
        return g, g.ndata["feat"], g.ndata["label"]
