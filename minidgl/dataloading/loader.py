"""`DataLoader`: torch's loader, running a sampler on batches of nodes or edges."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from minidgl.base import DGLError
from minidgl.dataloading import transport
from minidgl.dataloading.ddp import compare_indices, rank_and_size
from minidgl.dataloading.samplers import Sampler
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.random import next_seed, seeded
from minidgl.structure.ids import as_ids, checked_count, extent
from minidgl.typing import Device, IdsByType

Task = tuple[np.ndarray, tuple[int, ...]]  # a batch's ids, and the seed of its random numbers
TYPE = 2**40  # ids by type are kept in one array, as id + TYPE * the position of the type


@dataclass(eq=False)
class _Tasks(torch.utils.data.DistributedSampler):
    """This rank's batches. Each has a seed of its own, so any worker would sample it alike.

    The base class tells trainers such as Lightning that they need not divide the work again.
    """

    ids: np.ndarray
    batch_size: int
    shuffle: bool
    drop_last: bool
    rank: int
    ranks: int
    ddp_seed: int | None
    epoch: int = 0  # the next one
    seed: int = 0

    def __len__(self) -> int:
        step = self.batch_size * self.ranks
        return len(self.ids) // step if self.drop_last else -(-len(self.ids) // step)

    def __iter__(self) -> Iterator[Task]:
        ids, seed, epoch = self.ids, self.seed, self.epoch
        self.epoch += 1
        if self.shuffle:  # alike on all ranks
            order = seed if self.ddp_seed is None else (self.ddp_seed % 2**64, epoch)
            ids = np.random.default_rng(order).permutation(ids)
        if short := -len(ids) % self.ranks:  # a rank with fewer steps would leave the rest waiting
            ids = np.resize(ids, len(ids) + short)
        mine, size = ids[self.rank :: self.ranks], self.batch_size
        for step in range(len(self)):
            yield mine[step * size : (step + 1) * size].copy(), (seed, self.rank + 1, step)


class _Job(torch.utils.data.Dataset):
    """What runs in a worker, or without workers in the loop itself."""

    def __init__(
        self, graph: Graph, sampler: Sampler, length: int, types: Any, packs: bool
    ) -> None:
        self.graph, self.sampler, self.length, self.packs = graph, sampler, length, packs
        self.types = types
        self.packed: transport.Packed | None = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, task: Task) -> Any:
        ids, tensor = task[0], self.graph._tensor
        if self.types is None:
            indices: Any = tensor(ids)
        else:
            kinds, ids = np.divmod(ids, TYPE)
            indices = {self.types[i]: tensor(ids[kinds == i]) for i in np.unique(kinds).tolist()}
        with seeded(task[1]):
            batch = self.sampler.sample(self.graph, indices)
        return transport.pack(batch, transport.parts(self.graph)) if self.packs else batch

    # A worker that is spawned, not forked, gets the graph and its CSC through shared memory.

    def __getstate__(self) -> dict[str, Any]:
        self.packed = self.packed or transport.pack(self.graph, {})  # one copy for all of them
        return {**self.__dict__, "graph": self.packed, "packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, graph=transport.unpack(state["graph"], {}))


class DataLoader(torch.utils.data.DataLoader):
    """Yields `graph_sampler.sample(graph, batch)` on `device`, for each batch of `indices`.

    Workers share one copy of the graph, and the batches do not depend on their number.

    Args:
        graph: The graph to sample from.
        indices: The nodes or edges to go through. With several types it is a dict of ids by type,
            and so is a batch, which may mix them.
        graph_sampler: What makes a batch, such as `NeighborSampler([10, 10])`.
        device: Where batches go; by default, the graph's device.
        use_ddp: Divide `indices` among the ranks. Up to one id a rank is repeated, so that all
            take the same steps.
        ddp_seed: With the epoch, it gives the order that all ranks shuffle into.
        batch_size: How many of `indices` a batch has.
        drop_last: Leave out a last batch that is smaller.
        shuffle: Take `indices` in a new order in each epoch.
        use_prefetch_thread: A hint to DGL, which changes nothing.
        use_alternate_streams: Likewise.
        pin_prefetcher: Likewise.
        use_uva: Send batches to the current GPU, if `device` is not given.
        gpu_cache: A hint to DGL, which changes nothing.
        **kwargs: Torch's, such as `num_workers`. With `pin_memory=True`, copies to a GPU do not
            wait for the work that is queued there.

    >>> import minidgl
    >>> from minidgl.dataloading import NeighborSampler
    >>> g = minidgl.graph(([1, 2, 0], [0, 1, 2]))
    >>> for inputs, outputs, blocks in DataLoader(g, [0, 1, 2], NeighborSampler([5]), batch_size=2):
    ...     print(inputs, outputs)
    tensor([0, 1, 2]) tensor([0, 1])
    tensor([2, 0]) tensor([2])
    """

    def __init__(
        self,
        graph: Graph,
        indices: IdsByType,
        graph_sampler: Sampler,
        device: Device | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: bool | None = None,
        use_alternate_streams: bool | None = None,
        pin_prefetcher: bool | None = None,
        use_uva: bool = False,
        gpu_cache: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        checked_graph(graph)
        if isinstance(graph_sampler, type) or not hasattr(graph_sampler, "sample"):
            raise DGLError(
                "graph_sampler must have a method sample(g, indices), as NeighborSampler([10, 10]) "
                f"does, but is {graph_sampler!r:.80}. The order is graph, indices, graph_sampler."
            )
        types, ids = _flat(graph, indices, getattr(graph_sampler, "seed_place", None))
        for name in "dataset", "sampler", "batch_sampler", "collate_fn":
            given = kwargs.pop(name, None)  # a trainer that rebuilds a loader passes its parts back
            if not (given is None or given is _as_it_is or isinstance(given, _Job | _Tasks)):
                raise DGLError(
                    f"DataLoader has its own {name}. Choose the batches with indices, shuffle and "
                    "use_ddp, and what they hold with graph_sampler."
                )
        if workers := kwargs.get("num_workers", 0) > 0:
            if graph.device.type != "cpu":
                raise DGLError(
                    f"Workers cannot share a graph on {graph.device}. Use num_workers=0, or keep "
                    "the graph on the CPU and pass device= for the batches."
                )
            if sys.platform == "linux":  # forked workers share memory-mapped fields too
                kwargs.setdefault("multiprocessing_context", "fork")
        self.graph, self.indices, self.graph_sampler = graph, indices, graph_sampler
        if device is None and use_uva:
            device = torch.accelerator.current_accelerator(check_available=True)
        self.device = graph.device if device is None else torch.empty(0, device=device).device
        self._pin = self.device.type != "cpu" and kwargs.get("pin_memory", False)
        if self._pin and not workers:  # torch would gather and pin the fields that nobody reads
            kwargs["pin_memory"] = False
        self.use_ddp, self._own_generator = use_ddp, kwargs.get("generator") is None
        size, seed = checked_count(batch_size, "batch_size", 1), ddp_seed if use_ddp else None
        self._tasks = _Tasks(ids, size, shuffle, drop_last, *rank_and_size(use_ddp), seed)
        if use_ddp:
            compare_indices(ids)
        self._job = _Job(graph, graph_sampler, len(ids), types, packs=workers)
        self._shared: dict[Any, Any] = {}
        super().__init__(self._job, None, sampler=self._tasks, collate_fn=_as_it_is, **kwargs)
        # For those who read them. Torch must not act on them.
        self.__dict__.update(batch_size=self._tasks.batch_size, drop_last=drop_last)
        self.ddp_seed = ddp_seed

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch is next, as after resuming. Otherwise each pass is one more."""
        self._tasks.set_epoch(epoch)

    def enable_cpu_affinity(self, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        """A hint to DGL. Here the operating system places the workers."""
        return nullcontext()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._own_generator:
            self.generator = torch.Generator().manual_seed(next_seed())
        self._tasks.seed = int(torch.randint(2**63 - 1, (), generator=self.generator, device="cpu"))
        if self._job.packs:
            self._share()
            shared = self._shared
            batches: Any = (transport.unpack(packed, shared) for packed in super().__iter__())
        else:
            batches = super().__iter__()
        return (transport.to_device(batch, self.device, self._pin) for batch in batches)

    def _share(self) -> None:
        """Get the graph ready for workers to start on."""
        old, self._shared = self._shared, transport.parts(self.graph)
        if old.keys() != self._shared.keys() or any(old[k] is not self._shared[k] for k in old):
            self._iterator = self._job.packed = None  # workers hold the graph as it was
        edges = [key for key in self._shared if key[0] == "edges"]
        if any(old.get(key) is not self._shared[key] for key in edges) and len(self):
            # A trial batch builds the indices and loads the compiled loops once, for all workers.
            size = self._tasks.batch_size
            self._job[self._tasks.ids[:: len(self._tasks.ids) // size or 1][:size].copy(), (0,)]


def _flat(g: Graph, indices: IdsByType, place: str | None) -> tuple[list[Any] | None, np.ndarray]:
    """The keys of `indices`, if it is a dict, and all its ids in one array."""
    whole, given = typed_state(g), indices if isinstance(indices, Mapping) else {None: indices}
    found = []
    for key, ids in given.items():
        if place is None:  # they may number anything, such as clusters
            ids = as_ids(ids, "indices", "cpu")
            if key is not None and extent(ids, "indices") > TYPE:
                raise DGLError(f"indices[{key!r}] holds {ids.max()}, but ids must be under {TYPE}.")
            found.append(ids.long().numpy())
            continue
        check = whole.edge_ids if place == "e" else whole.node_ids
        checked: Any = check(ids if key is None else {key: ids}, "indices")
        name = whole.etype(key) if place == "e" else whole.node_place(key)
        found.append(ids := checked[name])
        if len(ids) == whole.frame(name).rows > 2 and ids.max() == 1:
            warnings.warn(
                "indices looks like a mask, but is read as the ids 0 and 1. To turn a mask "
                "into ids, use mask.nonzero().flatten().",
                stacklevel=3,
            )
    ids = np.concatenate([np.empty(0, np.int64), *[x + i * TYPE for i, x in enumerate(found)]])
    return list(given) if given is indices else None, ids


def _as_it_is(batch: Any) -> Any:
    return batch
