"""One random typed graph in minidgl and in DGL, and a way to compare what comes of them."""

import random
from collections.abc import Mapping

import torch

import minidgl
from tests.conftest import needed

NTYPES, NAMES = ["user", "item", "tag", "shop"], ["likes", "has", "near"]


def twins(seed, schema=None, fields=True):
    """Types and relations, some of them empty, follow `schema`; sizes and edges follow `seed`."""
    dgl = needed("dgl")
    pick, draw = random.Random(seed if schema is None else schema), random.Random(seed)
    ntypes = pick.sample(NTYPES, pick.randint(1, 4))
    etypes = [
        (pick.choice(ntypes), pick.choice(NAMES), pick.choice(ntypes))
        for _ in range(pick.randint(1, 6))
    ]
    ntypes = sorted({t for etype in etypes for t in etype[::2]})  # DGL fails on any other type
    idtype = pick.choice([torch.int32, torch.int64])
    counts = {ntype: draw.choice([0, 1, 3, 5, 6, 8]) for ntype in ntypes}
    data = {}
    for u, name, v in etypes:
        count = draw.choice([0, 2, 7, 15]) if counts[u] and counts[v] else 0
        data[u, name, v] = tuple(
            torch.tensor([draw.randrange(counts[t]) for _ in range(count)], dtype=idtype)
            for t in (u, v)
        )
    graphs = [lib.heterograph(data, dict(counts)) for lib in (minidgl, dgl)]
    for g in graphs if fields else ():
        numbers = torch.Generator().manual_seed(seed)
        for ntype, rows in counts.items():
            g.nodes[ntype].data["h"] = torch.randn(rows, 2, generator=numbers, dtype=torch.float64)
        for etype in data:
            w = torch.randn(g.num_edges(etype), 2, generator=numbers, dtype=torch.float64)
            g.edges[etype].data["w"] = w
    return (minidgl, graphs[0]), (dgl, graphs[1])


def plain(x):
    """Graphs as dicts of all that they hold, and ids as int64, inside any lists and dicts."""
    if hasattr(x, "canonical_etypes"):
        sides = [x.srcnodes, x.dstnodes] if x.is_block else [x.nodes]
        names = [x.srctypes, x.dsttypes] if x.is_block else [x.ntypes]
        x = {
            "kind": repr((sorted(x.ntypes), sorted(x.canonical_etypes), x.is_block)),
            "nodes": [
                {t: (side(t), dict(side[t].data)) for t in types}
                for side, types in zip(sides, names)
            ],
            "edges": {e: (x.edges(etype=e), dict(x.edges[e].data)) for e in x.canonical_etypes},
        }
    if isinstance(x, Mapping):
        return {key: plain(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return [plain(item) for item in x]
    if isinstance(x, str):
        return torch.tensor(list(x.encode()))
    return x.long() if isinstance(x, torch.Tensor) and not x.is_floating_point() else x


def assert_same(ours, theirs):
    torch.testing.assert_close(plain(ours), plain(theirs))
