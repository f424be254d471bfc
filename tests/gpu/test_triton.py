"""What the shared suite in tests/ops does not show of the Triton kernels."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import minidgl
from minidgl import kernels, ops
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from minidgl.kernels import portable
from tests import device
from tests.conftest import needed

DEVICE = device.DEVICE or "cpu"
ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def triton():
    needed("triton")
    with minidgl.config.using(backend="triton"):
        yield


@pytest.mark.slow
def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    warns = "import warnings; warnings.filterwarnings('error', 'minidgl')"
    command = [sys.executable, "-c", f"{warns}; from tests.gpu.compile_ahead import main; main()"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = [int(line.split()[-1]) for line in done.stdout.splitlines()]
    assert len(counts) == 4 and min(counts) >= 10


def test_the_switch_gives_triton_what_torch_would_store(monkeypatch):
    topology, x = minidgl.graph(([0], [0]), device=DEVICE).topology, torch.ones(1, 4, device=DEVICE)

    def uses_triton(formula, places, to, reduce, *operands):
        plan = Plan(formula, places, to, reduce, (4,), (4,), x.dtype)
        return kernels.choose(plan, topology, operands).__module__.endswith("gpu")

    lean = [(0, "u", "v", "sum", x), (("mul", 0, 1), "ue", "v", "mean", x, x[:, :1])]
    wide = [(0, "u", "v", "max", x), (("mul", 0, 1), "ue", "v", "sum", x, x)]
    assert all(uses_triton(*call) for call in lean + wide)
    with minidgl.config.using(backend="auto"):
        for is_on in False, True:
            monkeypatch.setattr(kernels, "TRITON_BY_DEFAULT", is_on)
            expected = is_on and DEVICE != "cpu"
            assert [uses_triton(*call) for call in lean + wide] == [False] * 2 + [expected] * 2
            assert kernels.fuses(topology, x.dtype) == expected
        monkeypatch.setattr(kernels, "_has_triton", lambda: None)
        assert not uses_triton(*wide[0])


@pytest.fixture
def gpu(monkeypatch):
    """The back end, with no kernel checked yet."""
    from minidgl.kernels import gpu

    monkeypatch.setattr(gpu, "_works", {})
    return gpu


def fails_to_compile(gpu, monkeypatch):
    monkeypatch.setitem(gpu.formula_source._SPELLINGS, "mul", "tl.no_such_function({}, {})")


def fails_to_launch(gpu, monkeypatch, passes_the_check=False):
    def launch(*args):
        raise RuntimeError("Triton Error [CUDA]: invalid argument")

    monkeypatch.setattr(gpu, "_launch", launch)
    if passes_the_check:
        monkeypatch.setattr(gpu, "_check", lambda *args: None)


def fails_to_launch_later(gpu, monkeypatch):
    fails_to_launch(gpu, monkeypatch, passes_the_check=True)


def is_wrong(gpu, monkeypatch):
    monkeypatch.setitem(gpu.formula_source._SPELLINGS, "mul", "{} * {} * 1.001")


def is_wrong_on_hubs(gpu, monkeypatch):
    def launch(kernel, plan, operands, dtype, out, *others, launch=gpu._launch):
        launch(kernel, plan, operands, dtype, out, *others)
        out *= 1 + (plan.places == "e")  # the later rounds

    monkeypatch.setattr(gpu, "_launch", launch)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize(
    "fault", [fails_to_compile, fails_to_launch, fails_to_launch_later, is_wrong, is_wrong_on_hubs]
)
def test_torch_takes_over_with_one_warning(gpu, monkeypatch, fault, reduce):
    g = minidgl.graph((torch.arange(300) % 9, torch.zeros(300).long()), device=DEVICE)
    x, w = (torch.rand(rows, 5).to(DEVICE).requires_grad_() for rows in (9, 300))

    def step():
        out = ops.gspmm(g, "mul", reduce, x, w)
        return out, torch.autograd.grad(out.sum(), [x, w])

    with minidgl.config.using(backend="reference"):
        expected = step()
    monkeypatch.setattr(gpu.formula_source, "message", gpu.formula_source.message.__wrapped__)
    fault(gpu, monkeypatch)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.testing.assert_close([step(), step()], [expected] * 2)
    assert len([x for x in caught if "torch's primitives take over" in str(x.message)]) == 1


def test_a_kernel_is_checked_once_and_unseen(gpu, monkeypatch):
    checks, check = [], gpu._check
    monkeypatch.setattr(gpu, "_check", lambda *args: (checks.append(args), check(*args)))
    monkeypatch.setattr(portable, "run", None)
    graphs = [minidgl.rand_graph(nodes, 3 * nodes, device=DEVICE) for nodes in (5, 30)]
    state = torch.get_rng_state()
    with torch.inference_mode():
        for g in graphs:
            x = torch.ones(g.num_nodes(), 2, device=DEVICE)
            assert torch.equal(ops.copy_u_sum(g, x)[:, 0], g.in_degrees().float())
    assert len(checks) == 1 and torch.equal(state, torch.get_rng_state())


def test_running_out_of_memory_is_not_held_against_a_kernel(gpu, monkeypatch):
    def launch(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "_launch", launch)
    with pytest.raises(torch.OutOfMemoryError):
        ops.copy_u_sum(minidgl.graph(([0], [0]), device=DEVICE), torch.ones(1, device=DEVICE))
    assert not gpu._works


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


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU with 10 GB")
def test_offsets_past_two_to_the_31():
    g = minidgl.graph((torch.arange(2**22 + 1) % 5, torch.arange(2**22 + 1) % 3), device=DEVICE)
    x = torch.arange(5 * 512, device=DEVICE).view(5, 512).half()
    on_edges = ops.copy_u(g, x)
    assert torch.equal(on_edges[-1], x[2**22 % 5])
    assert torch.equal(ops.copy_e_max(g, on_edges)[0], x[4])
