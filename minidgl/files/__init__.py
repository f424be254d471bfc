"""Graphs to and from files, tables and other libraries."""

from minidgl.files.saved import load_graphs, save_graphs

__all__ = ["load_graphs", "save_graphs"]
