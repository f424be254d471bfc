import contextlib
import os

import pytest
import torch

import minidgl
from tests.device import DEVICE

os.environ.setdefault("DGLBACKEND", "pytorch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    minidgl.random._own = None  # or an earlier test's `minidgl.seed` would still hold


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    """Run the test on each CPU back end, whatever the size of its graph."""
    with minidgl.config.using(backend=request.param):
        yield request.param


@pytest.fixture(
    params=[
        *("reference", "torch", "numba"),
        *([pytest.param("torch on the device", marks=pytest.mark.gpu)] if DEVICE else []),
        pytest.param("triton", marks=[pytest.mark.slow, pytest.mark.gpu]),
    ]
)
def every_backend(request):
    """Also on the reference kernel and on the device. Without one, Triton is interpreted."""
    name = request.param.split()[0]
    if name == "triton":
        needed("triton")
    is_placed = DEVICE and request.node.get_closest_marker("gpu")
    placed = torch.device(DEVICE) if is_placed else contextlib.nullcontext()
    with minidgl.config.using(backend=name), placed:
        yield name


@pytest.fixture
def dgl():
    """Real DGL."""
    return needed("dgl")


def needed(name):
    """A module that CI must have. Elsewhere, tests that need it are skipped without it."""
    return __import__(name) if os.environ.get("CI") else pytest.importorskip(name)
