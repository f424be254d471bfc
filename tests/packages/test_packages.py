"""Published packages, unedited, give the same values and gradients under the alias as on DGL."""

import os

import pytest
import torch

from tests.packages.launch import PROGRAMS, PYTHON, launch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (PYTHON.exists() or os.environ.get("CI")), reason="needs `make .venv-packages/.done`"
    ),
]


def differences(ours, theirs):
    """The tensors that differ by more than float32's rounding explains."""
    if ours.keys() != theirs.keys():
        yield f"only one has {ours.keys() ^ theirs.keys()}"
    # A gradient that is 0 in theory, such as a bias's before batch norm, is all rounding error.
    largest = max((x.abs().max() for name, x in theirs.items() if "gradient" in name), default=0)
    for name in sorted(ours.keys() & theirs.keys()):
        a, b = ours[name], theirs[name]
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            yield f"{name} is {a.shape} {a.dtype}, not {b.shape} {b.dtype}"
        elif name.startswith(("output", "gradient")):
            allowed = 2e-4 * b.abs().max() + 5e-6 * largest * name.startswith("gradient")
            if not (a - b).abs().max() <= allowed:
                yield f"{name} is off by {(a - b).abs().max():.2g}, where {allowed:.2g} is allowed"
        elif not torch.equal(a, b):
            yield f"{name} differs"


@pytest.mark.parametrize(
    ("program", "cases"), [("molecules", 20), ("materials", 7), ("loaders", 4)]
)
def test_the_same_results_as_on_dgl(program, cases, tmp_path):
    launch(PROGRAMS / "results.py", program, "theirs", alias=False, cwd=tmp_path)
    launch(PROGRAMS / "results.py", program, "ours", "theirs", alias=True, cwd=tmp_path)
    ours, theirs = torch.load(tmp_path / "ours"), torch.load(tmp_path / "theirs")
    assert (ours.pop("by"), theirs.pop("by")) == ("minidgl.graph", "dgl.heterograph")
    assert len(ours) == len(theirs) == cases
    faults = []
    for case in theirs:
        raised = [x[case] for x in (theirs, ours) if isinstance(x[case], str)]
        faults += [f"{case}: {x}" for x in raised or differences(ours[case], theirs[case])]
    assert not faults, "\n".join(faults)


def test_the_comparison_sees_a_difference():
    x = torch.tensor([1.0, 2.0])
    assert not list(differences({"gradient": x * 1.00001}, {"gradient": x}))
    for wrong in x * 1.001, x.double(), x[None], x * torch.nan:
        assert list(differences({"gradient": wrong}, {"gradient": x}))


@pytest.mark.parametrize("kind", ["nodes", "graphs"])
def test_lightning_shares_each_epoch_among_its_ranks(kind, tmp_path):
    launch(PROGRAMS / "lightning_ddp.py", kind, "rank", alias=True, cwd=tmp_path)
    first, second = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert first["by"] == second["by"] == "minidgl.graph"
    for mine, yours in zip(first["seen"], second["seen"]):
        assert len(mine) == 20 and sorted(mine + yours) == list(range(40))
    assert first["seen"][0] != first["seen"][1]  # shuffled anew
    torch.testing.assert_close(first["weights"], second["weights"])
