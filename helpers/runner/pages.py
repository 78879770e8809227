"""A notebook or a Markdown file as one HTML page, which asks nothing of any network."""

import base64
import re
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pygments
from bs4 import BeautifulSoup
from nbconvert.filters import ansi2html
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from helpers.base.files import atomic
from helpers.runner.maths import mathml

# An output of a user's own notebook may name a script or a picture on the web. The browser then does not fetch it.
_POLICY = "default-src 'self' file: data: blob: 'unsafe-inline' 'unsafe-eval'"
_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #222; background: #fff; overflow-wrap: break-word }
main { max-width: 60rem; margin: 2rem auto; padding: 0 1rem } h1, h2, h3 { line-height: 1.25 } h2 { margin-top: 2.2rem }
img { max-width: 100%; height: auto } code, pre { font: 13px/1.4 ui-monospace, Menlo, Consolas, monospace }
pre { margin: 0; padding: .6rem; overflow-x: auto } .highlight, .text > pre { margin: .8rem 0; background: #f6f7f8 }
:not(pre) > code { font-size: .875em; background: #f1f2f4; padding: 0 .2em } .stderr, .error { background: #fdf0ee }
.output { margin: .8rem 0; overflow-x: auto } .text table { display: block; overflow-x: auto }
table { border-collapse: collapse; border: 0; font-size: 14px } .dataframe td, .dataframe th { text-align: right }
th, td { border: 0; border-bottom: 1px solid #ddd; padding: .25rem .6rem; text-align: left; vertical-align: top }
details { margin: .8rem 0 } summary { color: #555; font-size: 14px; cursor: pointer }
blockquote { margin: 1rem 0; padding: .1rem 1rem; border-left: 4px solid #0173b2; background: #f2f7fb }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", "DejaVu Math TeX Gyre", math }
.equation { display: block; margin: .6rem 0; padding: .4rem 0; overflow: auto hidden }
mtd { padding: .2em .3em } mtd[columnalign=left] { text-align: left; text-align: -webkit-left }
mtd[columnalign=right] { text-align: right; text-align: -webkit-right }
"""
_PICTURES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")


class _Renderer(IPythonRenderer):
    """Jupyter's Markdown, with its mathematics converted."""

    def inline_math(self, body: str) -> str:
        return mathml(body)

    def block_math(self, body: str) -> str:
        return f'<span class="equation">{mathml(body, block=True)}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(body if name.startswith("equation") else rf"\begin{{{name}}}{body}\end{{{name}}}")

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        """Named as Jupyter names it, by its text with any formula as it was written."""
        words = BeautifulSoup(f"<p>{text}</p>", "html.parser")
        for formula in words.select("math"):
            formula.replace_with(f"${formula['alttext']}$")
        return f'<h{level} id="{escape(words.get_text().replace(" ", "-"))}">{text}</h{level}>\n'

    def image(self, text: str, url: str, title: str | None = None) -> str:
        words = escape(BeautifulSoup(f"<p>{text}</p>", "html.parser").get_text())
        if re.match("(https?:)?//", url):
            return f'<a href="{escape(url)}">{words or escape(url)}</a>'
        return f'<img src="{escape(url)}" alt="{words}">'


def write_notebook_page(notebook: NotebookNode, page: Path) -> None:
    was_run = any("injected-parameters" in cell.metadata.get("tags", []) for cell in notebook.cells)
    _write(page, [_cell(cell, was_run) for cell in notebook.cells])


def write_markdown_page(text: str, page: Path) -> None:
    _write(page, [_markdown(text)])


def _write(page: Path, parts: list[str]) -> None:
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{escape(page.stem)}</title>',
        f"<style>{HtmlFormatter().get_style_defs('.highlight')}{_STYLE}</style><main>",
    ]
    with atomic(page) as partial:
        partial.write_bytes("\n".join([*head, *parts, "</main></html>\n"]).encode(errors="replace"))


def _cell(cell: NotebookNode, was_run: bool) -> str:
    if cell.cell_type == "markdown":
        source = _with_attachments(_markdown(cell.source), cell.get("attachments", {}))
    elif cell.cell_type == "code":
        source = pygments.highlight(cell.source, PythonLexer(), HtmlFormatter())
    else:
        source = f"<pre>{escape(cell.source)}</pre>"
    if label := _label_if_folded(cell, was_run):
        source = f"<details><summary>{label}</summary>{source}</details>"
    if cell.get("outputs"):
        cell, _ = CoalesceStreamsPreprocessor().preprocess_cell(cell, {}, 0)
    return source + "".join(f'<div class="output">{_output(output)}</div>' for output in cell.get("outputs", []))


def _label_if_folded(cell: NotebookNode, was_run: bool) -> str | None:
    tags = cell.metadata.get("tags", [])
    if "injected-parameters" in tags:
        return "The settings that this run used"
    if "parameters" in tags and was_run:
        return "The default settings, which the next cell replaces"
    if not cell.metadata.get("jupyter", {}).get("source_hidden"):
        return None
    if "parameters" in tags:
        return "The settings"
    return "The code" if cell.cell_type == "code" else "The text"


def _output(output: NotebookNode) -> str:
    if output.output_type == "stream":
        return f'<pre class="{escape(output.name)}">{ansi2html(output.text)}</pre>'
    if output.output_type == "error":
        traceback = "\n".join(output.traceback)
        return f'<pre class="error">{ansi2html(traceback)}</pre>'
    data = output.data
    if "text/html" in data:
        return data["text/html"]
    for kind in ("text/markdown", "text/latex"):
        if kind in data:
            return _markdown(data[kind])
    if address := _picture(data):
        widths = [output.metadata[kind].get("width") for kind in _PICTURES if kind in output.metadata]
        width = f' width="{escape(str(widths[0]))}"' if any(widths) else ""
        return f'<img src="{address}" alt="A figure that the code above drew"{width}>'
    return f"<pre>{ansi2html(data.get('text/plain', ''))}</pre>"


def _markdown(text: str) -> str:
    return f'<div class="text">{MarkdownWithMath(_Renderer(escape=False)).render(text)}</div>'


def _with_attachments(html: str, attachments: dict[str, dict[str, str]]) -> str:
    def embedded(found: re.Match[str]) -> str:
        return f'src="{_picture(attachments.get(unquote(found[1]), {})) or "data:,"}"'

    return re.sub('src="attachment:(.*?)"', embedded, html)


def _picture(data: dict[str, str]) -> str | None:
    """An address that holds the picture itself. A notebook stores SVG as text, and the others in base 64."""
    for kind in _PICTURES:
        if kind in data:
            encoded = base64.b64encode(data[kind].encode()).decode() if "<" in data[kind] else data[kind]
            return f"data:{kind};base64,{quote(''.join(encoded.split()), safe='+/=')}"
    return None
