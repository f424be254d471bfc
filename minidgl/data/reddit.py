"""Reddit's posts, joined where one user commented on both (Hamilton, Ying and Leskovec, 2017)."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.convert import from_scipy
from minidgl.data.dataset import Parsed, published
from minidgl.data.dgl_dataset import Transform
from minidgl.data.planetoid import reordered
from minidgl.data.utils import MASKS, _get_dgl_url, load_graphs, save_graphs
from minidgl.files.paths import AnyPath


class RedditDataset(Parsed):
    """One graph of 232,965 posts and 114,615,892 edges, and with `self_loop` one more a node.

    `ndata` holds `feat` (nodes, 602), `label` and the bool masks `train_mask`, `val_mask` and
    `test_mask`. It is cached in `save_path` until a file's size or time changes.
    """

    num_classes = 41

    def __init__(
        self,
        self_loop: bool = False,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        name = "reddit_self_loop" if self_loop else "reddit"
        url = _get_dgl_url(f"dataset/{name}.zip")
        super().__init__(name, url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        from scipy.sparse import load_npz

        folder = self._locate("dgl", "", f"{self.name}_graph.npz")
        paths = folder / f"{self.name}_graph.npz", folder / "reddit_data.npz"
        with published(folder):
            stamp = torch.tensor([(s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)])
        cache = Path(self.save_path, "cache.graphs")
        if not self._force_reload:
            with suppress(DGLError):
                self.graphs, labels = load_graphs(cache)
                if torch.equal(labels["stamp"], stamp):
                    return
        with published(folder), np.load(paths[1]) as arrays:
            g, part = from_scipy(load_npz(paths[0])), torch.from_numpy(arrays["node_types"])
            g.ndata.update({name: part == i for i, name in enumerate(MASKS, 1)})
            g.ndata["feat"] = torch.from_numpy(arrays["feature"]).float()
            g.ndata["label"] = torch.from_numpy(arrays["label"]).long()
        self.graphs = [reordered(g)]
        with suppress(DGLError):  # a folder that is read-only just has no cache
            save_graphs(cache, self.graphs, {"stamp": stamp})
