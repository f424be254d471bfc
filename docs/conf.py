"""The site's settings. Build it with `sphinx-build docs site`, and open site/index.html."""

import sys
from pathlib import Path

HOOKS = Path(__file__).parent / "hooks"
sys.path.insert(0, str(HOOKS))

project = html_title = "minidgl"
extensions = ["myst_parser", "sphinx_copybutton", "lessons", "reference", "pages"]
exclude_patterns = ["hooks"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False  # "$5 or $6" is no formula
myst_heading_anchors = 4
smartquotes = False  # or --flag would get a dash

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = [str(HOOKS / "static")]
html_css_files, html_js_files = ["site.css"], ["search.js"]
html_show_copyright = html_copy_source = html_domain_indices = False
html_show_search_summary = False  # it would fetch each page, which a page on disk may not
toc_object_entries_show_parents = "hide"
copybutton_exclude = ".gp, .go"  # prompts and output
