"""Saving, loading and reading data sets, beside DGL.

A case's graph sets the size. "Molecules" have 20 nodes and 50 edges each, and as many edges in
all as that graph. Files are in the page cache. Data sets are timed both on a first read and
on a later one, when DGL loads its cache unchecked.
"""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dgl
import numpy as np
import pandas as pd
import torch

import minidgl
from benchmarks import report
from benchmarks.harness import Case, Runner

LIBS = {"minidgl": minidgl, "dgl": dgl}
NODES, EDGES = 20, 50


def molecules(graph):
    """Ids from 0 in each molecule, as `(2, molecules, EDGES)`, sorted by source."""
    ends = torch.randint(NODES, (2, max(graph.m // EDGES, 1), EDGES))
    ends[0] = ends[0].sort().values
    ends[0, :, 0], ends[0, :, -1] = 0, NODES - 1  # DGL's TU reader needs edges at both
    return ends


def graphs_of(graph, width, many):
    """The same graphs in each library."""
    parts = [(u, v, NODES) for u, v in zip(*molecules(graph))] if many else None
    found = {name: [] for name in LIBS}
    for src, dst, n in parts or [(graph.src, graph.dst, graph.n)]:
        x, w = torch.randn(n, width), torch.randn(len(src))
        for name, lib in LIBS.items():
            g = lib.graph((src, dst), num_nodes=n)
            g.ndata["x"], g.edata["w"] = x, w
            found[name].append(g)
    return found


def digest(graphs):
    """Something to compare, which touches little: the last graph's ends and rows."""
    g = graphs[-1][0] if isinstance(graphs[-1], tuple) else graphs[-1]
    fields = [frame[name][-1:] for frame in (g.ndata, g.edata) for name in sorted(frame)]
    parts = [torch.tensor([len(graphs), g.num_nodes()]), *g.find_edges(g.num_edges() - 1), *fields]
    return {"output": torch.cat([x.flatten().double() for x in parts])}


def runner(call, folder, check=None):
    """`call()` gives graphs. The runner keeps the temporary `folder` alive."""
    return Runner(lambda keep=folder: call(), lambda: digest((check or call)()))


def saving(many, graph, width):
    folder, graphs = tempfile.TemporaryDirectory(), graphs_of(graph, width, many)

    def save(name):
        Path(folder.name, name).unlink(missing_ok=True)
        LIBS[name].save_graphs(f"{folder.name}/{name}", graphs[name])

    def saved(name):
        save(name)
        return LIBS[name].load_graphs(f"{folder.name}/{name}")[0]

    return {name: runner(partial(save, name), folder, partial(saved, name)) for name in LIBS}


def loading(many, graph, width, ours="minidgl", **options):
    """`ours` names the library whose file minidgl reads."""
    folder = tempfile.TemporaryDirectory()
    for name, graphs in graphs_of(graph, width, many).items():
        LIBS[name].save_graphs(f"{folder.name}/{name}", graphs)
    return {
        "minidgl": runner(
            lambda: minidgl.load_graphs(f"{folder.name}/{ours}", **options)[0], folder
        ),
        "dgl": runner(lambda: dgl.load_graphs(f"{folder.name}/dgl")[0], folder),
    }


def write_tu(root, graph, width):
    ends = molecules(graph)
    count = ends.shape[1]
    parts = {
        "A": (ends + 1 + NODES * torch.arange(count)[:, None]).flatten(1).T,
        "graph_indicator": 1 + torch.arange(count * NODES) // NODES,
        "graph_labels": torch.randint(2, (count,)),
        "node_labels": torch.randint(width, (count * NODES,)),
    }
    url = dgl.data.TUDataset._url.format("M")
    folder = Path(minidgl.data.DGLDataset("M", url, root).raw_path, "M")
    folder.mkdir(parents=True)
    for part, x in parts.items():
        pd.DataFrame(x.numpy()).to_csv(folder / f"M_{part}.txt", header=False, index=False)
    return lambda lib, **options: lib.data.TUDataset("M", root, **options)


def write_gin(root, graph, width):
    src, dst = molecules(graph).numpy()
    lines = [len(src)]
    for i, (u, v) in enumerate(zip(src, dst)):
        lines.append(f"{NODES} {i % 2}")
        for node, ends in enumerate(np.split(v, u.searchsorted(range(1, NODES)))):
            lines.append(" ".join(map(str, [node % width, len(ends), *ends.tolist()])))
    folder = Path(root, "GINDataset/dataset/M")
    folder.mkdir(parents=True)
    (folder / "M.txt").write_text("".join(f"{line}\n" for line in lines))
    return lambda lib, **options: lib.data.GINDataset("M", False, raw_dir=root, **options)


def write_csv(root, graph, width):
    feat = [", ".join(map(str, row)) for row in np.random.rand(graph.n, width).round(4).tolist()]
    nodes = {"node_id": range(graph.n), "feat": feat}
    edges = {"src_id": graph.src, "dst_id": graph.dst, "w": np.random.rand(graph.m).round(4)}
    for name, columns in ("nodes", nodes), ("edges", edges):
        pd.DataFrame(columns).to_csv(f"{root}/{name}.csv", index=False)
    Path(root, "meta.yaml").write_text(
        "dataset_name: M\nnode_data: [file_name: nodes.csv]\nedge_data: [file_name: edges.csv]\n"
    )
    return lambda lib, **options: lib.data.CSVDataset(root, **options)


def reading(write, cached, graph, width):
    folder = tempfile.TemporaryDirectory()
    make = write(folder.name, graph, width)

    def read(lib):
        # DGL's TU reader takes int(max(column)), which today's NumPy refuses.
        fixed = patch.object(dgl.data.tu, "max", np.max, create=True)
        with fixed, contextlib.redirect_stdout(io.StringIO()):
            dataset = make(lib, force_reload=not cached)
        return [dataset[i] for i in range(len(dataset))]

    return {name: runner(partial(read, lib), folder) for name, lib in LIBS.items()}


def cases():
    one, many = "tiny:8 100k:64 1M:128 5M:16", "100k:8 1M:8"
    table = [
        ("save", "save one graph", partial(saving, False), one),
        ("save", "save molecules", partial(saving, True), many),
        ("load", "load one graph", partial(loading, False), one),
        ("load", "load molecules", partial(loading, True), many),
        ("load, mapped", "load one graph, mmap", partial(loading, False, mmap=True), "1M:128"),
        ("load DGL's file", "one graph", partial(loading, False, ours="dgl"), "tiny:8 1M:128"),
        ("load DGL's file", "molecules", partial(loading, True, ours="dgl"), many),
    ]
    for family, cached in ("data set, first read", False), ("data set, read again", True):
        table += [
            (family, "TUDataset", partial(reading, write_tu, cached), "cora:8 100k:8"),
            (family, "GINDataset", partial(reading, write_gin, cached), "cora:8 100k:8"),
            (family, "CSVDataset", partial(reading, write_csv, cached), "tiny:8 cora:8 1M:8"),
        ]
    return [
        Case(
            family,
            f"{family}: {name}" if "DGL" in family or "again" in family else name,
            graph,
            int(width),
            runners,
        )
        for family, name, runners, where in table
        for graph, width in (place.split(":") for place in where.split())
    ]


def targets(rows):
    for family in dict.fromkeys(case.family for case in cases()):
        chosen = [row for row in rows if row["family"] == family]
        large = [row for row in chosen if row["edges"] >= 100_000]
        yield f"{family}, from 100k edges", "≥ 2", large, report.vs_dgl, min
        yield (
            f"{family}, smaller",
            "≥ 1",
            [row for row in chosen if row not in large],
            report.vs_dgl,
            min,
        )
