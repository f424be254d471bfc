"""The modes under which a lazy tensor was made, so that it can be computed under them later."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from minidgl.runtime.private import top_hooks
from minidgl.runtime.private_lowering import (
    excluded_keys,
    forced_keys,
    included_keys,
    pop_hooks,
    push_hooks,
)


class Context:
    """Torch's thread-local settings when a call began."""

    def __init__(self, device: torch.device) -> None:
        self.device_type = device.type
        self.settings = self._read()
        self.keys = included_keys(), excluded_keys()

    def _read(self) -> tuple[bool, bool, torch.dtype | None, Any]:
        autocast = torch.is_autocast_enabled(self.device_type)
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.get_autocast_dtype(self.device_type) if autocast else None,
            top_hooks(True),
        )

    @property
    def holds(self) -> bool:
        """Whether the settings are the same now."""
        return self._read() == self.settings

    def restored(self) -> AbstractContextManager:
        """Put the settings back for a block."""
        return nullcontext() if self.holds and excluded_keys() == self.keys[1] else self._restored()

    @contextmanager
    def _restored(self) -> Iterator[None]:
        grad, inference, autocast, hooks = self.settings
        with ExitStack() as stack:
            # We may have been called from deep inside torch, where autograd is off.
            if excluded_keys() != self.keys[1]:
                stack.enter_context(forced_keys(*self.keys))
            if not self.holds:
                stack.enter_context(torch.inference_mode(inference))
                stack.enter_context(torch.set_grad_enabled(grad))
                stack.enter_context(
                    torch.autocast(self.device_type, autocast, enabled=autocast is not None)
                )
                while (inner := top_hooks(True)) not in (None, hooks):
                    pop_hooks()
                    stack.callback(push_hooks, *inner)
            yield
