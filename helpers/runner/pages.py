"""Turn a notebook or Markdown into HTML that asks nothing of any network.

Run folders and reports get whole pages. The manual's site takes its code cells and its formulas from here.
"""

import base64
import re
from collections.abc import Mapping
from html import escape, unescape
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, tostring

import pygments
from bs4 import BeautifulSoup
from latex2mathml.converter import convert_to_element
from nbconvert.filters import ansi2html
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from helpers.base.files import write_bytes

# An output of a user's own notebook may name a script or a picture on the web. The browser then does not fetch it.
_POLICY = "default-src 'self' file: data: blob: 'unsafe-inline' 'unsafe-eval'"
_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #222; background: #fff; overflow-wrap: break-word }
:root { color-scheme: light dark } img { background: #fff }
main { max-width: 60rem; margin: 2rem auto; padding: 0 1rem } h1, h2, h3 { line-height: 1.25 } h2 { margin-top: 2.2rem }
img { max-width: 100%; height: auto } code, pre { font: 13px/1.4 ui-monospace, Menlo, Consolas, monospace }
pre { margin: 0; padding: .6rem; overflow-x: auto } .highlight, .text > pre { margin: .8rem 0; background: #8881 }
:not(pre) > code { font-size: .875em; background: #8882; padding: 0 .2em } .stderr, .error { background: #e5533c1a }
.stderr { white-space: pre-wrap }
.output { margin: .8rem 0; overflow-x: auto } .text table { display: block; overflow-x: auto }
table { border-collapse: collapse; border: 0; font-size: 14px } .dataframe td, .dataframe th { text-align: right }
th, td { border: 0; border-bottom: 1px solid #8885; padding: .25rem .6rem; text-align: left; vertical-align: top }
details { margin: .8rem 0 } summary { opacity: .75; font-size: 14px; cursor: pointer }
blockquote { margin: 1rem 0; padding: .1rem 1rem; border-left: 4px solid #0173b2; background: #0173b214 }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", "DejaVu Math TeX Gyre", math }
[mathvariant^=bold] { font-weight: bold }
.equation { display: block; margin: .6rem 0; padding: .4rem 0; overflow: auto hidden }
mtd { padding: .2em .3em } mtd[columnalign=left] { text-align: left; text-align: -webkit-left }
mtd[columnalign=right] { text-align: right; text-align: -webkit-right }
"""
_DARK_STYLE = "body { color: #e2e4e7; background: #16181b } .highlight { background: #8882 }"
_PICTURES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")


def write_notebook_page(notebook: NotebookNode, page: Path) -> None:
    was_run = any("injected-parameters" in tags_of(cell) for cell in notebook.cells)
    _write(page, [cell_html(cell, was_run) for cell in notebook.cells])


def write_markdown_page(text: str, page: Path) -> None:
    _write(page, [_markdown_html(text)])


def _write(page: Path, parts: list[str]) -> None:
    light_code = HtmlFormatter().get_style_defs(".highlight")
    dark_code = HtmlFormatter(style="github-dark").get_style_defs(".highlight")
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{escape(page.stem)}</title>',
        f'<style media="not all and (prefers-color-scheme: dark)">{light_code}</style>',
        f'<style media="(prefers-color-scheme: dark)">{dark_code}</style>',
        f"<style>{_STYLE}@media (prefers-color-scheme: dark) {{ {_DARK_STYLE} }}</style><main>",
        *parts,
        "</main></html>\n",
    ]
    write_bytes(page, "\n".join(lines).encode(errors="replace"))


# Cells


def cell_html(cell: NotebookNode, was_run: bool = False) -> str:
    """A cell's source, folded if Jupyter hides it, and its outputs. `was_run` says that a run set the parameters."""
    if cell.cell_type == "markdown":
        source = _with_attachments(_markdown_html(cell.source), cell.get("attachments", {}))
    elif cell.cell_type == "code":
        source = code_html(cell.source)
    else:
        source = f"<pre>{escape(cell.source)}</pre>"
    if label := _label_if_folded(cell, was_run):
        source = folded(label, source)
    return source + outputs_html(cell)


def outputs_html(cell: NotebookNode) -> str:
    if cell.get("outputs"):
        cell, _ = CoalesceStreamsPreprocessor().preprocess_cell(cell, {}, 0)  # a progress bar leaves only its last line
    return "".join(f'<div class="output">{_output_html(output)}</div>' for output in cell.get("outputs", []))


def code_html(code: str) -> str:
    return pygments.highlight(code, PythonLexer(), HtmlFormatter())


def folded(label: str, content: str) -> str:
    return f"<details><summary>{label}</summary>{content}</details>"


def tags_of(cell: Mapping[str, Any]) -> list[str]:
    return cell["metadata"].get("tags", [])


def _label_if_folded(cell: NotebookNode, was_run: bool) -> str | None:
    tags = tags_of(cell)
    if "injected-parameters" in tags:
        return "The settings that this run used"
    if "parameters" in tags and was_run:
        return "The default settings, which the next cell replaces"
    if not cell.metadata.get("jupyter", {}).get("source_hidden"):
        return None
    if "parameters" in tags:
        return "The settings"
    return "The code" if cell.cell_type == "code" else "The text"


def _output_html(output: NotebookNode) -> str:
    if output.output_type == "stream":
        return f'<pre class="{escape(output.name)}">{ansi2html(output.text)}</pre>'
    if output.output_type == "error":
        traceback = "\n".join(output.traceback)
        return f'<pre class="error">{ansi2html(traceback)}</pre>'

    # An output comes in several forms, of which the richest is shown.
    forms = output.data
    if "text/html" in forms:
        return forms["text/html"]
    for kind in ("text/markdown", "text/latex"):
        if kind in forms:
            return _markdown_html(forms[kind])
    if address := _picture_address(forms):
        return f'<img src="{address}" alt="{escape(_alt_text(output))}">'
    return f"<pre>{ansi2html(forms.get('text/plain', ''))}</pre>"


def _alt_text(output: NotebookNode) -> str:
    """`Run.show` leaves it where IPython's `Image` does."""
    given = [output.metadata.get(kind, {}).get("alt") for kind in _PICTURES]
    return str(next(filter(None, given), "A figure that the code above drew"))


def _with_attachments(html: str, attachments: dict[str, dict[str, str]]) -> str:
    def embedded(found: re.Match[str]) -> str:
        forms = attachments.get(unquote(found[1]), {})
        return f'src="{_picture_address(forms) or "data:,"}"'

    return re.sub('src="attachment:(.*?)"', embedded, html)


def _picture_address(forms: dict[str, str]) -> str | None:
    """An address that holds the picture itself."""
    for kind in _PICTURES:
        if kind in forms:
            # A notebook stores SVG as text, and the others in base 64, perhaps over several lines.
            stored = forms[kind]
            encoded = base64.b64encode(stored.encode()).decode() if "<" in stored else "".join(stored.split())
            return f"data:{kind};base64,{quote(encoded, safe='+/=')}"
    return None


# Markdown


def _markdown_html(text: str) -> str:
    return f'<div class="text">{MarkdownWithMath(_Renderer(escape=False)).render(text)}</div>'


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


# Formulas, as MathML, which a browser draws with no script

# What the converter lacks or draws badly, and another way to write it.
_SYNONYMS = {
    r"\{aligned\}": "{align*}",
    r"\\(arg|Pr)(?![a-zA-Z])": r"\\operatorname{\1}",
    r"\\[lr]Vert(?![a-zA-Z])": r"\\|",
    r"\\[lr]vert(?![a-zA-Z])": "|",
    r"\\(math[a-z]+) ([a-zA-Z])": r"\\\1{\2}",
    r"\\mathrm\{(\w)\}": r"\\text{\1}",
}


def mathml(latex: str, block: bool = False) -> str:
    """A formula that cannot be converted is shown as it was written."""
    source = latex
    for pattern, synonym in _SYNONYMS.items():
        source = re.sub(pattern, synonym, source)
    try:
        formula = convert_to_element(source, display="block" if block else "inline")
    except Exception:  # the converter's errors share no narrower class
        return _as_written(latex)
    for element in list(formula.iter()):
        element.text = unescape(element.text or "")  # the converter writes symbols as &#x3B1;
        if element.tag != "mtext" and element.text.startswith("\\") and len(element.text) > 1:  # an unknown command
            return _as_written(latex)
        _adjust(element)
    formula.set("alttext", latex)
    return tostring(formula, encoding="unicode", short_empty_elements=False)


def _as_written(latex: str) -> str:
    return f'<code class="latex">{escape(latex)}</code>'


def _adjust(element: Element) -> None:
    """Where a browser's own spacing or stretching would mislead."""
    text = element.text or ""
    if element.tag == "mo" and text in ("|", "‖", "/", "∇"):  # otherwise |a| + |b| reads as |a | + | b|
        element.attrib |= {"lspace": "0", "rspace": "0"}
    elif element.tag in ("mi", "mo") and re.fullmatch("[a-zA-Z]{2,}", text) and "mathvariant" not in element.attrib:
        element.tag = "mo"  # a function such as log, which needs a little room on each side
        element.attrib |= {"lspace": "0.1em", "rspace": "0.15em"}
    elif element.tag in ("msup", "msub", "msubsup") and len(element) and "minsize" in element[0].attrib:
        row = Element("mrow")  # a \Big) with a power stays small in Chromium, unless it has a neighbour
        row.extend([Element("mi"), element[0]])
        element[0] = row
    elif element.tag == "munder" and len(element) == 2 and unescape(element[-1].text or "") == "⏟":
        element[-1].text = ""  # Chromium stretches a brace under only part of what it spans
        element[0].set("style", "border-bottom: 1px solid; border-radius: 0 0 .4em .4em; padding: 0 .2em .3em")
