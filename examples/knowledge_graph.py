"""Link prediction on FB15k-237, with an R-GCN encoder and DistMult (Schlichtkrull et al., 2018).

Each step draws some facts (head, relation, tail) to send messages along and others to predict.
To suit a CPU it is narrower than the paper's model, and all facts of a step share their negatives
under a softmax. Each inverse relation has its own DistMult vector.

    python examples/knowledge_graph.py --steps 1500
"""

import argparse
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import minidgl
from minidgl.data import FB15k237Dataset
from minidgl.nn import RelGraphConv

MESSAGES, TARGETS, NEGATIVES = 20_000, 6_000, 512  # facts, facts and entities, in each step


class Model(nn.Module):
    def __init__(self, num_nodes, num_rels, width=100):
        super().__init__()
        self.entities = nn.Parameter(0.3 * torch.randn(num_nodes, width))
        self.relations = nn.Parameter(0.3 * torch.randn(num_rels, width))
        blocks = {"regularizer": "bdd", "num_bases": width // 5}
        self.conv1 = RelGraphConv(width, width, num_rels, activation=torch.relu, **blocks)
        self.conv2 = RelGraphConv(width, width, num_rels, **blocks)
        self.dropout = nn.Dropout(0.2)

    def forward(self, facts):
        """A row for each entity, from messages along `facts`, `(facts, 3)`."""
        head, etype, tail = facts.T.contiguous()
        g = minidgl.graph((head, tail), num_nodes=len(self.entities))
        norm = minidgl.norm_by_dst(g)[:, None]
        h = self.conv1(g, self.entities, etype, norm)
        return self.dropout(self.conv2(g, h, etype, norm))

    def queries(self, z, facts):
        """Rows whose dot product with an entity's is its score as the tail of the fact."""
        return z.index_select(0, facts[:, 0]) * self.relations.index_select(0, facts[:, 1])


def both_ways(facts, num_rels):
    """`facts` and their inverses, so that predicting tails predicts heads too."""
    return torch.cat([facts, facts.flip(1) + torch.tensor([0, num_rels, 0])])


def train(model, facts, num_rels, steps, minutes):
    """Return the number of steps taken. The learning rate falls to 0 as steps or time run out."""
    optimizer, start = torch.optim.Adam(model.parameters(), fused=True), time.monotonic()
    targets = min(TARGETS, len(facts) // 2)
    for step in trange(steps, unit="step", leave=False, disable=None):
        left = 1 - max(step / steps, (time.monotonic() - start) / (60 * minutes))
        if left <= 0:
            return step
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, 2 * left)
        drawn = facts[torch.randperm(len(facts))[: targets + MESSAGES]]
        asked, z = both_ways(drawn[:targets], num_rels), model(both_ways(drawn[targets:], num_rels))
        queries, others = model.queries(z, asked), torch.randint(len(z), (NEGATIVES,))
        right = (queries * z.index_select(0, asked[:, 2])).sum(1)
        loss = F.softplus((queries @ z[others].T).logsumexp(1) - right).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return steps


@torch.no_grad()
def filtered_ranks(model, z, asked, true):
    """The rank of each asked fact's tail among the entities that are not `true` tails of it too.

    A tie counts as half.
    """
    # A graph with an edge from each (head, relation) to each of its true tails.
    count = len(model.relations)
    keys, source = (true[:, 0] * count + true[:, 1]).unique(return_inverse=True)
    answers = minidgl.heterograph({("question", "has", "answer"): (source, true[:, 2])})
    ranks = []
    for facts in asked.split(512):
        scores = model.queries(z, facts) @ z.T
        own = scores.gather(1, facts[:, 2:])
        questions = torch.searchsorted(keys, facts[:, 0] * count + facts[:, 1])
        rows = torch.repeat_interleave(answers.out_degrees(questions))
        scores[rows, answers.out_edges(questions)[1]] = -torch.inf
        ranks.append(1 + (scores > own).sum(1) + (scores == own).sum(1) / 2)
    return torch.cat(ranks)


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--steps", type=int, default=1500, help="how many steps to train for")
    parser.add_argument("--minutes", type=float, default=30, help="or how long, if that is less")
    args = parser.parse_args()
    if args.steps < 1 or args.minutes <= 0:
        parser.error(f"--steps is {args.steps} and --minutes {args.minutes}; both must be positive")
    try:
        data = FB15k237Dataset()
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(0)
    model, start = Model(data.num_nodes, 2 * data.num_rels), time.process_time()
    steps = train(model, torch.as_tensor(data.train), data.num_rels, args.steps, args.minutes)
    print(f"{steps} steps in {time.process_time() - start:.0f} s of CPU time")
    parts = [
        both_ways(torch.as_tensor(x), data.num_rels) for x in (data.train, data.valid, data.test)
    ]
    with torch.no_grad():
        z = model.eval()(parts[0])
    for name, asked in ("Validation", parts[1]), ("Test", parts[2]):
        ranks = filtered_ranks(model, z, asked, torch.cat(parts))
        hits = ", ".join(f"Hits@{k} {(ranks <= k).float().mean():.3f}" for k in (1, 3, 10))
        print(f"{name}: filtered MRR {(1 / ranks).mean():.3f}, {hits}")


if __name__ == "__main__":
    main()
