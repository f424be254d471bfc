"""A rank that raises, dies or makes another call ends the others, with a message."""

import os
import time

import pytest
import torch
import torch.distributed as dist

import minidgl.function as fn
from minidgl import distributed, ops
from tests.distributed.one_process import owners, small_graph
from tests.distributed.ranks import Ranks

SUM = fn.sum("m", "out")


def raises(batch):
    if dist.get_rank() == 1:
        raise ZeroDivisionError("no luck")
    return {"m": batch.src["a"]} if hasattr(batch, "src") else {"out": batch.mailbox["m"].sum(1)}


def skips_a_backward_pass(part, odd):
    first, second = (ops.copy_u_sum(part, part.ndata["a"]) for _ in range(2))
    (first if odd else second).sum().backward()


FAULTS = {
    r"rank 1: raised ZeroDivisionError: no luck": lambda g, odd: g.update_all(raises, SUM),
    r"raised ZeroDivisionError": lambda g, odd: g.update_all(fn.copy_u("a", "m"), raises),
    r"(?s)copy_u\('a'.*copy_u\('b'": lambda g, odd: g.update_all(fn.copy_u("ab"[odd], "m"), SUM),
    r"different fields.*'a'.*'b'": lambda g, odd: g.apply_edges(lambda e: {"m": e.src["ab"[odd]]}),
    r"different fields.*'x'": lambda g, odd: g.apply_edges(lambda e: {"xy"[odd]: e.src["a"]}),
    r"(?s)2 a row.*1 a row": lambda g, odd: ops.copy_u_sum(g, g.ndata["a"][:, odd:]),
    r"(?s)float32.*float64": lambda g, odd: ops.copy_u(
        g, g.ndata["b"].double() if odd else g.ndata["b"]
    ),
    r"(?s)operator's sum.*distributed.sum": lambda g, odd: (
        distributed.mean(g.ndata["a"]) if odd else ops.copy_u_sum(g, g.ndata["a"])
    ),
    r"(?s)the gradient of.*the gradient of": skips_a_backward_pass,
}


def faulty(message):
    part = distributed.partition(small_graph(), owners("scattered"))
    part.ndata["a"] = torch.ones(part.num_nodes(), 2, requires_grad=True)
    part.ndata["b"] = torch.ones(part.num_nodes(), 2)
    with pytest.raises(Exception, match=f"{message}|^no luck"):
        FAULTS[message](part, dist.get_rank() == 1)
    assert "out" not in part.ndata
    assert distributed.sum(part.in_degrees()) == 100  # the ranks are in step again


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_on_one_rank(ranks, message):
    ranks(3, faulty, message)


def unwritable(path):
    part = distributed.partition(small_graph(), "ranges")
    part.save(part.in_degrees(), path)


def test_a_file_that_cannot_be_written(ranks, tmp_path):
    (tmp_path / "file").touch()
    for _, error in ranks.outcomes(2, unwritable, tmp_path / "file" / "x.npy"):
        assert "FileExistsError" in error


def leaves(how):
    part = distributed.partition(small_graph(), "ranges")
    if dist.get_rank() == 1:
        return os._exit(1) if how == "dies" else time.sleep(7)
    ops.copy_u_sum(part, part.in_degrees())


@pytest.mark.slow
@pytest.mark.parametrize(("how", "timeout"), [("dies", 600), ("stalls", 5)])
def test_a_rank_that_never_comes(tmp_path, how, timeout):
    own = Ranks(tmp_path, 2)
    try:
        own(2, owners, "scattered")  # so that importing does not count towards the timeout
        (_, error), _ = own.outcomes(2, leaves, how, timeout=timeout)
    finally:
        own.close()
    assert "At an operator's sum" in error and "another rank has ended or did not come" in error
    assert ("Timed out" in error) == (how == "stalls")
