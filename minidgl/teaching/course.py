"""What the course's lessons share: their data set, and the marking of exercises."""

import inspect
import os
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from minidgl.convert import graph
from minidgl.data.citation_graph import PARTS, CoraGraphDataset
from minidgl.graph import Graph
from minidgl.teaching import showing
from minidgl.teaching.text import printable


def citations() -> tuple[Graph, str]:
    """Cora if its files are on this machine, or else a made-up graph like it; and its name.

    It never downloads, and prints which graph it is.
    """
    with warnings.catch_warnings(action="ignore"):  # in a notebook, of missing progress widgets
        import pooch

    roots = filter(None, [os.environ.get("MINIDGL_DATA"), pooch.os_cache("minidgl")])
    folders = [Path(root, "planetoid").expanduser() for root in roots]
    if all(any((f / f"ind.cora.{part}").is_file() for f in folders) for part in PARTS):
        g, name = CoraGraphDataset(verbose=False)[0], "Cora"
    else:
        g, name = planted_partition(), "planted partition"
        print(
            "Cora's files are not here, so a seeded planted-partition graph stands in for it.\n"
            "It shows the same effects, with other numbers than the papers'.\n"
            "To download Cora, run once: python -m minidgl demo --dataset cora"
        )
    print(f"{name}: {g.num_nodes():,} nodes, {g.num_edges():,} edges")
    return g, name


def planted_partition(seed: int = 0) -> Graph:
    """A made-up citation graph with the fields of Cora: 2,100 nodes, 7 classes and 350 words.

    Four links in five stay within a class, and a node's words only hint at its class.
    """
    n, classes, words, links = 2100, 7, 350, 4200
    generator = torch.Generator().manual_seed(seed)

    def pick(label: torch.Tensor, count: int, loyalty: float) -> torch.Tensor:
        """For each label an id below `count`, which with chance `loyalty` is put in its class."""
        ids = torch.randint(count, label.shape, generator=generator)
        loyal = torch.rand(label.shape, generator=generator) < loyalty
        return torch.where(loyal, ids - ids % classes + label, ids)

    ids = torch.arange(n)
    label = ids % classes
    src = torch.cat([ids, torch.randint(n, (links - n,), generator=generator)])
    dst = pick(label[src], n, 0.75)
    g = graph((src, dst), num_nodes=n).remove_self_loop().to_bidirected()
    feat = torch.zeros(n, words).scatter_(1, pick(label[:, None].expand(n, 18), words, 0.23), 1.0)
    g.ndata["feat"], g.ndata["label"] = feat / feat.sum(1, keepdim=True), label
    g.ndata["train_mask"], g.ndata["test_mask"] = ids < 140, ids >= n - 1000
    g.ndata["val_mask"] = (ids >= 140) & (ids < 640)
    return g


class Source(str):
    """Python source, which a notebook shows in colour."""

    def __str__(self) -> str:
        return printable(self[:])

    def _repr_markdown_(self) -> str:
        return f"````python\n{self[:]}\n````"


def show_source(*functions: Callable[..., Any]) -> None:
    """Show the source of `functions`, as it stands in their files."""
    texts = [textwrap.dedent(inspect.getsource(function)).rstrip() for function in functions]
    showing.display(Source("\n\n\n".join(texts)))


def grade(answer: Any, check: Callable[[Any], None]) -> None:
    """Print whether `answer` passes `check`, and if not, the assertion that it fails."""
    try:
        check(answer)
    except NotImplementedError:
        print("Not started: put your code in place of `raise NotImplementedError`.")
    except AssertionError as error:
        print(printable(f"Not yet. {error}"))
    else:
        print("Correct!")
