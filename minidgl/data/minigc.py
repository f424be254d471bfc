"""`MiniGCDataset`: made-up graphs of eight shapes, to classify."""

from typing import Any

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.convert import from_networkx
from minidgl.data.dataset import Collection
from minidgl.structure.ids import checked_count
from minidgl.typing import Transform


class MiniGCDataset(Collection):
    """Pairs of a graph, with self-loops, and the number of its shape. Needs no download.

    The shapes are cycle, star, wheel, lollipop, hypercube, grid, clique and circular ladder. Each
    graph is made for a size from `min_num_v` up to, but not including, `max_num_v`. One `seed`
    gives DGL's graphs. `save_graph` and `force_reload` change nothing.

    >>> g, label = MiniGCDataset(8, 10, 11)[6]
    >>> g.num_edges(), label
    (100, tensor(6))
    """

    num_classes = 8

    def __init__(
        self,
        num_graphs: int,
        min_num_v: int,
        max_num_v: int,
        seed: int | None = 0,
        save_graph: bool = True,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform | None = None,
    ) -> None:
        self.num_graphs, self.seed = checked_count(num_graphs, "num_graphs"), seed
        self.min_num_v, self.max_num_v = min_num_v, max_num_v
        if not 0 < min_num_v < max_num_v:
            raise DGLError(f"min_num_v is {min_num_v}, not between 0 and max_num_v, {max_num_v}.")
        key = num_graphs, min_num_v, max_num_v, seed
        super().__init__("minigc", None, None, key, force_reload, verbose, transform)

    def process(self) -> None:
        draw = (np.random if self.seed is None else np.random.RandomState(self.seed)).randint
        each = self.num_graphs // 8
        labels = np.arange(8).repeat([each] * 7 + [self.num_graphs - 7 * each])
        low, high = self.min_num_v, self.max_num_v
        shapes = (_shape(i, int(draw(low, high)), draw) for i in labels.tolist())
        self.graphs = [from_networkx(shape).add_self_loop() for shape in shapes]
        self.labels = torch.from_numpy(labels)


def _shape(label: int, n: int, draw: Any) -> Any:
    import networkx as nx

    if label in (3, 5) and n < 6:
        raise DGLError(f"A lollipop or grid needs 6 nodes, but drew {n}; raise min_num_v to 6.")
    part = int(draw(2, n // 2)) if label in (3, 5) else 0  # the stick's length, or the rows
    shapes = [
        lambda: nx.cycle_graph(n),
        lambda: nx.star_graph(n - 1),
        lambda: nx.wheel_graph(n),
        lambda: nx.lollipop_graph(n - part, part),
        lambda: nx.convert_node_labels_to_integers(nx.hypercube_graph(n.bit_length() - 1)),
        lambda: nx.convert_node_labels_to_integers(nx.grid_graph([part, n // part])),
        lambda: nx.complete_graph(n),
        lambda: nx.circular_ladder_graph(n // 2),
    ]
    return shapes[label]()
