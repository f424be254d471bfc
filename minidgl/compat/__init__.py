"""Run programs that were written for DGL."""

__all__: list[str] = []
