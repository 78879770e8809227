"""An audit as one page: the findings in sentences, a plot, the pictures, and the method."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image

from helpers.base.files import html_mark
from helpers.plots.style import printable
from helpers.plots.tables import VERDICT_COLOURS, reliance

KIND = "conceptbook audit page"
_STYLE = """
.audit { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff }
.audit { max-width: 60rem; margin: auto; padding: 1rem }
.audit small, .audit figcaption { color: #555; font-size: 12px } .audit img { max-width: 100% }
.audit ul { padding-left: 1.2rem } .audit li { margin: .4rem 0; overflow-wrap: anywhere }
.audit .strip { display: flex; flex-wrap: wrap; gap: 4px; margin: 0 0 .8rem }
.audit figure { margin: 0; width: 112px; overflow-wrap: anywhere } .audit figure img { width: 112px }
.audit .verdict { color: #fff; border-radius: 3px; padding: 0 .4em; font-weight: 600 }
"""
_METHOD = (
    "A class's <i>margin</i> is its logit less the mean of the other logits. <i>Reliance</i> is the mean fall in the "
    "margin when the concept is taken out of a layer wherever it is found. Its interval resamples the concept's "
    "images, the random images and the inputs, and allows for the choice of layer. It is widened by the placebos' "
    "size, and by a quarter of the estimate for the method's own error. A concept is <i>negligible</i> only "
    "if it is detected on held-out images and its whole interval lies within the bound. Placebos are sets of random "
    "images that are treated as concepts. A concept is whatever sets its images apart from the random ones, which may "
    "be more than its name says, so look at the maps. "
    "In tests with known answers the interval held the truth about four times in five. It erred most when the random "
    "images came from another collection than the inputs. An edit of the pixels is the stronger evidence."
)


@dataclass(frozen=True)
class AuditContent:
    """What the page shows of one audit. Pictures are JPEG files in base 64."""

    table: pd.DataFrame
    edits: pd.DataFrame
    provenance: Mapping[str, Any]
    warnings: Sequence[str]
    examples: Mapping[str, Sequence[str]]  # pictures, by concept
    maps: Sequence[Sequence[Mapping[str, Any]]]  # for each row, some inputs: the "input", "picture", "map" and "fall"


def document(audits: Sequence[AuditContent]) -> str:
    head = f'<meta charset="utf-8">{html_mark(KIND)}<meta name="viewport" content="width=device-width">'
    head += "<title>Concept audit</title>"
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{fragment(audits)}</body></html>\n'


def fragment(audits: Sequence[AuditContent]) -> str:
    """One audit, or two side by side, as a part of another page."""
    names = [str(audit.provenance["model"]) for audit in audits]
    if len(set(names)) < len(names):
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    by_model = dict(zip(names, audits, strict=True))

    columns = [f'<div style="flex: 1 1 20rem">{_findings(model, audit)}</div>' for model, audit in by_model.items()]
    parts = [
        f"<style>{_STYLE}</style>",
        f'<div style="display: flex; flex-wrap: wrap; gap: 0 2rem">{"".join(columns)}</div>',
        _plot(by_model),
        *(_pictures(f" in {model}" if len(audits) > 1 else "", audit) for model, audit in by_model.items()),
        f"<h3>Method</h3><p>{_METHOD}</p>",
        *(_settings(model, audit.provenance) for model, audit in by_model.items()),
    ]
    return printable(f'<div class="audit tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def _findings(model: str, audit: AuditContent) -> str:
    bound = audit.provenance["settings"]["bound"]
    html = ""
    for target, rows in audit.table.groupby("target", sort=False):
        first = rows.iloc[0]
        facts = f"On {first.n_inputs} input{'s' if first.n_inputs > 1 else ''}, the mean margin is {first.margin:.2f}"
        if pd.notna(first.input_accuracy):
            facts += f", and the model gives this answer for {first.input_accuracy:.0%}"
        sentences = [_concept_sentence(row, bound) for row in rows.itertuples()]
        sentences += [_edit_sentence(row) for row in audit.edits[audit.edits.target == target].itertuples()]
        html += f"<h3>What {escape(model)} relies on for {_quoted(target)}</h3><p>{facts}.</p>{_list(sentences)}"
    if audit.warnings:
        html += f"<p><b>Warnings</b></p>{_list(map(escape, audit.warnings))}"
    return html


def _concept_sentence(row: Any, bound: float) -> str:
    concept = f"<b>{escape(row.concept)}</b>"
    fall = f"{row.reliance:.2f} ({row.reliance_low:.2f} to {row.reliance_high:.2f})"
    rise = f"{-row.reliance:.2f} ({-row.reliance_high:.2f} to {-row.reliance_low:.2f})"
    flips = f", and {row.flipped:.0%} of the answers change" if pd.notna(row.flipped) else ""
    text = {
        "relies": f"The model relies on {concept}. Without it the margin falls by {fall}{flips}.",
        "opposes": f"{concept} speaks against this answer. Without it the margin rises by {rise}{flips}.",
        "negligible": f"The model can see {concept}, but on average it moves the margin by less than {bound:g}.",
        "unclear": f"We cannot tell whether {concept} matters, so it is not cleared. The estimate is {fall}.",
    }[row.verdict]
    badge = f'<span class="verdict" style="background: {VERDICT_COLOURS[row.verdict]}">{row.verdict}</span>'
    note = f"<br><small>{escape(row.note[0].upper() + row.note[1:])}.</small>" if row.note else ""
    return f"{badge} {text}{note}"


def _edit_sentence(row: Any) -> str:
    text = f"In the pixels, your edit <b>{escape(row.edit)}</b> changes the margin by {row.change:+.2f}"
    if pd.notna(row.change_low):
        text += f" ({row.change_low:+.2f} to {row.change_high:+.2f})"
    if pd.notna(row.flipped):
        text += f". Accuracy goes from {row.accuracy:.0%} to {row.accuracy_edited:.0%}"
        text += f", and {row.flipped:.0%} of the answers change"
    return f"{text}."


def _plot(by_model: Mapping[str, AuditContent]) -> str:
    table = pd.concat([audit.table.assign(model=model) for model, audit in by_model.items()], ignore_index=True)
    figure = reliance(table)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=90, bbox_inches="tight")
    plt.close(figure)
    return _image(base64.b64encode(file.getvalue()).decode(), "png", "Each concept's reliance, with its interval")


def _pictures(in_model: str, audit: AuditContent) -> str:
    """A strip for each row of the table: the concept's examples, and then its maps."""
    strips = ""
    for row, maps in zip(audit.table.itertuples(), audit.maps, strict=False):
        cells = [_figure(picture, "example") for picture in audit.examples[row.concept]]
        for shown in maps:
            picture = _overlay(shown["picture"], shown["map"])
            cells.append(_figure(picture, f"input, fall {shown['fall']:.2f}", name=shown["input"]))
        if cells:
            title = f"<b>{escape(row.concept)}</b> for {_quoted(row.target)}, at {escape(row.layer)}"
            strips += f'<div>{title}</div><div class="strip">{"".join(cells)}</div>'
    if not strips:
        return ""
    about = "<p>The concept's examples, and inputs that it moves much. Orange shows where it was found.</p>"
    return f"<h3>What was found{escape(in_model)}</h3>{about}{strips}"


def _overlay(picture: str, per_cent: list[list[int]]) -> str:
    grey = Image.open(io.BytesIO(base64.b64decode(picture))).convert("L").convert("RGB")
    orange = Image.new("RGB", grey.size, (255, 110, 0))
    # A map that holds little of the concept stays faint, and is not stretched to look like a find.
    opacity = 200 * np.array(per_cent, np.float32) / max(float(np.max(per_cent)), 50)
    mask = Image.fromarray(opacity.astype(np.uint8)).resize(grey.size, Image.Resampling.BILINEAR)
    file = io.BytesIO()
    Image.composite(orange, grey, mask).save(file, "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def _settings(model: str, provenance: Mapping[str, Any]) -> str:
    settings = provenance["settings"]
    text = (
        f"{model}, weights {provenance['weights'][:12]}. Layers {', '.join(settings['layers'])}. "
        f"{settings['n_random']} random images. Bound {settings['bound']:g}. Seed {settings['seed']}. "
        f"conceptbook {provenance['versions'].get('conceptbook')}."
    )
    return f"<p><small>{escape(text)}</small></p>"


def _figure(picture: str, caption: str, name: str = "") -> str:
    return f"<figure>{_image(picture, 'jpeg', name or caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _image(content: str, kind: str, text: str) -> str:
    return f'<img src="data:image/{kind};base64,{escape(content)}" alt="{escape(text)}" title="{escape(text)}">'


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def _quoted(name: object) -> str:
    return f"“{escape(name)}”" if isinstance(name, str) else f"class {escape(str(name))}"
