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
.audit figcaption { font-size: 12px } .audit img { max-width: 100% }
.audit ul { padding-left: 1.2rem } .audit li { margin: .6rem 0; overflow-wrap: anywhere }
.audit .caution { border-left: 4px solid #d9a400; background: #d9a40022; padding: .2rem .6rem; margin: .3rem 0 }
.audit table { border-collapse: collapse; display: block; overflow-x: auto }
.audit th, .audit td { text-align: left; padding: .2rem .6rem; border-bottom: 1px solid #8886 }
.audit .strip { display: flex; flex-wrap: wrap; gap: 4px; margin: 0 0 .8rem }
.audit figure { margin: 0; width: 112px; overflow-wrap: anywhere } .audit figure img { width: 112px }
.audit .verdict { color: #fff; border-radius: 3px; padding: 0 .4em; font-weight: 600 }
"""
# Only for a page of its own: a notebook's theme need not be the system's.
_DARK = "@media (prefers-color-scheme: dark) { body, body .audit { color: #e6e6e6; background: #1b1b1b } }"
_INTRODUCTION = """<h3>Concept audit</h3>
<p>This page says how much an image classifier's answer rests on some <i>concepts</i>, each of which was given by
example images. The <i>inputs</i> are the images whose answer is explained. The audit takes a concept out of what the
model computes for them, at one <i>layer</i>, or stage, at a time. It then measures how far the <i>margin</i> falls,
which is the lead of that answer's score over the mean of the other scores. Brackets give the plausible range.</p>
<p class="caution"><b>Read the numbers as rough sizes.</b> The audit was calibrated on small marks, such as stamps, and
there its range held the truth about four times in five at best. It understates what covers the picture, such as a
texture or a background: there the range held one truth in three. Changing the pictures themselves, in an <i>edit of the
pixels</i>, gives stronger evidence.</p>"""
_METHOD = """<h3>Method</h3>
<p>The audit learns what sets a concept's examples apart from <i>random images</i> that lack it, and tests that on
<i>held-out</i> images. It may learn more than the name says, unless the examples are <i>pairs</i>: the same images with
and without the concept. It errs most when the random images come from another collection than the inputs.</p>
<p>The fall is the middle one of the layers' estimates, or the largest for a small mark. Its range, or <i>interval</i>,
resamples all the images, reaches the largest estimate of the layers that detect the concept best, and is widened for
the method's own error. Scores are logits. For an output that has no rivals, the margin is that output itself.</p>
<p><i>Placebos</i> are sets of random images that are treated as concepts. The model <i>relies</i> on a concept whose
fall is clearly beyond theirs and the <i>bound</i>, the most that we agree to ignore. A concept is <i>negligible</i>
only if it can be detected, the layers agree, and its whole interval lies within the bound.</p>"""


@dataclass(frozen=True)
class AuditContent:
    """What the page shows of one audit. Pictures are JPEG files in base 64."""

    table: pd.DataFrame
    edits: pd.DataFrame
    by_layer: pd.DataFrame  # with a column "detects"
    provenance: Mapping[str, Any]
    warnings: Sequence[str]
    examples: Mapping[str, Sequence[str]]  # pictures, by concept
    random: Sequence[str]  # pictures
    maps: Sequence[Sequence[Mapping[str, Any]]]  # for each row, some inputs: the "input", "picture", "map" and "fall"


def document(audits: Sequence[AuditContent]) -> str:
    head = f'<meta charset="utf-8">{html_mark(KIND)}<meta name="viewport" content="width=device-width">'
    head += f"<title>Concept audit</title><style>{_DARK}</style>"
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{fragment(audits)}</body></html>\n'


def fragment(audits: Sequence[AuditContent]) -> str:
    """One audit, or two side by side, as a part of another page."""
    names = [str(audit.provenance["model"]) for audit in audits]
    if len(set(names)) < len(names):
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    by_model = dict(zip(names, audits, strict=True))

    columns = [f'<div style="flex: 1 1 20rem">{_findings(model, audit)}</div>' for model, audit in by_model.items()]
    in_model = {model: f" in {model}" if len(audits) > 1 else "" for model in by_model}
    parts = [
        f"<style>{_STYLE}</style>",
        _INTRODUCTION,
        f'<div style="display: flex; flex-wrap: wrap; gap: 0 2rem">{"".join(columns)}</div>',
        _plot(by_model),
        *(_evidence(in_model[model], audit) + _pictures(audit) for model, audit in by_model.items()),
        _METHOD,
        *(_settings(model, audit.provenance) for model, audit in by_model.items()),
    ]
    return printable(f'<div class="audit tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def _findings(model: str, audit: AuditContent) -> str:
    bound = audit.provenance["settings"]["bound"]
    html = ""
    for target, rows in audit.table.groupby("target", sort=False):
        sentences = [_concept_sentence(row, bound) for row in rows.itertuples()]
        sentences += [_edit_sentence(row) for row in audit.edits[audit.edits.target == target].itertuples()]
        html += f"<h3>What {escape(model)} relies on for {escape(_class_name(target, audit))}</h3>"
        html += f"<p>{_facts(rows.iloc[0], audit.provenance)}</p>{_list(sentences)}"
    if audit.warnings:
        html += f"<p><b>Warnings</b></p>{_list(map(escape, audit.warnings))}"
    return html


def _facts(row: pd.Series, provenance: Mapping[str, Any]) -> str:
    when = f" on {provenance['date']}" if "date" in provenance else ""  # older files have none
    inputs = f"{row.n_inputs} input{'s' if row.n_inputs > 1 else ''}"
    text = f"Audited{when}, with {inputs} and {provenance['settings']['n_random']} random images. "
    text += f"The mean margin is {row.margin:z.2f}"
    if pd.notna(row.input_accuracy):
        text += f", and the model gives this answer for {row.input_accuracy:.0%} of the inputs"
    return escape(f"{text}.")


def _concept_sentence(row: Any, bound: float) -> str:
    concept = f"<b>{escape(row.concept)}</b>"
    fall = f"{row.reliance:z.2f} ({row.reliance_low:z.2f} to {row.reliance_high:z.2f})"
    rise = f"{-row.reliance:z.2f} ({-row.reliance_high:z.2f} to {-row.reliance_low:z.2f})"
    text = {
        "relies": f"The model relies on {concept}. Without it the margin falls by {fall}.{_flips(row)}",
        "opposes": f"{concept} speaks against this answer. Without it the margin rises by {rise}.{_flips(row)}",
        "negligible": f"The model can see {concept}, but here it moves the mean margin by less than {bound:g}.",
        "unclear": f"We cannot tell whether {concept} matters, so it is not cleared. The estimated fall is {fall}.",
    }[row.verdict]
    badge = f'<span class="verdict" style="background: {VERDICT_COLOURS[row.verdict]}">{row.verdict}</span>'
    notes = " ".join(f"{note[0].upper()}{note[1:]}." for note in row.note.split("; ") if note)
    caution = f'<div class="caution">{escape(notes)}</div>' if notes else ""
    return f"{badge} {text}{caution}"


def _flips(row: Any) -> str:
    """How many answers change without the concept, and why that can be few."""
    if pd.isna(row.flipped):
        return ""
    text = f" That changes {round(row.flipped * row.n_inputs)} of the {row.n_inputs} answers."
    if row.flipped < 0.5:
        text += (
            f" The mean margin goes from {row.margin:z.2f} to {row.margin - row.reliance:z.2f}, and an answer changes "
            "only if its lead is lost or won. So by this estimate the concept counts, but mostly does not decide."
        )
    return text


def _edit_sentence(row: Any) -> str:
    text = f"The auditor's own edit of the pixels, <b>{escape(row.edit)}</b>, changes the margin by {row.change:+z.2f}"
    if pd.notna(row.change_low):
        text += f" ({row.change_low:+z.2f} to {row.change_high:+z.2f})"
    if pd.notna(row.flipped):
        text += f". Accuracy goes from {row.accuracy:.0%} to {row.accuracy_edited:.0%}"
        text += f", and {row.flipped:.0%} of the answers change"
    return f"{text}."


def _plot(by_model: Mapping[str, AuditContent]) -> str:
    tables = []
    for model, audit in by_model.items():
        titles = [_class_name(target, audit) for target in audit.table.target]
        tables.append(audit.table.assign(model=model, target=titles))
    figure = reliance(pd.concat(tables, ignore_index=True))
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=90, bbox_inches="tight")
    plt.close(figure)
    return _image(base64.b64encode(file.getvalue()).decode(), "png", "Each concept's reliance, with its interval")


def _evidence(in_model: str, audit: AuditContent) -> str:
    """A table of how many images each row rests on, and of what each layer found."""
    layers = list(audit.by_layer.layer.unique())
    cells = {}
    for one in audit.by_layer.itertuples():
        cells[one.target, one.concept, one.layer] = f"{one.reliance:z.2f}" if one.detects else "not detected"

    headings = ["Answer", "Concept", "Examples", "Found in", *(f"Fall at {layer}" for layer in layers)]
    html = _table_row("th", headings)
    for row in audit.table.itertuples():
        falls = [cells.get((row.target, row.concept, layer), "") for layer in layers]
        found = f"{round(row.present * row.n_inputs)} of {row.n_inputs} inputs"
        html += _table_row("td", [_class_name(row.target, audit), row.concept, row.n_concept, found, *falls])
    about = "A concept is found in an input that shows it more clearly than 19 in 20 of the random images do."
    return f"<h3>The evidence{escape(in_model)}</h3><p>{about}</p><table>{html}</table>"


def _pictures(audit: AuditContent) -> str:
    """A strip of random images, and one for each row of the table: the concept's examples, and then its maps."""
    strips = _strip("<b>Random images</b>, to compare with", [_figure(one, "random image") for one in audit.random])
    for row, maps in zip(audit.table.itertuples(), audit.maps, strict=False):
        cells = [_figure(picture, "example") for picture in audit.examples[row.concept]]
        for shown in maps:
            picture = _overlay(shown["picture"], shown["map"])
            cells.append(_figure(picture, f"input, fall {shown['fall']:z.2f}", name=shown["input"]))
        title = f"<b>{escape(row.concept)}</b> for {escape(_class_name(row.target, audit))}"
        title += f", at {escape(row.layer)}" if maps else ". It was not located in the inputs."
        strips += _strip(title, cells)
    about = "<p>Beside each concept's examples are the inputs that it moves most. Orange shows where it was found.</p>"
    return f"{about}{strips}" if strips else ""


def _strip(title: str, cells: Sequence[str]) -> str:
    return f'<div>{title}</div><div class="strip">{"".join(cells)}</div>' if cells else ""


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
        f"Bound {settings['bound']:g}. Seed {settings['seed']}. "
        f"conceptbook {provenance['versions'].get('conceptbook')}."
    )
    return f"<p><small>{escape(text)}</small></p>"


def _figure(picture: str, caption: str, name: str = "") -> str:
    return f"<figure>{_image(picture, 'jpeg', name or caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _image(content: str, kind: str, text: str) -> str:
    return f'<img src="data:image/{kind};base64,{escape(content)}" alt="{escape(text)}" title="{escape(text)}">'


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def _table_row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"


def _class_name(target: object, audit: AuditContent) -> str:
    if name := audit.provenance.get("indexed_classes", {}).get(str(target)):  # older files have none
        return f"“{name}” (class {target})"
    return f"class {target}" if str(target).isdecimal() else f"“{target}”"
