"""Zachary's karate club, from networkx."""

import torch

from minidgl.convert import from_networkx
from minidgl.data.dataset import Parsed
from minidgl.typing import Transform


class KarateClubDataset(Parsed):
    """The 34 members of a club that split in two, and their friendships. Needs no download.

    `ndata["label"]`, of shape `(34,)`, is 0 for those who followed the instructor (node 0)
    and 1 for those who followed the administrator (node 33). `transform`, a function from a graph
    to a graph, is applied on every access.

    >>> g = KarateClubDataset()[0]
    >>> g.num_nodes(), g.num_edges(), g.ndata["label"][[0, 33]]
    (34, 156, tensor([0, 1]))
    """

    num_classes = 2

    def __init__(self, transform: Transform | None = None) -> None:
        import networkx as nx

        club = nx.karate_club_graph()
        g = from_networkx(club)
        g.ndata["label"] = torch.tensor([int(c == "Officer") for _, c in club.nodes(data="club")])
        self.graphs = [g]
        super().__init__("karate_club", None, transform=transform)
