"""Run users' code under watch, or so that it leaves no trace in modules, generators or output."""

import io
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from minidgl import record


class RngState:
    """The state of the global random generators of torch, NumPy and Python."""

    def __init__(self) -> None:
        self.cpu, self.numpy = torch.get_rng_state(), np.random.get_state()
        self.python = random.getstate()
        self.cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.cuda)
        np.random.set_state(self.numpy)
        random.setstate(self.python)


@contextmanager
def sandbox(*models: object) -> Iterator[None]:
    """Print nothing, and afterwards restore the generators, and modules' attributes and buffers.

    That covers those of `models` that are modules, and every module that is called inside.
    """
    seen: set[nn.Module] = set()

    def protect(module: object, *_: object) -> None:
        for part in module.modules() if isinstance(module, nn.Module) else ():
            if part not in seen:
                seen.add(part)
                undo.callback(vars(part).update, dict(vars(part)))
                undo.callback(vars(part).clear)  # callbacks run last to first
                part._buffers = {k: x if x is None else x.clone() for k, x in part._buffers.items()}

    with ExitStack() as undo, redirect_stdout(io.StringIO()):
        undo.callback(RngState().restore)
        undo.enter_context(register_module_forward_pre_hook(protect))
        for model in models:
            protect(model)
        yield


@contextmanager
def hooked(watcher: Callable, entered: Callable, returned: Callable) -> Iterator[None]:
    """Have `watcher` make each call of message passing, with hooks around every module's."""
    before, after = register_module_forward_pre_hook, register_module_forward_hook
    with record.watching(watcher), before(entered), after(returned):
        yield
