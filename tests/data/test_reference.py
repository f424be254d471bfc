"""The most used data sets, readers and loaders explain each argument, and their examples hold."""

import doctest
import inspect
import os
from pathlib import Path

import pytest

import minidgl
from minidgl import data, dataloading, sampling

NEED_FILES = {data.CoraGraphDataset: "planetoid", data.TUDataset: "tu", data.GINDataset: "gin"}
MOST_USED = [
    *NEED_FILES,
    *(data.DGLDataset, data.KarateClubDataset, minidgl.from_tables),
    *(minidgl.save_graphs, minidgl.load_graphs, minidgl.to_block, sampling.random_walk),
    *(dataloading.DataLoader, dataloading.GraphDataLoader, dataloading.NeighborSampler),
    *(dataloading.MultiLayerFullNeighborSampler, dataloading.as_edge_prediction_sampler),
    dataloading.negative_sampler.Uniform,
]


@pytest.mark.parametrize("used", MOST_USED, ids=lambda used: used.__name__)
def test_each_argument_is_explained_and_there_is_an_example(used):
    text, _, example = used.__doc__.partition(">>>")
    names = inspect.signature(used).parameters.keys() - {"kwargs"}
    assert example and not [x for x in names if f"`{x}`" not in text and f" {x}: " not in text]


@pytest.mark.parametrize("dataset", NEED_FILES, ids=NEED_FILES.get)
def test_the_examples_that_doctest_skips_hold_where_there_are_files(dataset):
    if not Path(os.environ.get("MINIDGL_DATA", "absent"), NEED_FILES[dataset]).is_dir():
        pytest.skip(f"needs {NEED_FILES[dataset]}/ in the folder that MINIDGL_DATA names")
    text = dataset.__doc__.replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(text, dict(vars(data)), "example", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 2)
