import random

import pytest
import torch


def contents(g):
    """All that a graph of either library holds, as plain values."""

    frames = g.srcdata, g.dstdata, g.edata
    return {
        "edges": [ids.tolist() for ids in g.edges()],
        "nodes": (g.num_src_nodes(), g.num_dst_nodes()),
        "types": (
            relation(g),
            g.idtype,
            g.is_block,
        ),
        "batch": (g.batch_size, g.batch_num_edges().tolist(), batch_num_nodes(g)),
        "fields": [{k: (x.dtype, x.shape, raw(x)) for k, x in f.items()} for f in frames],
    }


def batch_num_nodes(g):
    return [g.batch_num_nodes(ntype).tolist() for ntype in relation(g)[::2]]


def relation(g):
    return g.state.types if hasattr(g, "state") else g.canonical_etypes[0]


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
        for g in graphs:
            src, dst = g.edges()
            assert all(0 <= i < g.num_src_nodes() for i in src.tolist())
            assert all(0 <= i < g.num_dst_nodes() for i in dst.tolist())
            rows = g.num_src_nodes(), g.num_dst_nodes(), len(src)
            for frame, count in zip((g.srcdata, g.dstdata, g.edata), rows):
                assert all(len(x) == count for x in frame.values())

    return check_sound
