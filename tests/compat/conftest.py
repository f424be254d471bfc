# The programs run as processes. The alias changes a whole process, so test_alias.py starts one
# for the tests in aliased/: `python -m minidgl run -m pytest tests/compat/aliased`.
collect_ignore = ["programs", "aliased"]
