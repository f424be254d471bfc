"""This process's place among those that `torchrun` started."""

import torch.distributed as dist

from minidgl.errors import DGLError


def rank_and_size(use_ddp: bool) -> tuple[int, int]:
    """This process's rank and the number of ranks: 0 and 1, without `use_ddp`."""
    if not use_ddp:
        return 0, 1
    if not (dist.is_available() and dist.is_initialized()):
        raise DGLError(
            "use_ddp=True needs a process group. Start the program with torchrun, and call "
            "torch.distributed.init_process_group() first."
        )
    return dist.get_rank(), dist.get_world_size()
