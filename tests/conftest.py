import contextlib
import os

import pytest
import torch

import minidgl

os.environ.setdefault("DGLBACKEND", "pytorch")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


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
    params=["reference", "torch", "numba", pytest.param("triton", marks=pytest.mark.slow)]
)
def every_backend(request):
    """Also on the reference kernel, and on Triton: under its interpreter, without a GPU."""
    device = "cpu"
    if request.param == "triton":
        needed("triton")
        device = "cuda" if torch.cuda.is_available() else "cpu"
    placed = torch.device(device) if device != "cpu" else contextlib.nullcontext()
    with minidgl.config.using(backend=request.param), placed:
        yield request.param


@pytest.fixture
def dgl():
    """Real DGL."""
    return needed("dgl")


def needed(name):
    """A module that CI must have. Elsewhere, tests that need it are skipped without it."""
    return __import__(name) if os.environ.get("CI") else pytest.importorskip(name)
