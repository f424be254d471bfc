import random

import pytest
import torch


def contents(g):
    """All that a graph of either library holds, as plain values."""

    found = {"kind": (g.ntypes, g.canonical_etypes, g.idtype, g.is_block, g.batch_size)}
    for ntype in g.srctypes:
        found["from", ntype] = g.num_src_nodes(ntype), fields(g.srcnodes[ntype].data)
    for ntype in g.dsttypes:
        found["to", ntype] = g.num_dst_nodes(ntype), fields(g.dstnodes[ntype].data)
    for etype in g.canonical_etypes:
        ends = [ids.tolist() for ids in g.edges(etype=etype)]
        found[etype] = ends, g.batch_num_edges(etype).tolist(), fields(g.edges[etype].data)
    return found | {ntype: g.batch_num_nodes(ntype).tolist() for ntype in g.ntypes}


def fields(frame):
    return {name: (x.dtype, x.shape, raw(x)) for name, x in frame.items()}


def typed_graph(lib, n=2):
    """With two relations of one name, an empty one, an empty type and a type without edges."""
    edges = {
        ("user", "likes", "item"): ([1, 0], [n, 0]),
        ("user", "likes", "user"): ([0], [1]),
        ("item", "in", "shop"): ([], []),
    }
    g = lib.heterograph(edges, {"user": 3, "item": n + 1, "shop": 0, "a/b": 1})
    g.nodes["user"].data["x"], g.nodes["item"].data["x"] = torch.arange(3), torch.ones(n + 1, 2)
    g.edges["user", "likes", "item"].data["w"] = torch.tensor([0.5, n])
    return g


@pytest.fixture(name="typed_graph")
def typed_graph_fixture():
    return typed_graph


def raw(x):
    return bytes(x.detach().resolve_conj().flatten().repeat(2).view(torch.uint8).tolist())


@pytest.fixture(name="contents")
def contents_fixture():
    return contents


@pytest.fixture
def damaged():
    def damaged(content, count, spots=None):
        """`count` copies of `content`, each cut, flipped or overwritten at one of `spots`."""
        rng = random.Random(0)
        for _ in range(count):
            at = rng.choice(spots or range(len(content)))
            number = rng.choice([0, 1, 2**31 - 1, 2**32, 2**40, 2**63 - 1, 2**64 - 1])
            head, tail = content[:at], content[at:]
            flipped = head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:]
            overwritten = head + number.to_bytes(8, "little") + tail[8:]
            noise = head + rng.randbytes(3) + tail[3:]
            yield rng.choice([head, head + tail[1:], flipped, flipped, overwritten, noise])

    return damaged


@pytest.fixture
def check_sound():
    def check_sound(graphs):
        """What the kernels rely on."""
        for g in (whole[etype] for whole in graphs for etype in whole.canonical_etypes):
            src, dst = g.edges()
            assert all(0 <= i < g.num_src_nodes() for i in src.tolist())
            assert all(0 <= i < g.num_dst_nodes() for i in dst.tolist())
            rows = g.num_src_nodes(), g.num_dst_nodes(), len(src)
            for frame, count in zip((g.srcdata, g.dstdata, g.edata), rows):
                assert all(len(x) == count for x in frame.values())

    return check_sound
