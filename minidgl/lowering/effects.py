"""What a function has done so far, so that the generic path can run it again from the start."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor


class Effects:
    """Undoes random draws, and writes to edge fields and to buffers such as BatchNorm's."""

    def __init__(self, device: torch.device, fields: Iterable[Any] = ()) -> None:
        self.device, self.fields = device, list(fields)
        self._undo: dict[Any, Callable[[], Any]] = {}

    def before_draw(self) -> None:
        if "draw" not in self._undo:
            self._undo["draw"] = random_state(self.device)

    def before_write(self, x: Tensor) -> None:
        outlives_call = x.dim() <= 1 or any(x is field for field in self.fields)
        if outlives_call and id(x) not in self._undo and not x.requires_grad:
            self._undo[id(x)] = partial(_put_back, x, x.clone())

    def undo(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()


def random_state(device: torch.device) -> Callable[[], None]:
    """A function that puts torch's generators back as they are now."""
    module: Any = None if device.type == "cpu" else torch.get_device_module(device)
    host, own = torch.get_rng_state(), module and module.get_rng_state(device)

    def restore() -> None:
        torch.set_rng_state(host)
        if module:
            module.set_rng_state(own, device)

    return restore


def _put_back(x: Tensor, old: Tensor) -> None:
    if x.shape == old.shape and not torch.equal(x, old):
        x.data.copy_(old)
