"""Data sets, under DGL's names."""

from minidgl.data.karate import KarateClubDataset
from minidgl.data.planetoid import CiteseerGraphDataset, CoraGraphDataset, PubmedGraphDataset

__all__ = ["CiteseerGraphDataset", "CoraGraphDataset", "KarateClubDataset", "PubmedGraphDataset"]
