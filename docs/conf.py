"""Build the manual with `sphinx-build -W docs docs/_build`. It needs no network."""

import glmkit

project = "glmkit"
version = release = glmkit.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
# Quotes and dashes in the text are often R's or Python's syntax.
smartquotes = False

# A name in single backticks in a docstring is code, and a link if the reference has it.
default_role = "py:obj"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_member_order = "groupwise"
# The docstrings give the types in words.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"glmkit {release}"
html_show_copyright = False
html_copy_source = False
