"""Both of minidgl's GPU back ends beside PyG and torch.sparse, forward plus backward.

It needs no data files and no DGL: `python -m benchmarks.gpu`.
"""

import argparse
import statistics
import time
from functools import partial

import torch
import torch_geometric.nn
from torch_geometric.utils import scatter, softmax

import minidgl
from benchmarks import HEADS
from benchmarks.harness import Runner, compare, forward_backward, interleave
from minidgl import ops

SIZES = {10_000: 64, 1_000_000: 128, 10_000_000: 64, 100_000_000: 16}  # edges: width


def skewed(edges, device):
    """About ten edges a node, without repeats, and a loop on each node."""
    n = edges // 10
    ends = torch.randperm(n, device=device)[
        (n * torch.rand(2, edges, device=device) ** 2.5).long().clamp(max=n - 1)
    ]
    keys = torch.cat([ends[0] * n + ends[1], torch.arange(n, device=device) * (n + 1)]).unique()
    keys = keys[torch.randperm(len(keys), device=device)]
    return n, keys // n, keys % n


def cases(edges, width, device):
    """For each operator: its name, its inputs, minidgl's call, and the peers' calls."""
    n, src, dst = skewed(edges, device)
    g, index = minidgl.graph((src, dst), num_nodes=n), torch.stack([src, dst])
    ones = torch.ones(len(src), device=device)
    csr = torch.sparse_coo_tensor(index.flip(0), ones, (n, n)).to_sparse_csr()
    x, w, s = (
        torch.randn(shape, device=device, requires_grad=True)
        for shape in [(n, width), (len(src), 1), (len(src), HEADS)]
    )
    # Values that never tie, since the libraries share a tie's gradient in different ways.
    distinct = torch.rand(n, width, device=device).argsort(0).float().requires_grad_()

    def pyg(reduce, x, w=None):
        return scatter(x[src] if w is None else x[src] * w, dst, 0, n, reduce)

    yield (
        "copy_u sum",
        {"x": x},
        lambda: ops.copy_u_sum(g, x),
        {"pyg": partial(pyg, "sum", x), "torch.sparse": lambda: csr @ x},
    )
    yield (
        "copy_u max",
        {"x": distinct},
        lambda: ops.copy_u_max(g, distinct),
        {"pyg": partial(pyg, "max", distinct)},
    )
    yield (
        "u_mul_e sum",
        {"x": x, "w": w},
        lambda: ops.u_mul_e_sum(g, x, w),
        {"pyg": partial(pyg, "sum", x, w)},
    )
    yield (
        "u_dot_v",
        {"x": x},
        lambda: ops.u_dot_v(g, x, x),
        {"pyg": lambda: (x[src] * x[dst]).sum(1, True)},
    )
    yield "u_add_v", {"x": x}, lambda: ops.u_add_v(g, x, x), {"pyg": lambda: x[src] + x[dst]}
    yield (
        "edge_softmax",
        {"s": s},
        lambda: ops.edge_softmax(g, s),
        {"pyg": lambda: softmax(s, dst, num_nodes=n)},
    )

    ours = minidgl.nn.GATConv(width, width // HEADS, HEADS).to(device)
    theirs = torch_geometric.nn.GATConv(width, width // HEADS, HEADS, add_self_loops=False).to(
        device
    )
    theirs.load_state_dict(
        {
            "lin.weight": ours.fc.weight,
            "att_src": ours.attn_l,
            "att_dst": ours.attn_r,
            "bias": ours.bias,
        }
    )
    yield "GATConv", {"x": x}, lambda: ours(g, x).flatten(1), {"pyg": lambda: theirs(x, index)}


def measure(inputs, ours, peers, device, seconds):
    """Milliseconds and peak MB by runner. One that runs out of memory is left out."""
    gradients = {}

    def gradient(shape):
        return (
            gradients[shape]
            if shape in gradients
            else gradients.setdefault(shape, torch.randn(shape, device=device))
        )

    def runner(forward, backend="auto"):
        work = forward_backward(forward, inputs, gradient=gradient)

        def step():
            with minidgl.config.using(backend=backend):
                results = work()
            torch.get_device_module(device).synchronize()
            return results

        return Runner(step)

    runners = {name: runner(call) for name, call in peers.items()}
    runners |= {backend: runner(ours, backend) for backend in ("torch", "triton")}
    expected, mb = None, {}
    for name in list(runners):
        try:
            results = runners[name].step()
            compare(results, expected := expected or results, name, kinked=True)
            del results
            if device == "cuda":
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
                runners[name].step()
                mb[name] = (torch.cuda.max_memory_allocated() - before) / 1e6
        except torch.OutOfMemoryError:
            del runners[name]
    samples = {name: [] for name in runners}
    interleave(runners, samples, seconds)
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}, mb


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--edges", nargs="+", type=int, default=list(SIZES))
    parser.add_argument(
        "--device", default="cuda", help="cpu checks the script, under Triton's interpreter"
    )
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="time budget of each runner in each case"
    )
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    print(
        f"{torch.cuda.get_device_name() if args.device == 'cuda' else 'CPU'}, torch "
        f"{torch.__version__}\n"
    )
    print(
        "| case | edges | width | ms | peak MB | torch back end vs faster peer | Triton vs "
        "faster peer |"
    )
    print("| --- | ---: | ---: | --- | --- | ---: | ---: |")
    torch.manual_seed(0)
    deadline = time.monotonic() + 480
    for edges in args.edges:
        width = SIZES.get(edges, 16)
        for name, inputs, ours, peers in cases(edges, width, args.device):
            if time.monotonic() > deadline:
                return print("\nStopped after eight minutes; run the rest with --edges.")
            ms, mb = measure(inputs, ours, peers, args.device, args.seconds)
            peer = min((ms[who] for who in peers if who in ms), default=None)
            ratios = [
                f"{peer / ms[who]:.2f}x" if peer and who in ms else ""
                for who in ("torch", "triton")
            ]
            cells = [", ".join(f"{who} {x:,.2f}" for who, x in found.items()) for found in (ms, mb)]
            print(
                "| " + " | ".join([name, f"{edges:,}", str(width), *cells, *ratios]) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
