"""What programs use of `dgl.backend`. There is one back end, and it is torch."""

import numpy as np
from torch import Tensor

backend_name = "pytorch"


def asnumpy(input: Tensor) -> np.ndarray:
    """The values of a tensor as a NumPy array, whatever its device or layout."""
    return input.to_dense().numpy(force=True)
