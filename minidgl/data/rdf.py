"""AIFB, the people and papers of one institute (Bloehdorn and Sure, 2007), in two forms."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from minidgl.base import ETYPE, NID, NTYPE
from minidgl.convert import graph
from minidgl.data.dataset import Parsed, expect, numbered, published
from minidgl.data.fetching import fetch
from minidgl.hetero import to_heterogeneous
from minidgl.typing import AnyPath, Transform

COMMIT = "44d9324f9a6821fb12dcea98f669ed0aa6ab401b"
URL = f"https://raw.githubusercontent.com/pbloem/gated-rgcn/{COMMIT}/data/aifb"
COUNTS = {"aifb_stripped.nt.gz": 29_043, "trainingSet.tsv": 140, "testSet.tsv": 36}
HOME = "<http://www.aifb.uni-karlsruhe.de/"
Rows = list[list[str]]


class AIFBFullDataset(Parsed):
    """AIFB as the R-GCN paper has it: one graph, in which every subject and object is a node.

    Each of the 29,043 triples is an edge, whose `edata["etype"]` is below `num_rels` (45), and an
    inverse edge, whose type is that much higher. `ndata["label"]` is a person's research group, or
    -1, and `train_mask` and `test_mask` pick 140 and 36 people. The lists `entities` and
    `relations` name the numbers.
    """

    num_classes = 4

    def __init__(self, raw_dir: AnyPath | None = None, transform: Transform | None = None) -> None:
        triples, train, test = _read(raw_dir)
        entities, ends = numbered(term for triple in triples for term in triple[::2])
        relations, etype = numbered(triple[1] for triple in triples)
        self.entities, self.relations = list(entities), list(relations)
        self.num_rels, src, dst = len(self.relations), ends[::2], ends[1::2]
        g = graph((np.r_[src, dst], np.r_[dst, src]))
        g.edata["etype"] = torch.from_numpy(np.r_[etype, etype + self.num_rels])
        g.ndata.update(_labels(entities, train, test, "<{}>".format))
        self.graphs = [g]
        super().__init__("aifb", None, raw_dir, transform=transform)


class AIFBDataset(Parsed):
    """AIFB as DGL has it: the institute's own entities and the literals, in 7 node types.

    The nodes of the type `predict_category` have `label`, which is a research group or -1,
    `train_mask` and `test_mask`. With `insert_reverse`, each relation has an inverse `rev-NAME`.
    As in DGL, an outside author is one node with the publication that has the same number.
    """

    num_classes, predict_category = 4, "Personen"

    def __init__(
        self,
        print_every: int = 10000,
        insert_reverse: bool = True,
        raw_dir: AnyPath | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform | None = None,
    ) -> None:
        triples, train, test = _read(raw_dir)
        # Sorted, with a literal after any address and by its text alone, they give DGL's numbers.
        rows = sorted(
            (s[:-1], p[1:-1], o[0] == '"', _text(o) if o[0] == '"' else o[:-1])
            for s, p, o in triples
            if s.startswith(HOME) and o.startswith((HOME, '"'))
        )
        terms = (
            x for s, _, text, o in rows for x in (_short(s), f"_Literal/{o}" if text else _short(o))
        )
        entities, ends = numbered(terms)
        ntypes, ntype = numbered(x.partition("/")[0] for x in entities)
        names, etype = numbered(p.rpartition("/")[2] for _, p, _, _ in rows)
        etypes = ["rdftype" if name == "type" else name for name in names]  # a Module has .type
        src, dst = ends[::2], ends[1::2]
        if insert_reverse:
            src, dst, etype = np.r_[src, dst], np.r_[dst, src], np.r_[etype, etype + len(etypes)]
            etypes += [f"rev-{name}" for name in etypes]
        g = graph((src, dst))
        g.ndata[NTYPE], g.edata[ETYPE] = torch.from_numpy(ntype), torch.from_numpy(etype)
        g = to_heterogeneous(g, list(ntypes), etypes)
        people = g.nodes[self.predict_category].data
        for name, x in _labels(entities, train, test, _short).items():
            people[name] = x[people[NID]]
        people["labels"], self.graphs = people["label"], [g]
        super().__init__("aifb-hetero", None, raw_dir, (), force_reload, verbose, transform)


def _read(raw_dir: AnyPath | None) -> list[Rows]:
    """The triples, with their terms as N-Triples writes them; the training and test rows."""
    return [_rows(path) for path in fetch(URL, "aifb", list(COUNTS), raw_dir).values()]


def _rows(path: Path) -> Rows:
    with published(path):
        if path.suffix == ".gz":
            lines = gzip.decompress(path.read_bytes()).decode().splitlines()
            rows = [line.strip()[:-1].rstrip().split(None, 2) for line in lines if line.strip()]
        else:
            rows = [line.split() for line in path.read_text("utf-8-sig").splitlines()[1:] if line]
        expect("the number of rows", len(rows), COUNTS[path.name])
        expect("the number of cells in a row", set(map(len, rows)), {3})
    return rows


def _short(address: str) -> str:
    """The type and the last word, by which DGL tells entities apart."""
    return "/".join(address.split("/")[3:6:2])


def _text(literal: str) -> str:
    """Without its quotes, escapes and datatype."""
    return json.loads(literal[: literal.rindex('"') + 1], strict=False)


def _labels(
    entities: dict[str, int], train: Rows, test: Rows, name: Callable[[str], str]
) -> dict[str, torch.Tensor]:
    people = torch.tensor([entities[name(person)] for person, _, _ in train + test])
    label = torch.full((len(entities),), -1)
    label[people] = torch.from_numpy(numbered(group for _, _, group in train + test)[1])
    ids, parts = torch.arange(len(entities)), people.split([len(train), len(test)])
    train_mask, test_mask = (torch.isin(ids, part) for part in parts)
    return {"train_mask": train_mask, "test_mask": test_mask, "label": label}
