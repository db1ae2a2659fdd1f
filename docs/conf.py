"""Build the manual with `sphinx-build -W docs docs/_build`. It needs no network."""

import glmkit

project = "glmkit"
version = release = glmkit.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
# Dashes only, because quotes in the text are often R's or Python's syntax.
smartquotes_action = "D"

# A name in single backticks in a docstring is code, and a link if the reference has it.
default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_member_order = "groupwise"
# The docstrings give the types in words.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
# Keeps the underscore of names such as `fit_`.
strip_signature_backslash = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"glmkit {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]


def give_properties_no_type(app, what, name, obj, options, lines):
    """Napoleon takes whatever precedes the first colon in a property's docstring for its type."""
    if what in ("property", "attribute") and lines:
        lines[0] = f": {lines[0]}"


def setup(app):
    app.connect("autodoc-process-docstring", give_properties_no_type, priority=400)
