"""Layers that are neither convolutions nor pooling."""

from torch.nn import Identity

from minidgl.nn.utils.jumpingknowledge import JumpingKnowledge
from minidgl.nn.utils.labelpropagation import LabelPropagation

__all__ = ["Identity", "JumpingKnowledge", "LabelPropagation"]
