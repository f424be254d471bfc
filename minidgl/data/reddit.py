"""Reddit's posts, joined where one user commented on both (Hamilton, Ying and Leskovec, 2017)."""

from pathlib import Path

import numpy as np
import torch

from minidgl.convert import from_scipy
from minidgl.data.dataset import Parsed, published, reordered
from minidgl.data.utils import MASKS, _get_dgl_url
from minidgl.files.saved import Saved, cached
from minidgl.typing import AnyPath, Transform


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
        folder = self._locate("dgl", "", f"{self.name}_graph.npz")
        paths = folder / f"{self.name}_graph.npz", folder / "reddit_data.npz"
        with published(folder):
            key = str([(s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)])
            cache = Path(self.save_path, "cache.graphs")
            self.graphs, _ = cached(cache, key, lambda: _read(*paths), self._force_reload)


def _read(edges: Path, nodes: Path) -> Saved:
    from scipy.sparse import load_npz

    with np.load(nodes) as arrays:
        g, part = from_scipy(load_npz(edges)), torch.from_numpy(arrays["node_types"])
        g.ndata.update({name: part == i for i, name in enumerate(MASKS, 1)})
        g.ndata["feat"] = torch.from_numpy(arrays["feature"]).float()
        g.ndata["label"] = torch.from_numpy(arrays["label"]).long()
    return [reordered(g)], {}
