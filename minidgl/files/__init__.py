"""Graphs to and from files, tables and other libraries."""

from minidgl.files.libraries import from_pyg, from_torch_sparse, to_pyg, to_scipy, to_torch_sparse
from minidgl.files.saved import load_graphs, save_graphs
from minidgl.files.tables import from_tables
from minidgl.structure.categories import categories

__all__ = [
    "categories",
    "from_pyg",
    "from_tables",
    "from_torch_sparse",
    "load_graphs",
    "save_graphs",
    "to_pyg",
    "to_scipy",
    "to_torch_sparse",
]
