"""OGB's loaders on made-up files. Each case gives the tensors that it loaded."""

import sys
import tempfile
from pathlib import Path

import dgl
import numpy as np
import torch

sys.modules["outdated"] = None  # with it, importing ogb asks the network for a newer version
from ogb.graphproppred import DglGraphPropPredDataset, collate_dgl  # noqa: E402
from ogb.linkproppred import DglLinkPropPredDataset  # noqa: E402
from ogb.nodeproppred import DglNodePropPredDataset  # noqa: E402


def draw(high, *shape):
    return torch.randint(high, shape).numpy()


def opened_twice(kind, name, raw):
    """The data set from the `raw` tables, and again from the file that it then saved."""
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, name.replace("-", "_"))
        for path, table in raw.items():
            (file := folder / "raw" / f"{path}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(file, table, "%s", ",")
        for version in 1, 2:
            (folder / f"RELEASE_v{version}.txt").touch()
        return kind(name, root), kind(name, root)


def contents(g, prefix):
    found = {}
    for ntype in g.ntypes:
        found[f"{prefix} {ntype}"] = g.nodes(ntype)
        found |= {f"{prefix} {ntype} {name}": x for name, x in g.nodes[ntype].data.items()}
    for etype in g.canonical_etypes:
        found[f"{prefix} {etype}"] = torch.stack(g.edges(etype=etype))
        found |= {f"{prefix} {etype} {name}": x for name, x in g.edges[etype].data.items()}
    return found


def one_graph():
    sizes = {"num-node-list": [30], "num-edge-list": [90]}
    return sizes | {"edge": draw(30, 90, 2), "node-feat": draw(100, 30, 4) / 8}


def ogbn_arxiv():
    raw = one_graph() | {"node_year": draw(50, 30), "node-label": draw(40, 30)}
    found = {}
    for i, data in enumerate(opened_twice(DglNodePropPredDataset, "ogbn-arxiv", raw)):
        g, found[f"{i} labels"] = data[0]
        found |= contents(dgl.add_reverse_edges(g).remove_self_loop().add_self_loop(), i)
    return found


def ogbl_collab():
    raw = one_graph() | {"edge_weight": draw(5, 90), "edge_year": draw(50, 90)}
    first, second = opened_twice(DglLinkPropPredDataset, "ogbl-collab", raw)
    return contents(first[0], 0) | contents(second[0], 1)


def ogbg_molhiv():
    raw = {"num-node-list": [5, 1, 7], "num-edge-list": [4, 0, 6], "graph-label": [0, 1, 0]}
    raw |= {"edge": draw(5, 10, 2), "edge-feat": draw(3, 10, 3), "node-feat": draw(9, 13, 9)}
    found = {}
    for i, data in enumerate(opened_twice(DglGraphPropPredDataset, "ogbg-molhiv", raw)):
        some = data[torch.tensor([2, 1, 0])]
        [(g, found[f"{i} labels"])] = dgl.dataloading.GraphDataLoader(some, batch_size=3)
        found |= contents(g, i) | contents(collate_dgl(list(some))[0], f"{i} collated")
        found[f"{i} sizes"] = torch.stack([g.batch_num_nodes(), g.batch_num_edges()])
    return found


def ogbn_mag():
    relations = [("author", "writes", "paper"), ("paper", "cites", "paper")]
    raw = {
        "num-node-dict": [["author", "paper"], [12, 10]],
        "nodetype-has-label": [["author", "paper"], [False, True]],
        "triplet-type-list": relations,
        "node-feat/paper/node-feat": draw(100, 10, 4) / 8,
        "node-feat/paper/node_year": draw(50, 10),
        "node-label/paper/node-label": draw(5, 10),
    }
    for i, relation in enumerate(relations):
        tables = {"edge": draw(10, 25, 2), "num-edge-list": [25], "edge_reltype": [i] * 25}
        raw |= {f"relations/{'___'.join(relation)}/{name}": x for name, x in tables.items()}
    found = {}
    for i, data in enumerate(opened_twice(DglNodePropPredDataset, "ogbn-mag", raw)):
        g, labels = data[0]
        found |= contents(g, i) | {f"{i} labels": labels["paper"]}
    return found


CASES = [ogbn_arxiv, ogbl_collab, ogbg_molhiv, ogbn_mag]
