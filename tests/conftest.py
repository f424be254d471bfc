import os

import pytest
import torch

import minidgl

os.environ.setdefault("DGLBACKEND", "pytorch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    """Run the test on each back end, whatever the size of its graph."""
    with minidgl.config.using(backend=request.param):
        yield request.param


@pytest.fixture
def dgl():
    """Real DGL. CI must have it; elsewhere its tests are skipped."""
    if os.environ.get("CI"):
        return __import__("dgl")
    return pytest.importorskip("dgl")
