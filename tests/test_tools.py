"""The scripts that `make lint` runs."""

from tools import line_budget, python_blocks

SOURCE = '''"""A docstring
of two lines."""

# a comment
x = [  # and another
    """a string
    that is data""",
]


def f():
    """Its docstring."""
    return x
'''


def test_only_code_counts():
    assert line_budget.code_lines(SOURCE) == 6


def test_one_line_over_the_budget_fails(tmp_path):
    (tmp_path / "part").mkdir()
    for name in "a.py", "part/b.py":
        (tmp_path / name).write_text(SOURCE)
    assert [line_budget.main(tmp_path, budget) for budget in (12, 11)] == [0, 1]


def test_python_blocks_keep_their_line_numbers():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n```python\nb = a\n```\n"
    assert python_blocks.script(page).splitlines() == ["", "", "a = 1", *[""] * 5, "b = a", ""]
