"""`GraphDataLoader`: batches of whole graphs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch.utils.data import Dataset, DistributedSampler, default_collate

from minidgl.base import DGLError
from minidgl.data.utils import Samples
from minidgl.dataloading.ddp import rank_and_size
from minidgl.graph import Graph
from minidgl.transforms.batching import batch


class GraphCollator:
    """Torch's way of stacking samples, with `minidgl.batch` for the graphs among them."""

    def collate(self, items: Sequence[Any]) -> Any:
        """One batch from a list of graphs, or of tuples or dicts that hold some."""
        first = items[0]
        if isinstance(first, Graph):
            return batch(items)
        if isinstance(first, Mapping):
            return {key: self.collate([item[key] for item in items]) for key in first}
        if isinstance(first, Sequence) and not isinstance(first, str | bytes):
            if len(lengths := set(map(len, items))) > 1:
                raise DGLError(f"The samples of a batch have the lengths {sorted(lengths)}.")
            parts = [self.collate(part) for part in zip(*items)]
            return getattr(first, "_make", list)(parts)  # a named tuple stays one
        return default_collate(list(items))


class _Shares(DistributedSampler):
    """Moves on to the next epoch's order by itself."""

    def __iter__(self) -> Iterator[int]:
        order = super().__iter__()
        self.epoch += 1
        yield from order


class GraphDataLoader(torch.utils.data.DataLoader):
    """Torch's loader, for a data set of graphs or of samples such as `(graph, label)`.

    Args:
        dataset: The samples: anything with a length and indexing, or an `IterableDataset`.
        collate_fn: Makes a batch from a list of samples. By default, graphs go through
            `minidgl.batch`, and tensors and numbers are stacked.
        use_ddp: Divide the samples among the ranks. Up to one sample a rank is repeated, so that
            all take the same steps.
        ddp_seed: With the epoch, it gives the order that all ranks shuffle into.
        **kwargs: Torch's, such as `shuffle` and `batch_size`. With `batch_size=None`, each sample
            comes as it is.

    >>> import minidgl
    >>> dataset = [(minidgl.graph(([0], [1])), label) for label in (4, 5, 6)]
    >>> graphs, labels = next(iter(GraphDataLoader(dataset, batch_size=2)))
    >>> graphs.batch_size, labels
    (2, tensor([4, 5]))
    """

    def __init__(
        self,
        dataset: Samples | Dataset[Any],
        collate_fn: Callable[[list[Any]], Any] | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self.use_ddp, dataset = use_ddp, cast(Dataset[Any], dataset)
        given = getattr(kwargs.get("batch_sampler"), "sampler", kwargs.get("sampler"))
        # Lightning makes the loader again, around the sampler that it had.
        if use_ddp and not isinstance(given, DistributedSampler):
            rank, ranks = rank_and_size(use_ddp)
            if kwargs.get("sampler") is not None or kwargs.get("batch_sampler") is not None:
                raise DGLError(
                    "use_ddp=True brings its own sampler. To train on part of the data set, "
                    "pass a torch.utils.data.Subset of it."
                )
            shuffle, drop_last = kwargs.pop("shuffle", False), kwargs.get("drop_last", False)
            kwargs["sampler"] = _Shares(dataset, ranks, rank, shuffle, ddp_seed, drop_last)
        if kwargs.get("batch_size", 1) is not None or kwargs.get("batch_sampler") is not None:
            collate_fn = collate_fn or GraphCollator().collate
        super().__init__(dataset, collate_fn=collate_fn, **kwargs)

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch is next, as after resuming. It matters only with `use_ddp`."""
        if isinstance(self.sampler, DistributedSampler):
            self.sampler.set_epoch(epoch)
