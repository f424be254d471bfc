"""Time training steps for benchmarks.published: `steps.py FOLDER SECONDS MODE CASE...`.

A case is `program.name:batch size`. Prints a line of JSON for each. The first run to use FOLDER
leaves its weights there for the others.
"""

import inspect
import json
import random
import re
import statistics
import sys
from bisect import bisect
from functools import wraps
from importlib import import_module
from pathlib import Path
from time import perf_counter

import dgl
import dgl.nn
import torch

DENSE = {"linear", "scale_rows"}  # what our layers use where DGL's use torch


class Inside:
    """Adds up the time in graph calls, and in the backward passes of what they did."""

    def __init__(self):
        self.on, self.depth, self.seconds = False, 0, 0.0
        self.marks = []  # autograd numbers its nodes; those from marks[2i] to marks[2i+1] count
        owners = [dgl, dgl.ops, dgl.nn.functional, dgl.DGLGraph]
        counted = {
            x: self.counted(x)
            for owner in owners
            for name, x in inspect.getmembers_static(owner, inspect.isfunction)
            if not name.startswith("_") and name not in DENSE
        }
        layers = [x for name, x in sys.modules.items() if re.match(r"(mini)?dgl\.nn\b", name)]
        for owner in owners + layers:
            for name, x in inspect.getmembers_static(owner, inspect.isfunction):
                setattr(owner, name, counted.get(x, x))
        self.run_backward = torch.autograd._engine_run_backward
        torch.autograd._engine_run_backward = self.backward

    def enter(self, *_):
        self.depth += 1
        if self.depth == 1:
            self.marks.append(torch.autograd._get_sequence_nr())
            self.seconds -= perf_counter()

    def leave(self, *_):
        self.depth -= 1
        if self.depth == 0:
            self.seconds += perf_counter()
            self.marks.append(torch.autograd._get_sequence_nr())

    def counted(self, function):
        @wraps(function)
        def call(*args, **kwargs):
            if not self.on:
                return function(*args, **kwargs)
            self.enter()
            try:
                return function(*args, **kwargs)
            finally:
                self.leave()

        return call

    def backward(self, outputs, *args, **kwargs):
        waiting = [x.grad_fn for x in outputs] if self.on and not self.depth else []
        seen, hooks = {None}, []
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += [before for before, _ in node.next_functions]
                if bisect(self.marks, node._sequence_nr()) % 2:
                    hooks += [node.register_prehook(self.enter), node.register_hook(self.leave)]
        try:
            return self.run_backward(outputs, *args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()


def prepared(case, folder, compiled):
    """A step: draw a new batch, collate it, score it, and update the weights. Gives the loss."""
    path, size = case.split(":")
    program, name = path.split(".")
    torch.manual_seed(0)
    model, samples, call = getattr(import_module(program), name)()
    if not (weights := Path(folder, path)).exists():
        torch.save(model.state_dict(), weights)
    model.load_state_dict(torch.load(weights))
    optimizer, draw = torch.optim.Adam(model.parameters(), 1e-5), random.Random(0)
    run = torch.compile(model, dynamic=len(samples) > 1) if compiled else model

    def step():
        outputs = call(run, draw.choices(samples, k=int(size)))
        loss = sum(x.square().mean() for x in ([outputs] if torch.is_tensor(outputs) else outputs))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, draw, any(isinstance(x, torch.nn.Dropout) and x.p for x in model.modules())


def measure(step, draw, seconds, inside):
    """Milliseconds for a step and inside graph calls, as means over the same three batches."""

    def once(batch):
        draw.seed(batch)
        start = perf_counter()
        step()
        return perf_counter() - start

    def inner(batch):
        inside.on, inside.seconds, inside.marks = True, 0.0, []
        once(batch)
        inside.on = False
        return inside.seconds

    def mean_ms(timer, seconds):
        rounds, end = [], perf_counter() + seconds
        while not rounds or perf_counter() < end:
            rounds.append([timer(batch) for batch in range(3)])
        return 1e3 * statistics.mean(map(statistics.median, zip(*rounds)))

    end = perf_counter() + 3 * seconds
    for batch in range(33):  # on small graphs, kernels are compiled only after many calls
        once(batch % 3)
        if batch % 3 == 2 and perf_counter() > end:
            break
    return {"step": mean_ms(once, seconds), "inside": inside and mean_ms(inner, seconds / 2)}


def main(folder, seconds, mode, *cases):
    inside = None if mode == "compiled" else Inside()
    for case in cases:
        torch.compiler.reset()
        try:
            step, draw, dropout = prepared(case, folder, mode == "compiled")
            found = {"loss": step(), "dropout": dropout}
            found |= measure(step, draw, float(seconds), inside)
        except Exception as error:
            found = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        print("RESULT", json.dumps(found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
