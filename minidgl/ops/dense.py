"""`ops.linear` is torch's."""

from torch.nn.functional import linear as linear
