"""Programs written for DGL, unedited, under `python -m minidgl run`."""

import pytest

from tests.compat.launch import PUBLISHED, STYLES, cora_files, dgl_environment, launch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not cora_files(), reason="needs the Cora files in MINIDGL_DATA"),
]


@pytest.mark.parametrize("style", STYLES)
def test_a_few_epochs_end_where_they_do_on_dgl(style, dgl, tmp_path):
    args = [*PUBLISHED, "--epochs", "3"]
    ours, theirs = launch(style, *args), launch(style, *args, on_dgl=dgl_environment(tmp_path))
    assert list(ours) == list(theirs) == list(PUBLISHED)
    if style == "today":  # GATConv draws its attention dropout in its own way
        del ours["gat"], theirs["gat"]
    for name in ours:
        assert ours[name][1] == pytest.approx(theirs[name][1], rel=1e-4), name


def test_whole_runs_come_near_the_published_accuracy():
    models = ["gcn", "sgc", "lp", "gat"]  # the quick ones, and the one left out above
    found = launch("today", *models)
    for name in models:
        assert found[name][0] > PUBLISHED[name] - 2, name  # one seed, against a typical figure
