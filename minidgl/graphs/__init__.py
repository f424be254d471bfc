"""The parts of `Graph` other than message passing, each a base class of the next.

`store` holds the state, `batches` divides it among graphs, `queries` reads the structure,
`matrices` exports it, `subgraphs` takes parts of it, and `edits` changes it.
"""
