"""The dense layer inside the convolutions."""

from torch import Tensor, nn

from minidgl import ops


class Linear(nn.Linear):
    """`torch.nn.Linear`, through `ops.linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)
