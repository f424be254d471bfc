"""Functions as people write them, against the generic path.

Each row of `realistic_functions.txt` is a message function and perhaps a reducer. Each setting is a
graph, a dtype and a way to call.
"""

import contextlib
import linecache
import math
import re
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl.compiler import costs


class Setting(NamedTuple):
    sources: int = 14
    nodes: int = 14
    edges: int = 40
    width: int = 8
    heads: int = 2
    isolated: int = 2
    dtype: torch.dtype = torch.float32
    how: str = ""


LARGE = Setting(70, 70, 330, 6, 4)
SETTINGS = {
    "small": Setting(),
    "tiles": LARGE._replace(heads=3, how="tiles"),
    "equal sizes": Setting(20, 20, 20, 20, 1, 0),
    "width of nodes": Setting(8, 8, 136, 8, 8, 0),
    "block": Setting(45, 20, 140, 4, 1),
    "pull": LARGE._replace(how="pull"),
    "send": Setting(30, 30, 200, 4, 4, how="send tiles"),
    "second": Setting(30, 30, 140, 4, 2, dtype=torch.float64, how="second"),
    "second in tiles": Setting(dtype=torch.float64, how="second tiles"),
    "inference": LARGE._replace(how="inference tiles"),
    "bfloat16": LARGE._replace(dtype=torch.bfloat16),
    "autocast": LARGE._replace(how="autocast"),
    "checkpoint": Setting(30, 30, 140, how="checkpoint tiles"),
}


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -0.5 * grad


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + ctx.saved_tensors[0].abs()) ** 2


def hooked(layer):
    layer.register_forward_pre_hook(lambda _, args: (args[0] * 2,))
    layer.register_forward_hook(lambda _, args, out: out.clamp(min=-0.3))
    return layer


def makers(D, H):
    """What makes each layer and parameter that a row may name."""
    seq, lin = nn.Sequential, nn.Linear

    def weight(*shape):
        return lambda: nn.Parameter(torch.randn(shape) / 2)

    return {
        **dict.fromkeys(["A", "B", "C"], lambda: lin(D, D)),
        "lin2": lambda: lin(2 * D, D),
        "lin3": lambda: lin(3 * D, D, bias=False),
        "one": lambda: lin(D, 1),
        "att": lambda: lin(2 * D, 1, bias=False),
        "att3": lambda: lin(3 * D, 1),
        "heads": lambda: lin(D, H),
        "wide": lambda: lin(D, 3 * D),
        "square": lambda: lin(D, D * D),
        "lift": lambda: lin(1, D),
        "mlp": lambda: seq(lin(D, 2 * D), nn.ReLU(inplace=True), lin(2 * D, D)),
        "mlp2": lambda: seq(lin(2 * D, D), nn.SiLU(), lin(D, D), nn.LayerNorm(D)),
        "egnn": lambda: seq(lin(2 * D + 1, D), nn.SiLU(), lin(D, D), nn.SiLU()),
        "noisy": lambda: seq(lin(D, D), nn.BatchNorm1d(D), nn.PReLU(), nn.Dropout(0.2)),
        "bn": lambda: nn.BatchNorm1d(D),
        "frozen_bn": lambda: nn.BatchNorm1d(D).eval(),
        "ln": lambda: nn.LayerNorm(D),
        "gn": lambda: nn.GroupNorm(2, D),
        "drop": lambda: nn.Dropout(0.3),
        "prelu": lambda: nn.PReLU(D),
        "bilinear": lambda: nn.Bilinear(D, D, 3),
        "conv": lambda: nn.Conv1d(2, 3, 3, padding=1),
        "conv2": lambda: nn.Conv2d(1, 2, 3, padding=1),
        "along": lambda: nn.Conv1d(D, D, 3, padding=1),
        "emb": lambda: nn.Embedding(5, D, padding_idx=0),
        "capped": lambda: nn.Embedding(5, D, max_norm=1.0),
        "bias": lambda: nn.Embedding(5, H),
        "place": lambda: nn.Embedding(64, D),
        "cell": lambda: nn.GRUCell(D, D),
        "lstm_cell": lambda: nn.LSTMCell(D, D),
        "gru": lambda: nn.GRU(D, D, batch_first=True),
        "time_gru": lambda: nn.GRU(D, D),
        "rnn": lambda: nn.RNN(D, D, 2, batch_first=True),
        "lstm": lambda: nn.LSTM(D, D, batch_first=True),
        "bilstm": lambda: nn.LSTM(D, D // 2, batch_first=True, bidirectional=True),
        "mha": lambda: nn.MultiheadAttention(D, 2, batch_first=True),
        "spectral": lambda: nn.utils.spectral_norm(lin(D, D)),
        "normed": lambda: nn.utils.parametrizations.weight_norm(lin(D, D)),
        "watched": lambda: hooked(lin(D, D)),
        "experts": lambda: nn.ModuleList(lin(D, D) for _ in range(5)),
        "W": weight(D, D),
        "Wr": weight(5, D, D),
        "Wh": weight(H, D, D),
        "Wb": weight(5, 2 * (D // 2) ** 2),
        "R": weight(5, D),
        "Rh": weight(5, H),
        "mix": weight(5, 5),
        "al": weight(1, H, D),
        "a2": weight(H, 2 * D),
        "p": weight(D),
        "mu": weight(H, 3),
        "eps": weight(1),
        "beta": weight(),
    }


def field(name, rows, D, H):
    """A field of nodes or edges. Its name says what it holds."""
    shapes = {"h": [D], "k": [D], "z": [H, D], "q": [H, D], "a": [H, 1], "s": [], "x": [3]}
    shapes |= {"vec": [3, D], "M": [D, D]}
    if name in shapes:
        return torch.randn(rows, *shapes[name])
    return {
        "w": lambda: torch.rand(rows, 1) + 0.2,
        "t": lambda: torch.rand(rows) * 4 + 0.1,
        "y": lambda: torch.randint(5, (rows,)),
        "i": lambda: torch.randperm(rows),
        "ok": lambda: torch.rand(rows) < 0.7,
    }[name]()


class Fields:
    """`fields.h` for `fields["h"]`, which keeps the rows short."""

    def __init__(self, data):
        vars(self)["_data"] = data

    def __getattr__(self, name):
        return self._data[name]


def read_rows():
    text = Path(__file__).with_name("realistic_functions.txt").read_text()
    lines = re.sub(r"\n +", " ", re.sub(r"(?m)^#.*\n", "", text)).splitlines()
    return dict(line.split(": ", 1) for line in lines if line)


ROWS = read_rows()


def function(text, is_message, scope):
    """The function that half of a row stands for."""
    if text in ("sum", "mean", "max", "min"):
        return getattr(fn, text)("m", "out")
    if is_message and (builtin := re.fullmatch(r"copy_(u|e) (\w+)", text)):
        return getattr(fn, "copy_" + builtin[1])(builtin[2], "m")
    *steps, result = text.split("; ")
    if is_message:
        head, key = ["def message(edges):", "u, v, e = map(Fields, sides(edges))"], "m"
    else:
        head, key = (
            ["def reduce(nodes):", "b, v = Fields(nodes.mailbox), Fields(nodes.data)"],
            "out",
        )
        head += ["m = b.m"] * bool(re.search(r"(?<![.\w])m\b", text))
    result = result if result.startswith("dict(") else f"dict({key}={result})"
    source = "\n    ".join([*head, f"runs[{key!r}] += 1", *steps, f"return {result}\n"])
    file = f"<{text}>.py"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), scope)
    return scope["message" if is_message else "reduce"]


def sides(edges):
    return edges.src, edges.dst, edges.data


def run(row, setting, lowering):
    """All that a user can see of one call and its backward pass."""
    sources, nodes, edges, D, H, isolated, dtype, how = setting
    torch.manual_seed(edges)
    ends = torch.randint(sources, (edges,)), torch.randint(isolated, nodes, (edges,))
    if sources == nodes:
        g = minidgl.graph(ends, num_nodes=nodes)
        frames = {"[uv]": g.ndata, "e": g.edata}
    else:
        g = minidgl.create_block(ends, num_src_nodes=sources, num_dst_nodes=nodes)
        frames = {"u": g.srcdata, "v": g.dstdata, "e": g.edata}
    leaves = {}
    for side, frame in frames.items():
        names = re.findall(rf"(?<![.\w]){side}\.(\w+)", re.sub(r"copy_(u|e) ", r"\1.", row))
        for name in sorted(set(names)):
            x = field(name, {"e": edges, "u": sources}.get(side, nodes), D, H)
            if x.is_floating_point():
                leaves[f"{side}.{name}"] = x = x.to(dtype).requires_grad_()
            frame[name] = x.clone()
    model, words = nn.Module(), set(re.findall(r"(?<![.\w])\w+", row))
    made = {name: make() for name, make in makers(D, H).items() if name in words}
    for name, part in made.items():
        setattr(model, name, part)
    leaves |= model.to(dtype).named_parameters()
    if "inference" in how:
        model.eval()

    runs, kept = {"m": 0, "out": 0}, []
    scope = globals() | made | {"D": D, "H": H, "runs": runs, "kept": kept, "T": torch}
    scope |= {"F": F, "np": np, "math": math, "inf": math.inf, "checkpoint": checkpoint}
    scope |= {"cat": torch.cat, "stack": torch.stack, "einsum": torch.einsum}
    functions = [function(text, i == 0, scope) for i, text in enumerate(row.split(" => "))]
    is_reduced = len(functions) == 2
    frame = g.dstdata if is_reduced else g.edata

    def call():
        with contextlib.ExitStack() as stack:
            stack.enter_context(g.local_scope())
            stack.enter_context(minidgl.config.using(lowering=lowering))
            stack.enter_context(torch.autocast("cpu", enabled="autocast" in how))
            stack.enter_context(torch.inference_mode("inference" in how))
            if "tiles" in how:
                stack.enter_context(costs.using(costs.Costs(large=1, tile=1, fewest=16)))
            some = torch.arange(edges - 1, 9, -1)
            if not is_reduced:
                g.apply_edges(*functions, *[some] * ("pull" in how or "send" in how))
            elif "pull" in how:
                g.pull(torch.arange(nodes - 9, 0, -1), *functions)
            elif "send" in how:
                g.send_and_recv(some, *functions)
            else:
                g.update_all(*functions)
            return dict(g.dstdata if is_reduced else g.edata)

    before = set(frame)
    seen = SimpleNamespace(values={}, error=None, runs=runs, record=None)
    try:
        out = checkpoint(call, use_reentrant=False) if "checkpoint" in how else call()
        seen.record, seen.runs = minidgl.record.last(), dict(runs)
        seen.values = out | {f"kept {i}": x for i, x in enumerate(kept)}
        seen.values |= {"next random number": torch.rand(1)} | dict(model.named_buffers())
        results = [out[name] for name in sorted(set(out) - before)]
        for order in ("gradient", "second gradient")[: 1 + ("second" in how)] if leaves else ():
            loss = sum((x * torch.randn(x.shape)).sum() for x in results)
            grads = [None] * len(leaves)
            if loss.requires_grad:
                options = {"create_graph": "second" in how, "allow_unused": True}
                grads = torch.autograd.grad(loss, [*leaves.values()], **options)
            results = [
                torch.zeros_like(x) if d is None else d for x, d in zip(leaves.values(), grads)
            ]
            seen.values |= {f"{order} of {name}": x for name, x in zip(leaves, results)}
    except Warning:
        raise
    except Exception as error:
        seen.error = error
    return seen


def compare(got, want, setting):
    if want.error or got.error:
        assert type(got.error) is type(want.error), f"{got.error!r} for {want.error!r}"
        return
    assert got.values.keys() == want.values.keys()
    is_coarse = setting.dtype == torch.bfloat16 or "autocast" in setting.how
    tolerance = 0.06 if is_coarse else 1e-4
    for name, x in want.values.items():
        scale = max(1.0, x.detach().double().nan_to_num(0, 0, 0).abs().max().item())
        torch.testing.assert_close(
            *(got.values[name], x),
            rtol=0,
            atol=tolerance * scale if x.is_floating_point() else 0,
            equal_nan=True,
            msg=lambda said, name=name: f"{name}: {said}",
        )


class FirstOfEquals(TorchFunctionMode):
    """Torch leaves the winner of a tie open, and bfloat16 makes ties. Ours is the first edge."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        out, kwargs = func(*args, **kwargs or {}), kwargs or {}
        name = getattr(func, "__name__", "")
        if name not in ("topk", "median", "kthvalue") or not isinstance(out, tuple):
            return out
        x, given = args[0], args[1 if name == "median" else 2 :]
        dim = kwargs.get("dim", kwargs.get("axis", given[0] if given else -1))
        if name == "topk":
            largest = kwargs.get("largest", given[1] if given[1:] else True)
            order = x.argsort(dim=dim, descending=largest, stable=True)
            index = order.narrow(dim, 0, out.indices.shape[dim])
        else:
            value = x.gather(dim, out.indices if out[0].dim() == x.dim() else out[1].unsqueeze(dim))
            index = ((x == value) | (x.isnan() & value.isnan())).int().argmax(dim, keepdim=True)
        return type(out)([y.reshape(out.indices.shape) for y in (x.gather(dim, index), index)])


def check(name, setting):
    cold, warm = [run(ROWS[name], setting, "on") for _ in range(2)]
    ranks = cold.record and any(kernel.startswith("rank") for kernel in cold.record.kernels)
    with FirstOfEquals() if ranks and setting.dtype == torch.bfloat16 else contextlib.nullcontext():
        want = run(ROWS[name], setting, "off")
    assert (want.error is not None) == name.startswith("wrong"), repr(want.error)
    for got in cold, warm:
        compare(got, want, setting)
        assert got.error or str(got.record).splitlines()[0].endswith(got.record.route)


# Rows that a setting cannot judge.
LEFT_OUT = {
    # Torch has no second derivative of its attention kernel.
    "second": {"sdpa"},
    # At a self loop, torch's second derivative of a norm is NaN, and ours is finite.
    "second in tiles": {"sdpa", "twirls"},
}


@pytest.mark.parametrize("name", ROWS)
def test_a_function_gives_the_generic_result(name):
    check(name, LARGE)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_function_gives_the_generic_result_in_other_settings(setting):
    wrong = {}
    for name in ROWS:
        try:
            if name not in LEFT_OUT.get(setting, ()):
                check(name, SETTINGS[setting])
        except (AssertionError, Warning) as error:
            wrong[name] = error
    assert not wrong
