"""Torch's modes when a call began, and what the function has done to the world since."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.runtime.private import pop_hooks, push_hooks, top_hooks
from minidgl.runtime.private_compiler import base_of


class Modes:
    """Torch's thread-local settings. A lazy tensor is computed under those that it was made in."""

    def __init__(self, device: torch.device) -> None:
        self.device_type = device.type
        self.settings = self._read()
        self.grad = self.settings[0]
        self.key = *self.settings[:3], device, torch.get_default_dtype()  # all that rules depend on

    def _read(self) -> tuple[bool, bool, torch.dtype | None, Any]:
        autocast = torch.is_autocast_enabled(self.device_type)
        dtype = torch.get_autocast_dtype(self.device_type) if autocast else None
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), dtype, top_hooks(True)

    def hold(self) -> bool:
        """Whether the settings are the same now."""
        return self._read() == self.settings

    def restored(self) -> AbstractContextManager:
        """Put the settings back for a block."""
        return nullcontext() if self.hold() else self._restored()

    @contextmanager
    def _restored(self) -> Iterator[None]:
        grad, inference, autocast, hooks = self.settings
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(inference))
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(torch.autocast(self.device_type, autocast, autocast is not None))
            while (inner := top_hooks(True)) not in (None, hooks):
                pop_hooks()
                stack.callback(push_hooks, *inner)
            yield


class Effects:
    """Random draws, and writes to tensors that outlive the call: what a second run must undo."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.made = device, set[int]()  # the ids of the function's own tensors
        self._undo: dict[Any, Callable[[], Any]] = {}

    def before_draw(self) -> None:
        if "draw" not in self._undo:
            self._undo["draw"] = partial(torch.set_rng_state, torch.get_rng_state())
            if self.device.type != "cpu":
                own = torch.get_device_module(self.device)
                state = own.get_rng_state(self.device)
                self._undo["own"] = partial(own.set_rng_state, state, self.device)

    def before_write(self, x: Tensor) -> None:
        if x.grad_fn is None and id(x) not in self._undo and id(base_of(x)) not in self.made:
            self._undo[id(x)] = partial(_put_back, x, x.detach().clone())

    def undo(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()


def _put_back(x: Tensor, old: Tensor) -> None:
    if x.shape == old.shape and not torch.equal(x, old):
        x.data.copy_(old)
