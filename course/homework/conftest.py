"""Finds the answers to mark, and prints each homework's mark."""

import runpy
from collections import defaultdict
from pathlib import Path

import pytest

MARKS = defaultdict(dict)


def pytest_addoption(parser):
    parser.addoption("--answers", default=Path(__file__).parent, help="the folder to mark")


@pytest.fixture
def answers(request):
    """The names in the student's file. A test `test_hw1_...` reads `hw1_*.py`."""
    _, homework, task = request.node.name.split("_", 2)
    MARKS[homework][task] = 0  # stays so if the file is missing, or fails to load
    found = list(Path(request.config.getoption("answers")).glob(f"{homework}_*.py"))
    if len(found) != 1:
        pytest.fail(f"Expected one file {homework}_*.py, but found {len(found)}.", pytrace=False)
    try:
        return runpy.run_path(str(found[0]))
    except SystemExit:  # which would take the other homeworks with it
        pytest.fail(f"{found[0].name} calls exit() as it loads.", pytrace=False)


@pytest.fixture
def mark(request):
    """A function that notes a report's mark, and fails the test unless that is 1."""

    def note(report):
        _, homework, task = request.node.name.split("_", 2)
        MARKS[homework][task] = report.mark
        if not report:
            pytest.fail(str(report), pytrace=False)

    return note


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("marks")
    for homework, tasks in MARKS.items():
        each = ", ".join(f"{task} {mark:g}" for task, mark in tasks.items())
        terminalreporter.line(f"{homework}: {sum(tasks.values()) / len(tasks):.0%} ({each})")
