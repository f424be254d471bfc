"""Test accuracy against training time on Cora, for the examples' GCN, SGC and FastGCN.

All three learn from the 1,208 nodes outside validation and test, which is FastGCN's split. Time
includes what a model computes beforehand, and leaves out testing.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from examples import fastgcn, gcn, sgc
from minidgl.teaching import demo

GOAL = 84.0  # percent


def curve(module, g, num_classes):
    """A row (seconds of training so far, test accuracy) for each epoch of an example."""
    label, train, test = (g.ndata[name] for name in ("label", "train_mask", "test_mask"))
    rows, start = [], time.perf_counter()

    @torch.no_grad()
    def note(predict):
        nonlocal start
        pause = time.perf_counter()
        rows.append((pause - start, 100 * (predict().argmax(1) == label)[test].float().mean()))
        start += time.perf_counter() - pause

    def fit(model, optimizer, g, x, epochs):
        for _ in range(epochs):
            optimizer.zero_grad()
            F.cross_entropy(model.train()(g, x)[train], label[train]).backward()
            optimizer.step()
            note(lambda: model.eval()(g, x))

    if module is fastgcn:
        for model in fastgcn.training(g, num_classes):
            note(lambda model=model: model.exact(g, g.ndata["feat"]))
    else:
        module.fit = fit  # the example's model and settings, in a loop that watches them
        module.train(g, num_classes, "cora")
    return rows


def main(runs, png):
    g, num_classes = demo.load("cora")
    g.ndata["train_mask"] = ~(g.ndata["val_mask"] | g.ndata["test_mask"])
    figure = Figure(figsize=(7, 3.8), dpi=150, layout="constrained")
    axes = figure.subplots()
    print(f"| model | epochs | test accuracy, % | training, s | seconds to {GOAL:g}% |")
    print("| --- | --: | --: | --: | --: |")
    for name, module, colour in [
        ("GCN", gcn, "#0072b2"),
        ("SGC", sgc, "#e69f00"),
        ("FastGCN", fastgcn, "#009e73"),
    ]:
        curves = []
        for seed in [0, *range(runs)]:  # the first run warms up
            torch.manual_seed(seed)
            curves.append(curve(module, g, num_classes))
        times, scores = np.array(curves[1:]).transpose(2, 0, 1)
        seconds, mean, spread = np.median(times, 0), scores.mean(0), scores.std(0, ddof=1)
        reached = f"{seconds[mean >= GOAL][0]:.3f}" if mean.max() >= GOAL else "never"
        result = f"{mean[-1]:.1f} ± {spread[-1]:.1f} | {seconds[-1]:.2f} | {reached}"
        print(f"| {name} | {len(mean)} | {result} |", flush=True)
        axes.plot(seconds, mean, color=colour, label=f"{name}: {mean[-1]:.1f}%")
        axes.fill_between(seconds, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)
    axes.set(xlim=0, ylim=(60, 90), xlabel="training time (s)", ylabel="test accuracy (%)")
    axes.set_title(f"Cora, 1,208 labels: mean and standard deviation of {runs} seeds", fontsize=10)
    axes.grid(color="#e5e5e5")
    axes.set_axisbelow(True)
    axes.legend(loc="lower right")
    figure.savefig(png)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.tradeoff", description=__doc__)
    parser.add_argument("png", type=Path, help="where the chart goes")
    parser.add_argument("--runs", type=int, default=10, help="how many seeds, 2 or more")
    main(**vars(parser.parse_args()))
