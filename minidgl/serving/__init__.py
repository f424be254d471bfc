"""Models as functions of plain tensors, to export and run where minidgl is not installed."""

from minidgl.serving.tensors import TensorModel, export

__all__ = ["TensorModel", "export"]
