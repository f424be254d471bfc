"""What the shared suite in tests/ops does not show of the Triton kernels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import minidgl
from minidgl import kernels, ops
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from tests.conftest import needed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def triton():
    needed("triton")
    with minidgl.config.using(backend="triton"):
        yield


@pytest.mark.slow
def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_ahead.py")
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = [int(line.split()[-1]) for line in done.stdout.splitlines()]
    assert len(counts) == 4 and min(counts) >= 10


def test_triton_runs_only_when_it_is_selected():
    topology, x = minidgl.graph(([0], [0]), device=DEVICE).topology, torch.ones(1, device=DEVICE)
    plan = Plan(0, "u", "v", "sum", (), (), x.dtype)
    assert kernels.choose(plan, topology, [x]).__module__.endswith("gpu")
    with minidgl.config.using(backend="auto"):
        assert not kernels.choose(plan, topology, [x]).__module__.endswith("gpu")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "sqrt", "abs"])
def test_functions(name, dtype):
    x = torch.cat([torch.logspace(-20, 1, 200), torch.tensor([0, 1, torch.inf, torch.nan])])
    x = torch.cat([x, -x]).to(DEVICE, dtype)
    topology = minidgl.graph((torch.arange(len(x)),) * 2, device=DEVICE).topology
    actual = run(Plan((name, 0), "e", "e", "sum", (), (), dtype), topology, [x])
    tolerance = {"rtol": 16 * torch.finfo(dtype).eps, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(actual, OPERATORS[name].forward(x), **tolerance)


@pytest.mark.parametrize("op", [ops.copy_u_max, ops.copy_u_min, ops.copy_u_mean])
def test_hubs_are_reduced_in_rounds_with_the_same_result(op):
    g = minidgl.graph((torch.arange(700), (torch.arange(700) % 7 == 0).long()), device=DEVICE)
    x, results = torch.randint(4, (700, 3), device=DEVICE).double().requires_grad_(), []
    for backend in "triton", "torch":
        with minidgl.config.using(backend=backend):
            out = op(g, x)
            results.append((out, torch.autograd.grad(out.square().sum(), x)))
    torch.testing.assert_close(*results)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU with 10 GB")
def test_offsets_past_two_to_the_31():
    g = minidgl.graph((torch.arange(2**22 + 1) % 5, torch.arange(2**22 + 1) % 3), device=DEVICE)
    x = torch.arange(5 * 512, device=DEVICE).view(5, 512).half()
    on_edges = ops.copy_u(g, x)
    assert torch.equal(on_edges[-1], x[2**22 % 5])
    assert torch.equal(ops.copy_e_max(g, on_edges)[0], x[4])
