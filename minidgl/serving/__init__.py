"""Models as functions of plain tensors, to export and run where minidgl is not installed."""

from minidgl.serving.export import TensorModel, export

__all__ = ["TensorModel", "export"]
