"""Real ranks, on gloo over the loopback interface. Run as a program, this file is one of them."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import minidgl
from minidgl.dataloading import (
    DataLoader,
    GraphDataLoader,
    MultiLayerFullNeighborSampler,
    propagate_to_file,
    share_graph,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
EXAMPLES = Path(__file__).parents[2] / "examples"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@contextmanager
def started(*args, **variables):
    """A Python process, which ends with the block, and so do its children."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, *map(str, args)]
    with subprocess.Popen(command, env=env, start_new_session=True, **output) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def machines(count, *args):
    """One rank on each of `count` machines, with no launcher to stop the rest if one dies."""
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(count)}
    with ExitStack() as stack:
        yield [stack.enter_context(started(*args, RANK=str(r), **common)) for r in range(count)]


def finish(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    return output


class Net(torch.nn.Sequential):
    def forward(self, blocks, x):
        return self[1](blocks[1], self[0](blocks[0], x).relu())


def without_a_named_cpu_backend(folder, backend):
    """A bare group, or one that like NCCL's takes no CPU tensors."""
    dist.init_process_group(*backend)
    rank, x = dist.get_rank(), torch.arange(15.0).view(5, 3)
    if backend:
        with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
            dist.all_reduce(x)
    g = share_graph(minidgl.graph(([0, 1, 2, 3], [1, 2, 3, 4])))
    with pytest.raises(minidgl.DGLError, match=r"ranks have \[4, 5"):
        DataLoader(g, range(4 + rank), MultiLayerFullNeighborSampler(1), use_ddp=True)
    edges = {
        ("a", "x", "b"): ([2, 0], [1, 1]),
        ("b", "y", "a"): ([], []),
        ("b", "z", "b"): ([0], [3]),
    }
    typed = share_graph(minidgl.heterograph(edges))
    assert {r: tuple(ids.tolist() for ids in typed.edges(etype=r)) for r in edges} == edges
    assert typed.in_edges(3, etype="z")[0].tolist() == [0]
    together = propagate_to_file(g, x, folder / "all.npy", use_ddp=True)
    assert torch.equal(together, propagate_to_file(g, x, folder / f"{rank}.npy"))
    dist.destroy_process_group()


@pytest.mark.parametrize("backend", ["", "cuda:gloo"])
def test_any_process_group_is_checked_and_gets_only_what_it_takes(backend, tmp_path):
    with machines(2, __file__, tmp_path, backend) as ranks:
        for rank in ranks:
            finish(rank)
    assert len(list(tmp_path.glob("*.npy"))) == 3


def one_rank(folder):
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    own = minidgl.rand_graph(50, 300).add_self_loop()
    x = own.ndata["x"] = torch.randn(50, 7, dtype=torch.float64)
    g = share_graph(own)

    def gathered(value):
        values = [None] * ranks
        dist.all_gather_object(values, value)
        return values

    # The edges and their CSC lie in one file a machine, which its ranks map and which has no name.
    [mapping] = [
        m for m in Path("/proc/self/maps").read_text().splitlines() if ".writing-mini" in m
    ]
    start, stop = (int(address, 16) for address in mapping.split()[0].split("-"))
    assert all(start <= t.data_ptr() < stop for t in (g.topology.dst, *g.topology.compressed("v")))
    assert len(set(gathered(mapping.split()[4]))) == int(os.environ["GROUP_WORLD_SIZE"])
    assert not Path(mapping.split()[5]).exists()
    with pytest.raises(minidgl.DGLError, match="same graph"):
        share_graph(minidgl.rand_graph(5, 5 + rank))
    with pytest.raises(minidgl.DGLError, match="edges differ"):
        share_graph(minidgl.graph(([0], [rank]), num_nodes=5))
    with pytest.raises(minidgl.DGLError, match=r"ranks have \[4, 5"):
        DataLoader(g, range(4 + rank), MultiLayerFullNeighborSampler(1), use_ddp=True)
    with pytest.warns(UserWarning, match="indices differ"):
        DataLoader(g, [rank, 9], MultiLayerFullNeighborSampler(1), use_ddp=True)

    alone = Net(minidgl.nn.SAGEConv(7, 5, "mean"), minidgl.nn.SAGEConv(5, 2, "pool")).double()
    net = torch.nn.parallel.DistributedDataParallel(deepcopy(alone))
    options, seen = {"use_ddp": True, "batch_size": 4, "shuffle": True}, []
    for _, outputs, blocks in DataLoader(
        g, range(25), MultiLayerFullNeighborSampler(2), num_workers=1, **options
    ):
        net.zero_grad(), alone.zero_grad()
        net(blocks, blocks[0].srcdata["x"]).square().mean().backward()
        seen.append(torch.cat(gathered(outputs)))
        alone([own, own], x)[seen[-1]].square().mean().backward()
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (net, alone)))
    assert torch.cat(seen).unique().tolist() == list(range(25))
    batches = GraphDataLoader([(own, i) for i in range(25)], **options)
    labels = [ids for _, mine in batches for ids in gathered(mine)]
    assert torch.cat(labels).unique().tolist() == list(range(25))

    for width in 7, 1:  # the second leaves ranks without a column
        together = propagate_to_file(g, x[:, :width], folder / "all.npy", columns=2, use_ddp=True)
        single = propagate_to_file(own, x[:, :width], folder / f"{rank}.npy")
        assert torch.equal(together, single)
    dist.destroy_process_group()
    (folder / f"{rank}.passed").touch()


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_equal_a_single_process(ranks, tmp_path):
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with started(*torchrun, *meeting, __file__, tmp_path) as launcher:
        finish(launcher)
    assert len(list(tmp_path.glob("*.passed"))) == ranks


def test_a_dead_rank_ends_the_others_and_the_run_resumes(tmp_path):
    def run(count, name, epochs):
        options = ["--dataset=karate", "--workers=1", f"--epochs={epochs}"]
        return machines(count, EXAMPLES / "graphsage.py", *options, "--checkpoint", tmp_path / name)

    with run(3, "broken.pt", 10**6) as (first, second, third):
        assert any(line.startswith("epoch 2:") for line in first.stdout)
        third.kill()
        for survivor in first, second:
            output = survivor.communicate(timeout=60)[0]
            assert survivor.returncode != 0 and re.search("[Cc]onnection", output), output
    done = torch.load(tmp_path / "broken.pt")[0]
    with run(3, "broken.pt", done + 2) as ranks:
        assert f"Resuming after epoch {done}." in "".join(map(finish, ranks))
    with run(3, "whole.pt", done + 2) as ranks:
        for rank in ranks:
            finish(rank)
    resumed, whole = (torch.load(tmp_path / name)[:2] for name in ("broken.pt", "whole.pt"))
    # Equal but for rounding: in its first step, DDP adds the ranks' gradients in another order.
    torch.testing.assert_close(resumed, whole)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        without_a_named_cpu_backend(Path(sys.argv[1]), sys.argv[2].split())
    else:
        one_rank(Path(sys.argv[1]))
