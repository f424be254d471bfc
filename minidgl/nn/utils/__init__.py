"""Layers that are neither convolutions nor pooling."""

from torch.nn import Identity

from minidgl.nn.utils.jumpingknowledge import JumpingKnowledge
from minidgl.nn.utils.labelpropagation import LabelPropagation
from minidgl.nn.utils.sequential import Sequential

__all__ = ["Identity", "JumpingKnowledge", "LabelPropagation", "Sequential"]
