"""The modes under which a lazy tensor was made, so that it can be computed under them later."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import _autograd


class Context:
    """Torch's thread-local settings when a call began."""

    def __init__(self, device: torch.device) -> None:
        self.device_type = device.type
        self.settings = self._read()
        self.keys = (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )

    def _read(self) -> tuple[bool, bool, torch.dtype | None, Any]:
        autocast = torch.is_autocast_enabled(self.device_type)
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.get_autocast_dtype(self.device_type) if autocast else None,
            _autograd._top_saved_tensors_default_hooks(True),  # how checkpointing works
        )

    @property
    def holds(self) -> bool:
        """Whether the settings are the same now."""
        return self._read() == self.settings

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put the settings back for a block."""
        grad, inference, autocast, hooks = self.settings
        with ExitStack() as stack:
            if not self.holds:
                stack.enter_context(torch.inference_mode(inference))
                stack.enter_context(torch.set_grad_enabled(grad))
                stack.enter_context(
                    torch.autocast(self.device_type, autocast, enabled=autocast is not None)
                )
                while (inner := _autograd._top_saved_tensors_default_hooks(True)) not in (
                    None,
                    hooks,
                ):
                    _autograd._pop_saved_tensors_default_hooks()
                    stack.callback(_autograd._push_saved_tensors_default_hooks, *inner)
            yield
