"""The core: a graph, its fields, message passing, and the one operator with its derivative."""
