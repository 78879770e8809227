"""From LaTeX to MathML, which a browser draws with no script and no network."""

import html
import re
import unicodedata
from contextlib import suppress
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element

# What the converter lacks or draws badly, and another way to write it.
_SYNONYMS = {
    r"\{aligned\}": "{align*}",
    r"\\(arg|Pr)(?![a-zA-Z])": r"\\operatorname{\1}",
    r"\\[lr]Vert(?![a-zA-Z])": r"\\|",
    r"\\[lr]vert(?![a-zA-Z])": "|",
    r"\\mathrm\{(\w)\}": r"\\text{\1}",
}
# Unicode's words for each of MathML's fonts.
_FONTS = {
    "bold": "BOLD",
    "bold-italic": "BOLD ITALIC",
    "double-struck": "DOUBLE-STRUCK",
    "fraktur": "FRAKTUR",
    "monospace": "MONOSPACE",
    "sans-serif": "SANS-SERIF",
    "script": "SCRIPT",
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
        element.text = html.unescape(element.text or "")  # the converter writes symbols as &#x3B1;
        if element.tag != "mtext" and element.text.startswith("\\") and len(element.text) > 1:  # an unknown command
            return _as_written(latex)
        _adjust(element)
        _set_font(element)
    formula.set("alttext", latex)
    return tostring(formula, encoding="unicode", short_empty_elements=False)


def _as_written(latex: str) -> str:
    return f'<code class="latex">{html.escape(latex)}</code>'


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
    elif element.tag == "munder" and len(element) == 2 and html.unescape(element[-1].text or "") == "⏟":
        element[-1].text = ""  # Chromium stretches a brace under only part of what it spans
        element[0].set("style", "border-bottom: 1px solid; border-radius: 0 0 .4em .4em; padding: 0 .2em .3em")


def _set_font(element: Element) -> None:
    """Chromium ignores `mathvariant`, so a bold x has to be the character that Unicode has for it."""
    if font := _FONTS.get(element.get("mathvariant", "")):
        element.text = "".join(_styled(letter, font) for letter in element.text or "")
        del element.attrib["mathvariant"]


def _styled(letter: str, font: str) -> str:
    name = " ".join(word for word in unicodedata.name(letter, "").split() if word not in ("LATIN", "GREEK", "LETTER"))
    for styled in (f"MATHEMATICAL {font} {name}", f"{font} {name}"):  # older ones, such as the reals' R, lack the word
        with suppress(KeyError):
            return unicodedata.lookup(styled)
    return letter
