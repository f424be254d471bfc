"""LightGCN (He et al., 2020) on Gowalla, with the paper's settings.

Users and items are embeddings, smoothed over the graph of check-ins; a score is a dot product.

    python examples/lightgcn.py --epochs 20 --checkpoint lightgcn.pt

Stop it at any time: the same command goes on from the last epoch that was saved.
"""

import argparse
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from tqdm import tqdm

import minidgl
from minidgl.data import GowallaDataset
from minidgl.nn import LightGCN

WIDTH, HOPS, BATCH, L2, TOP = 64, 3, 2048, 1e-4, 20


def triples(g, num_users):
    """An epoch of rows (user, an item of theirs, an item not theirs), drawn as the authors do."""
    users = torch.randint(num_users, (g.num_edges() // 2,), device=g.device)
    walks = minidgl.sampling.random_walk(g, users, length=1)[0]
    users, liked = walks[walks[:, 1] >= 0].T
    others, redo = torch.empty_like(users), torch.arange(len(users), device=g.device)
    while len(redo):
        others[redo] = torch.randint_like(redo, num_users, g.num_nodes())
        redo = redo[g.has_edges_between(users[redo], others[redo])]
    return torch.stack([users, liked, others], 1)


def loss_of(smoothed, embeddings, batch):
    """BPR, plus L2 on the batch's own embeddings."""
    user, liked, other = F.embedding(batch, smoothed).unbind(1)
    # A sparse gradient adds to these few rows, without first making zeros for all the others.
    own = F.embedding(batch, embeddings, sparse=True)
    ranking = F.softplus((user * (other - liked)).sum(1)).mean()
    return ranking + L2 / 2 * own.square().sum() / len(batch)


@torch.no_grad()
def evaluate(g, smoothed, num_users, test_pairs):
    """Recall and NDCG of each user's best items, among those that the user has not trained on."""
    test = minidgl.graph((test_pairs[0], test_pairs[1] + num_users), num_nodes=g.num_nodes())
    test, gains = test.to(g.device), 1 / torch.arange(2, TOP + 2, device=g.device).log2()
    recall, ndcg = [], []
    for users in tqdm(test_pairs[0].unique().split(128), "ranking", leave=False, disable=None):
        users = users.to(g.device)
        scores = smoothed[users] @ smoothed[num_users:].T
        u, seen = g.out_edges(users)
        scores[torch.searchsorted(users, u), seen - num_users] = -torch.inf
        best = scores.topk(TOP).indices + num_users
        hits = test.has_edges_between(users.repeat_interleave(TOP), best.flatten()).view(-1, TOP)
        wanted = test.out_degrees(users)
        recall.append(hits.sum(1) / wanted)
        ndcg.append((hits * gains).sum(1) / gains.cumsum(0)[wanted.clamp(max=TOP) - 1])
    return torch.cat(recall).mean().item(), torch.cat(ndcg).mean().item()


def train(g, num_users, test_pairs, epochs, checkpoint=None, test_every=5):
    """Train up to epoch `epochs`, and return the embeddings."""
    torch.manual_seed(0)
    embeddings = torch.nn.Parameter(0.1 * torch.randn(g.num_nodes(), WIDTH, device=g.device))
    optimizer, model, done = torch.optim.Adam([embeddings], 1e-3, fused=True), LightGCN(HOPS), 0
    if checkpoint and checkpoint.exists():
        done, embeddings.data, state = torch.load(checkpoint, map_location=g.device)
        optimizer.load_state_dict(state)
        print(f"Resuming after epoch {done}.")
    for epoch in range(done + 1, epochs + 1):
        torch.manual_seed(epoch)  # so that a resumed run equals one that never stopped
        batches, total = triples(g, num_users).split(BATCH), 0
        for batch in tqdm(batches, f"epoch {epoch}", unit="step", leave=False, disable=None):
            loss = loss_of(model(g, embeddings), embeddings, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        report = f"epoch {epoch}: loss {total / len(batches):.4f}"
        if epoch % test_every == 0 or epoch == epochs:
            recall, ndcg = evaluate(g, model(g, embeddings), num_users, test_pairs)
            report += f", Recall@{TOP} {recall:.4f}, NDCG@{TOP} {ndcg:.4f}"
        print(report, flush=True)
        if checkpoint:  # written aside and then renamed, so that a crash cannot leave half of it
            torch.save((epoch, embeddings.data, optimizer.state_dict()), f"{checkpoint}.tmp")
            Path(f"{checkpoint}.tmp").replace(checkpoint)
    return embeddings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5, help="the epoch to stop after")
    parser.add_argument("--test-every", type=int, default=5, help="epochs between rankings")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    parser.add_argument("--device", default="cpu", help="a torch device, such as cuda")
    args = parser.parse_args()
    if min(args.epochs, args.test_every) < 1:
        parser.error("--epochs and --test-every must be 1 or more")
    if args.checkpoint and not args.checkpoint.parent.is_dir():
        parser.error(f"--checkpoint is in {args.checkpoint.parent}, which is not a folder")
    try:
        data = GowallaDataset()
    except minidgl.DGLError as error:
        sys.exit(f"error: {error}")
    g = data[0].to(args.device)
    train(g, data.num_users, data.test_pairs, args.epochs, args.checkpoint, args.test_every)
