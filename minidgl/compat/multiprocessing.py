"""`torch.multiprocessing`, with a `Process` that may use several threads after a fork."""

from concurrent.futures import ThreadPoolExecutor

import torch.multiprocessing
from torch.multiprocessing import *  # noqa: F403
from torch.multiprocessing import spawn

__all__ = [*torch.multiprocessing.__all__, "spawn"]


class Process(torch.multiprocessing.Process):
    """A process whose target runs in a thread of its own.

    A forked child inherits OpenMP's record of the parent's threads but not the threads, so its
    main thread would wait for them for ever. A new thread starts its own.
    """

    def run(self) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(super().run).result()
