"""Ctrl-C among threads and compilers. A timer's signal stands in for the keyboard's."""

import random
import signal
import threading
import time

import pytest
import torch

import minidgl
from minidgl import ops
from minidgl.runtime import compiling, llvm_builder, threads
from tests.reference import skewed_graph

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")


@pytest.fixture(params=["torch's threads", "a pool"])
def two_threads(request, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 2)
    if request.param == "a pool":
        monkeypatch.setattr(threads, "_openmp", None)


@pytest.fixture
def ctrl_c():
    """A function that has Ctrl-C pressed after so many seconds."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda delay: signal.setitimer(signal.ITIMER_REAL, delay)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_shares_run_once_and_an_error_stops_the_rest(two_threads):
    assert threads.parallel(lambda i: i * i, 50) == [i * i for i in range(50)]
    done = []
    with pytest.raises(ZeroDivisionError):
        threads.parallel(lambda i: (1 / (i - 3), time.sleep(0.001), done.append(i)), 2000)
    assert len(done) < 1000


def test_it_is_never_lost(ctrl_c, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 2)
    for _ in range(200):
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(random.uniform(1e-5, 1e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                threads.parallel(abs, 2)
            time.sleep(1)


def test_it_stops_the_other_threads(two_threads, ctrl_c):
    done = []

    def share(i):
        if i == 10:
            ctrl_c(1e-4)
        done.append(time.sleep(0.001))

    with pytest.raises(KeyboardInterrupt):
        threads.parallel(share, 2000)
    assert len(done) < 1000


@pytest.mark.parametrize("count", [1, 2])
def test_a_long_kernel_returns_to_python_between_rounds(count, monkeypatch):
    g, x = skewed_graph(1000, 40_000), torch.randn(1000, 64)
    calls = [lambda: ops.copy_u_sum(g, x), lambda: ops.u_sub_v(g, x, x)]
    expected, rounds, team = [call() for call in calls], [], threads.team
    monkeypatch.setattr(llvm_builder, "ROUND", 2**18)
    monkeypatch.setattr(threads, "count", lambda: count)
    monkeypatch.setattr(threads, "team", lambda *args: rounds.append(team(*args)))
    for call, result in zip(calls, expected):
        rounds.clear()
        assert torch.equal(call(), result) and len(rounds) >= 6


def test_it_ends_the_wait_for_a_compiler_but_not_its_work(ctrl_c):
    interrupted, finished = threading.Event(), []

    def compiler():
        ctrl_c(0.01)
        finished.append(interrupted.wait(60))

    with pytest.raises(KeyboardInterrupt):
        compiling.attempt(compiler)
    interrupted.set()
    assert compiling.attempt(list, finished) == [True]


@pytest.mark.slow
def test_kernels_are_right_after_it_came_while_they_compiled(ctrl_c, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    g = minidgl.rand_graph(100, 1000)
    for width in range(201, 241):
        x = torch.ones(100, width, dtype=torch.int16)
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(random.uniform(1e-3, 0.03))
            ops.copy_u_sum(g, x)
            time.sleep(1)
        assert torch.equal(ops.copy_u_sum(g, x)[:, -1], g.in_degrees())
