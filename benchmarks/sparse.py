"""`minidgl.sparse` beside `torch.sparse`, in its best layout, and beside `dgl.sparse`.

DGL's library needs an older torch, so it runs in an environment of its own:

    micromamba create -p ./dgl23 -c conda-forge python=3.11 dgl=2.3 "numpy<2" "torchdata<0.8"
    python -m benchmarks.sparse --dgl dgl23/bin/python --graphs cora 1M

The matrix is a graph's, with random values and in random order; torch gets it sorted. A row
marked "+ grad" includes the gradients for the dense inputs, and "+ grads" for the values too.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from importlib import import_module

import torch

HEADS, SPSPMM_EDGES = 4, 20_000  # the peers take seconds to square a larger graph with hubs


def dgl_style(sparse, index, val, n, x):
    """The cases for a module with DGL's names: `(function, tensors to differentiate by)`."""
    A = sparse.spmatrix(index, val.detach(), (n, n))
    learned, rows = sparse.val_like(A, val), torch.arange(0, n, 10)
    D, eye, other = sparse.diag(x["d"]), sparse.identity((n, n)), A.T.coalesce()
    heads = sparse.val_like(A, x["heads"])
    return {
        "A @ X, 16": (lambda: A @ x["X16"], []),
        "A @ X, 64": (lambda: A @ x["X64"], []),
        "A @ X, 16 + grad": (lambda: A @ x["X16"], [x["X16"]]),
        "A @ X, 64 + grad": (lambda: A @ x["X64"], [x["X64"]]),
        "A @ X, 64 + grads": (lambda: learned @ x["X64"], [x["X64"], val]),
        "bspmm + grads": (lambda: heads @ x["X3"], [x["X3"], x["heads"]]),
        "sddmm, 64": (lambda: sparse.sddmm(A, x["X64"], x["Y64"].T).val, []),
        "sddmm, 64 + grad": (
            lambda: sparse.sddmm(A, x["X64"], x["Y64"].T).val,
            [x["X64"], x["Y64"]],
        ),
        "bsddmm + grad": (
            lambda: sparse.bsddmm(A, x["X3"], x["X3"].transpose(0, 1)).val,
            [x["X3"]],
        ),
        "softmax": (lambda: A.softmax().val, []),
        "softmax + grads": (lambda: learned.softmax().val, [val]),
        "softmax, heads + grads": (lambda: heads.softmax().val, [x["heads"]]),
        "A.sum(1)": (lambda: A.sum(1), []),
        "A.smax(1)": (lambda: A.smax(1), []),
        "D @ A @ D": (lambda: (D @ A @ D).val, []),
        "A + I": (lambda: (A + eye).val, []),
        "A * B": (lambda: (A * other).val, []),
        "coalesce": (lambda: A.coalesce().val, []),
        "index_select": (lambda: A.index_select(0, rows).val, []),
        "spmatrix, then @ X": (lambda: sparse.spmatrix(index, A.val, (n, n)) @ x["X16"], []),
        "A @ A": (lambda: (A @ A).val, []),
        "A @ A + grads": (lambda: (learned @ learned).val, [val]),
    }


def torch_style(layout, index, val, n, x):
    """Those of the same cases that torch has for a layout."""

    def matrix(index, val):
        return torch.sparse_coo_tensor(index, val, (n, n, *val.shape[1:])).coalesce()

    A = matrix(index, val.detach()).to_sparse(layout=layout)
    learned, ids = A.detach().requires_grad_(), torch.arange(n).expand(2, n)
    D, eye = (matrix(ids, v).to_sparse(layout=layout) for v in (x["d"], torch.ones(n)))
    other = matrix(index.flip(0), val.detach()).to_sparse(layout=layout)

    def sddmm():
        return torch.sparse.sampled_addmm(A, x["X64"], x["Y64"].T, beta=0).values() * A.values()

    def fresh():
        raw = torch.sparse_coo_tensor(index, val.detach(), (n, n))
        return raw.to_sparse(layout=layout) @ x["X16"]

    cases = {
        "A @ X, 16": (lambda: A @ x["X16"], []),
        "A @ X, 64": (lambda: A @ x["X64"], []),
        "A @ X, 16 + grad": (lambda: A @ x["X16"], [x["X16"]]),
        "A @ X, 64 + grad": (lambda: A @ x["X64"], [x["X64"]]),
        "spmatrix, then @ X": (fresh, []),
    }
    if layout is torch.sparse_csr:
        return cases | {
            "A @ X, 64 + grads": (
                lambda: torch.sparse.mm(learned, x["X64"], "sum"),
                [x["X64"], learned],
            ),
            "sddmm, 64": (sddmm, []),
            "sddmm, 64 + grad": (sddmm, [x["X64"], x["Y64"]]),
            "D @ A @ D": (lambda: (D @ A @ D).values(), []),
            "A + I": (lambda: (A + eye).values(), []),
            "A @ A": (lambda: (A @ A).values(), []),
        }
    heads = matrix(index, x["heads"].detach()).requires_grad_()
    return cases | {
        "softmax": (lambda: torch.sparse.softmax(A, 1).values(), []),
        "softmax + grads": (lambda: torch.sparse.softmax(learned, 1).values(), [learned]),
        "softmax, heads + grads": (lambda: torch.sparse.softmax(heads, 1).values(), [heads]),
        "A.sum(1)": (lambda: A.sum(1).values(), []),
        "A * B": (lambda: (A * other).coalesce().values(), []),
        "coalesce": (lambda: matrix(index, val.detach()).values(), []),
        "A @ A + grads": (lambda: torch.sparse.mm(learned, learned).values(), [learned]),
    }


def measure(library, path, seconds, only):
    """Each case's median time in ms, and the norm of its result, which no order changes."""
    index, val, n, x = torch.load(path)
    for tensor in val, *(x[name] for name in x if name != "d"):
        tensor.requires_grad_()
    if library.startswith("torch"):
        cases = torch_style(getattr(torch, f"sparse_{library[-3:]}"), index, val, n, x)
    else:
        cases = dgl_style(import_module(f"{library}.sparse"), index, val, n, x)
    found = {}
    for name, (function, leaves) in cases.items():
        if only not in name or (name.startswith("A @ A") and len(val) > SPSPMM_EDGES):
            continue
        with torch.set_grad_enabled(bool(leaves)):
            norm, times = float(function().detach().double().norm()), []
            while len(times) < 2 or sum(times[1:]) < seconds:  # the first builds indices
                start = time.perf_counter()
                out = function()
                if leaves:
                    torch.autograd.grad(out, leaves, out.detach())
                times.append(time.perf_counter() - start)
        found[name] = 1e3 * statistics.median(times[1:]), norm
    return found


def save_inputs(graph, path):
    n, src, dst = import_module("benchmarks.graphs").edges(graph)
    torch.manual_seed(0)
    shapes = {"X16": (n, 16), "X64": (n, 64), "Y64": (n, 64), "X3": (n, 16, HEADS), "d": (n,)}
    x = {name: torch.randn(size) for name, size in (shapes | {"heads": (len(src), HEADS)}).items()}
    torch.save((torch.stack([src, dst]), torch.randn(len(src)), n, x), path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", nargs="+", default=["15k", "1M"])
    parser.add_argument("--dgl", metavar="PYTHON", help="an interpreter that has DGL 2.3")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each case and library")
    parser.add_argument("--only", default="", help="the cases with this in their name")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--inputs", help=argparse.SUPPRESS)  # given to DGL's process
    args = parser.parse_args(argv)
    warnings.filterwarnings("ignore", "Sparse (CS|invariant)")
    if args.inputs:
        return print(json.dumps(measure("dgl", args.inputs, args.seconds, args.only)))
    if args.avx2:
        import_module("benchmarks.harness").hold_to_avx2(__spec__.name)
    for graph in args.graphs:
        with tempfile.TemporaryDirectory() as folder:
            save_inputs(graph, path := f"{folder}/inputs.pt")
            names = "minidgl", "torch csr", "torch coo"
            results = {name: measure(name, path, args.seconds, args.only) for name in names}
            if args.dgl:
                options = "--inputs", path, "--seconds", str(args.seconds), "--only", args.only
                output = subprocess.check_output([args.dgl, "-m", __spec__.name, *options])
                results["dgl"] = json.loads(output.splitlines()[-1])
        print(f"\n| {graph}, ms | {' | '.join(results)} | speed-up |")
        print("| --- " + "| --: " * (len(results) + 1) + "|")
        for name, (ms, norm) in results["minidgl"].items():
            row = {library: found[name] for library, found in results.items() if name in found}
            if not all(math.isclose(norm, other, rel_tol=1e-4) for _, other in row.values()):
                sys.exit(f"The results of {name} differ: {row}")
            cells = [f"{row[library][0]:.3g}" if library in row else "" for library in results]
            peers = [found[0] for library, found in row.items() if library != "minidgl"]
            ratio = f"{min(peers) / ms:.2f}x" if peers else ""
            print(f"| {name} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    main()
