"""Write the pickles in ../pickles with the DGL that is installed: `write_pickles.py FILE`.

The file is a pickle of a plain dict. For each case it has the bytes that DGL wrote, and what DGL
says that the graph holds, so that the tests need no DGL.
"""

import io
import lzma
import pickle
import sys

import dgl
import torch


def describe(g):
    """All that a graph holds, in built-in types."""

    def fields(data):
        return {k: (str(x.dtype), x.requires_grad, x.tolist()) for k, x in data.items()}

    def nodes(view, types, count):
        return [(ntype, count(ntype), fields(view[ntype].data)) for ntype in types]

    def edges(etype):  # DGL lists those of a CSR graph only by source
        src, dst, eids = (x.tolist() for x in g.edges("all", "srcdst", etype))
        return sorted(zip(eids, src, dst))

    return {
        "kind": (g.is_block, str(g.idtype), g.ntypes, g.batch_size),
        "src": nodes(g.srcnodes, g.srctypes, g.num_src_nodes),
        "dst": nodes(g.dstnodes, g.dsttypes, g.num_dst_nodes),
        "edges": [(e, edges(e), fields(g.edges[e].data)) for e in g.canonical_etypes],
        "batch": g.batch_size > 1
        and [g.batch_num_nodes(ntype).tolist() for ntype in g.ntypes]
        + [g.batch_num_edges(etype).tolist() for etype in g.canonical_etypes],
    }


def small():
    g = dgl.graph(([3, 0, 1, 0], [1, 2, 2, 1]), num_nodes=5)
    g.ndata["x"] = torch.arange(10.0).view(5, 2)
    g.ndata["mask"] = torch.tensor([True, False, True, False, False])
    g.edata["w"] = torch.tensor([0.5, 1.5, 2.5, 3.5], dtype=torch.float64, requires_grad=True)
    return g


def shop():
    relations = {
        ("user", "buys", "item"): ([1, 0, 1], [0, 2, 2]),
        ("user", "knows", "user"): ([0], [1]),
        ("item", "knows", "user"): ([], []),
    }
    g = dgl.heterograph(relations, {"user": 2, "item": 3, "lonely": 1})
    g.nodes["item"].data["price"] = torch.tensor([5, 6, 7], dtype=torch.int16)
    g.edges["buys"].data["w"] = torch.tensor([1.0, 2.0, 3.0])
    return g


def graphs():
    plain = small()
    plain.edata["w"] = plain.edata["w"].detach()
    one_way = {("b", "to", "a"): ([0, 1], [2, 2])}
    found = {
        "coo": small(),
        "int32": small().int(),
        "csr": small().formats("csr"),
        "csr_int32": small().int().formats(["csr", "csc"]),
        "empty": dgl.graph(([], [])),
        "no_edges_csr": dgl.graph(([], []), num_nodes=3).formats("csr"),
        "batch": dgl.batch([plain, plain.subgraph([0, 1], store_ids=False), plain]),
        "subgraph": plain.subgraph([2, 0, 1]).edge_subgraph([2, 0]),
        "types": shop(),
        "types_csr": shop().formats("csr"),
        "types_batch": dgl.batch([shop(), shop()]),
        "relation": shop()["buys"],
        "bipartite": dgl.heterograph(one_way),
        "block": dgl.to_block(dgl.in_subgraph(plain, [2]), [2]),
        "types_block": dgl.to_block(shop(), {"item": [0, 2], "user": [1]}),
        "bipartite_block": dgl.create_block(one_way),
    }
    if not dgl.__version__.startswith("0."):
        found["csc"] = dgl.graph(("csc", ([0, 0, 2, 3], [2, 0, 1], [1, 2, 0])))
    return found


class Molecules(dgl.data.DGLDataset):
    def __init__(self):
        super().__init__("molecules")

    def process(self):
        self.members = [small(), shop()]

    def __getitem__(self, i):
        return self.members[i]

    def __len__(self):
        return len(self.members)


class Tree(dgl.DGLGraph):
    def root(self):
        return self.ntypes[0]


def as_tree(g):
    g.__class__ = Tree
    return g


def main(file):
    cases = {name: (pickle.dumps(g, 4), describe(g)) for name, g in graphs().items()}
    for name in "types_batch", "block":
        g = graphs()[name]
        cases |= {f"{name}_{p}": (pickle.dumps(g, p), describe(g)) for p in (0, 1, 2, 3, 5)}
    g = small()
    g.smiles, g.itself = "CCO", g
    g.set_n_initializer(dgl.init.zero_initializer)
    g.set_n_initializer(ones, "x")
    nested = {
        "twice": [g, g],
        "subset": dgl.data.utils.Subset(Molecules(), [1]),
        "trees": [as_tree(small()), as_tree(shop())],
        "minigc": dgl.data.MiniGCDataset(8, 6, 9, save_graph=False),
        "karate": dgl.data.KarateClubDataset(),
    }
    saved = [io.BytesIO(), io.BytesIO()]
    torch.save(nested, saved[0])
    torch.save(nested, saved[1], _use_new_zipfile_serialization=False)
    found = {
        "graphs": cases,
        "pickle": pickle.dumps(nested),
        "torch": [x.getvalue() for x in saved],
    }
    with lzma.open(file, "wb") as out:
        pickle.dump(found, out, 4)


def ones(shape, dtype, ctx, ids):
    return torch.ones(shape, dtype=dtype)


if __name__ == "__main__":
    main(sys.argv[1])
