"""Sphinx's settings."""

from importlib import metadata
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

from helpers.runner.pages import mathml

project = html_title = "conceptbook"
release = metadata.version("conceptbook")
extensions = ["myst_parser", "sphinx_copybutton"]

myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 4
myst_dmath_double_inline = True  # as in Jupyter, an equation needs no blank lines around it
myst_dmath_allow_labels = False
smartquotes = False  # they would turn --preset into a dash, and curl the quotes of "fastcav"
highlight_language = "text"
maximum_signature_line_length = 400
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # a browser does not let a page on disk fetch another
html_search_scorer = str(Path(__file__).with_name("ranking.js"))
html_math_renderer = "mathml"  # which browsers draw by themselves, whereas MathJax comes from the network


def write_maths(writer: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    formula = mathml(node.astext(), block=isinstance(node, nodes.math_block))
    if not formula.startswith("<math"):
        logging.getLogger(__name__).warning("This cannot be turned into MathML: %s", node.astext(), location=node)
    writer.body.append(formula)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_maths, None), (write_maths, None))
