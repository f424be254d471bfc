"""Pass messages on one graph that is split over the ranks that `torchrun` starts."""

from minidgl.distributed.building import graph, partition
from minidgl.distributed.exchange import start
from minidgl.distributed.part import Part
from minidgl.distributed.training import grad, mean, parallel, sum, sync_batch_norm

__all__ = ["Part", "graph", "partition", "start"]
__all__ += ["grad", "mean", "parallel", "sum", "sync_batch_norm"]
