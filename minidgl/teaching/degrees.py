"""Slips in normalising by degree, found without looking at the layer's code.

Where every node has d neighbours, a wrong power of the degree is one factor, which scaling the
features undoes.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from minidgl.teaching.cases import Case
from minidgl.teaching.trial import Trial, run

EARLY = (
    "The degrees were taken before the self-loops were added, so each is 1 too small. Add the "
    "loops first, and then count."
)
ONE_END = (
    "Wrong normalisation: it divides by one end's degree, where the reference divides by the "
    "square root of each end's."
)
NO_ROOT = (
    "Wrong normalisation: a square root is missing. It divides by a degree where the reference "
    "divides by its square root, degree.pow(-0.5)."
)


def why_scaled(trial: Trial) -> str | None:
    """The slip in the degrees that explains why the layer differs from its reference, if any."""
    assert trial.reference is not None
    make, theirs = partial(trial.cases.make, undirected=True), partial(run, trial.reference)
    rings = [make(7, [(v, (v + i + 1) % 7) for v in range(7) for i in range(k)]) for k in (1, 2)]

    def undone_by(factor: Callable[[float], float]) -> bool:
        def ours(case: Case) -> Tensor:
            scale = factor(len(case.edges) / 7) ** (trial.hops or 1)
            return run(trial.layer, case._replace(x=case.x * scale))

        return trial.agree(ours, theirs, rings)

    if undone_by(lambda d: d / (d + 1)):
        return EARLY
    # The reference has square roots if node 0's row changes with the degree of its neighbour.
    pair, more = make(3, [(0, 1)]).looped(), make(3, [(0, 1), (1, 2)]).looped()
    if trial.agree(lambda _: theirs(pair)[:1], lambda _: theirs(more)[:1], [pair]):
        return None
    if undone_by(lambda d: 1):
        return ONE_END
    # Both roots or one; and the layer may add a self-loop of its own.
    slips = [lambda d: d, lambda d: d + 1, lambda d: d**0.5, lambda d: (d + 1) ** 0.5]
    return NO_ROOT if any(map(undone_by, slips)) else None
