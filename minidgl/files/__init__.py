"""Graphs to and from files, tables and other libraries."""

from minidgl.files.libraries import from_pyg as from_pyg
from minidgl.files.libraries import from_torch_sparse as from_torch_sparse
from minidgl.files.libraries import to_pyg as to_pyg
from minidgl.files.libraries import to_scipy as to_scipy
from minidgl.files.libraries import to_torch_sparse as to_torch_sparse
from minidgl.files.saved import load_graphs as load_graphs
from minidgl.files.saved import save_graphs as save_graphs
from minidgl.files.tables import from_tables as from_tables
from minidgl.runtime.imports import export_definitions
from minidgl.structure.categories import categories as categories

export_definitions(globals())
