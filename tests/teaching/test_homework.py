"""The homeworks, marked as a teacher would: by pytest, in a copy of their folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "course/homework", tmp_path / "homework")


def marks(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    found = {name: int(mark) for name, mark in re.findall(r"^(hw\d): (\d+)%", done.stdout, re.M)}
    assert (done.returncode == 0) == (set(found.values()) == {100}), done.stdout
    return found, done.stdout


def test_the_solutions_get_full_marks(folder):
    found, text = marks(folder, "--answers=solutions")
    assert found == {"hw1": 100, "hw2": 100, "hw3": 100}, text


def test_the_blanks_get_none(folder):
    found, text = marks(folder)
    assert found == {"hw1": 0, "hw2": 0, "hw3": 0} and "Not started" in text


def test_slips_get_partial_marks_and_a_broken_file_none(folder):
    for name, right, wrong in [
        ("hw1_messages", "def largest_rise(g, x):", "def largest_rise(g, x)"),
        ("hw2_convolutions", "** -0.5", "** -1.0"),
        ("hw3_attention", 'minidgl.softmax_nodes(g, "score")', "self.gate(x).softmax(0)"),
    ]:
        text = (folder / f"solutions/{name}.py").read_text(encoding="utf-8")
        (folder / f"{name}.py").write_text(text.replace(right, wrong), encoding="utf-8")
    found, text = marks(folder)
    assert found == {"hw1": 0, "hw2": 70, "hw3": 65} and "square root is missing" in text, text


@pytest.mark.parametrize(
    ("ending", "mark"),
    [
        ("raise SystemExit", 0),
        (
            "def largest_rise(g, x, right=largest_rise):\n"
            "    if g.has_zero_in_degree:\n"
            "        raise __import__('minidgl').DGLError('There are 0-in-degree nodes')\n"
            "    return right(g, x)",
            97,
        ),
    ],
)
def test_an_exit_or_a_refusal_costs_its_own_homework(folder, ending, mark):
    with (folder / "solutions/hw1_messages.py").open("a", encoding="utf-8") as file:
        file.write(f"\n{ending}\n")
    found, text = marks(folder, "--answers=solutions")
    assert found == {"hw1": mark, "hw2": 100, "hw3": 100}, text
