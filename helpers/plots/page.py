"""An audit as one page: the findings in sentences, a plot, the pictures, and the method."""

import base64
import io
import math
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
<p>This page says how much an image classifier's answer rests on some <i>concepts</i>, such as a stamp or a kind of
background. Each was given by <i>examples</i>, which are images that show it, to be compared with <i>random images</i>
that lack it. The <i>inputs</i> are the images whose answer is explained.</p>
<p>The model gives each possible answer a score. An answer's <i>margin</i> is the lead of its score over the mean of the
others. The audit estimates how far that margin would <i>fall</i> if the inputs lacked a concept. Brackets give the
plausible range, or <i>interval</i>.</p>"""
_CAUTION = """<p class="caution"><b>Each size is an estimate,</b> since the concept was never really taken out of the
inputs. It is least sure when the concept hides other content, or when several concepts are in one picture. Two things
give stronger evidence: <i>pairs</i>, which are the same images with and without the concept, and an <i>edit of the
pixels</i>, which changes the inputs themselves.</p>"""
_EARLIER = """<p class="caution"><b>An earlier method made the audit of {model}.</b> It understated what covers the
picture, such as a texture or a background. Run the audit again before you trust these figures.</p>"""
_METHOD = """<h3>Method</h3>
<p><b>How much of the concept does an input hold?</b> From what the model computes at a few of its layers, the audit
learns to read an <i>amount</i>, which is 0 for the random images and 1 for the examples. It tests that on
<i>held-out</i> images, which it did not learn from. A concept that fails this test is not <i>detected</i>. Unless the
examples are pairs, the audit may learn more than the concept's name says: whatever sets them apart.</p>
<p><b>What does the concept add to the margin?</b> Each example's margin is compared with the one that the rest of its
picture would get, which is predicted from the random images that resemble it. With pairs, that is measured instead. The
difference is the concept's <i>effect</i>. Where it can, the audit also takes the concept out of some inputs, at an
early layer, and corrects the effect by how far their margins fall.</p>
<p><b>An input's fall is its amount times that effect.</b> The page gives the mean over the inputs, with amounts from
all the layers together. The interval allows for luck in the choice of images, and for some error in the method. If the
random images are unlike the inputs, a concept looks weaker than it is, so the page says only “at least”. If the
examples resemble the inputs while the random images do not, the concept cannot be told from that resemblance, and its
size cannot be measured.</p>
<p><b>The verdict</b> compares the fall with a <i>bound</i>, the most that we agree to ignore. The model <i>relies</i>
on a concept whose fall reaches the bound, with an interval that stays above half of it. A concept <i>opposes</i> the
answer if the margin rises in that way. It is <i>negligible</i> only if it is detected, the layers agree, and its whole
interval lies within the bound. Anything else is <i>unclear</i>.</p>
<p>Scores are logits. For an output that has no rivals, the margin is that output itself.</p>"""


@dataclass(frozen=True)
class AuditContent:
    """What the page shows of one audit. Pictures are JPEG files in base 64."""

    table: pd.DataFrame  # with a column "detects"
    edits: pd.DataFrame
    by_layer: pd.DataFrame  # with that column too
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
    earlier = [model for model, audit in by_model.items() if "method" not in audit.provenance["settings"]]
    has_current = len(earlier) < len(audits)
    parts = [
        f"<style>{_STYLE}</style>",
        _INTRODUCTION,
        _CAUTION if has_current else "",
        *(_EARLIER.format(model=escape(model)) for model in earlier),
        f'<div style="display: flex; flex-wrap: wrap; gap: 0 2rem">{"".join(columns)}</div>',
        _plot(by_model),
        *(_evidence(in_model[model], audit) + _pictures(audit) for model, audit in by_model.items()),
        _METHOD if has_current else "",
        *(_settings(model, audit.provenance) for model, audit in by_model.items()),
    ]
    return printable(f'<div class="audit tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def _findings(model: str, audit: AuditContent) -> str:
    bound = audit.provenance["settings"]["bound"]
    html = ""
    for target, rows in audit.table.groupby("target", sort=False):
        shared = _shared_notes(rows)
        sentences = []
        for row in rows.itertuples():
            own = [note for note in _notes(row.note) if note not in shared]
            sentences.append(_concept_sentence(row, bound) + _caution(own))
        sentences += [_edit_sentence(row) for row in audit.edits[audit.edits.target == target].itertuples()]
        html += f"<h3>What {escape(model)} relies on for {escape(_class_name(target, audit))}</h3>"
        html += f"<p>{_facts(rows.iloc[0], audit.provenance)}</p>"
        html += _caution(shared, heading="For every concept below: ") + _list(sentences)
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


def _notes(cell: str) -> list[str]:
    return [note for note in cell.split("; ") if note]


def _shared_notes(rows: pd.DataFrame) -> list[str]:
    """Those that all of a target's rows have, if it has several."""
    first, *others = map(_notes, rows.note)
    return [note for note in first if others and all(note in own for own in others)]


def _caution(notes: Sequence[str], heading: str = "") -> str:
    sentences = " ".join(f"{note[0].upper()}{note[1:]}." for note in notes)
    return f'<div class="caution">{escape(heading + sentences)}</div>' if notes else ""


def _concept_sentence(row: Any, bound: float) -> str:
    concept = f"<b>{escape(row.concept)}</b>"
    text = {
        "relies": f"The model relies on {concept}. {_size(row)}{_flips(row)}",
        "opposes": f"{concept} speaks against this answer. {_size(row)}{_flips(row)}",
        "negligible": f"The model can see {concept}, but here it moves the mean margin by less than {bound:g}.",
        "unclear": f"We cannot tell whether {concept} matters, so it is not cleared. {_size(row)}",
    }[row.verdict]
    badge = f'<span class="verdict" style="background: {VERDICT_COLOURS[row.verdict]}">{row.verdict}</span>'
    return f"{badge} {text}"


def _size(row: Any) -> str:
    """What is known of the fall. Unless the interval has both ends, the estimate is too rough to be stated."""
    low = row.reliance_low
    high = row.reliance_high
    if not row.detects:
        return "It was not detected, so its figures mean little."
    if math.isinf(low) and math.isinf(high):
        return "Its size cannot be measured with these images."
    if math.isinf(high):
        return _at_least("fall", low)
    if math.isinf(low):
        return _at_least("rise", -high)
    if row.verdict == "opposes":
        return f"Without it the margin rises by {-row.reliance:z.2f} ({-high:z.2f} to {-low:z.2f})."
    fall = f"{row.reliance:z.2f} ({low:z.2f} to {high:z.2f})"
    return f"Without it the margin falls by {fall}." if row.verdict == "relies" else f"The estimated fall is {fall}."


def _at_least(verb: str, least: float) -> str:
    if round(least, 2) <= 0:
        return f"Without it the margin may not {verb} at all, or may {verb} by any amount."
    return f"Without it the margin {verb}s by at least {least:.2f}, and perhaps by far more."


def _has_both_ends(row: Any) -> bool:
    return math.isfinite(row.reliance_low) and math.isfinite(row.reliance_high)


def _flips(row: Any) -> str:
    """How many answers change without the concept, and why that can be few."""
    if pd.isna(row.flipped) or not _has_both_ends(row):
        return ""
    text = f" That would change an estimated {round(row.flipped * row.n_inputs)} of the {row.n_inputs} answers."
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
    by_layer = {(one.target, one.concept, one.layer): one for one in audit.by_layer.itertuples()}

    headings = ["Answer", "Concept", "Examples", "Found in", *(f"Fall at {layer}" for layer in layers)]
    html = _table_row("th", headings)
    for row in audit.table.itertuples():
        falls = [_layer_cell(row, by_layer.get((row.target, row.concept, layer))) for layer in layers]
        found = f"{round(row.present * row.n_inputs)} of {row.n_inputs} inputs" if row.detects else "not detected"
        html += _table_row("td", [_class_name(row.target, audit), row.concept, row.n_concept, found, *falls])
    about = (
        "A concept is found in an input that shows it more clearly than 19 in 20 of the random images do. "
        "Each <i>layer</i>, or stage of the model, gives an estimate of its own."
    )
    return f"<h3>The evidence{escape(in_model)}</h3><p>{about}</p><table>{html}</table>"


def _layer_cell(row: Any, at_layer: Any) -> str:
    if at_layer is None:
        return ""
    if not at_layer.detects:
        return "not detected"
    if math.isinf(row.reliance_low) and math.isinf(row.reliance_high):
        return "not known"
    return f"{at_layer.reliance:z.2f}" + ("" if _has_both_ends(row) else " (a rough guess)")


def _pictures(audit: AuditContent) -> str:
    """A strip of random images, and one for each row of the table: the concept's examples, and then its maps."""
    strips = _strip("<b>Random images</b>, to compare with", [_figure(one, "random image") for one in audit.random])
    for row, maps in zip(audit.table.itertuples(), audit.maps, strict=False):
        cells = [_figure(picture, "example") for picture in audit.examples[row.concept]]
        for shown in maps:
            picture = _overlay(shown["picture"], shown["map"])
            caption = f"input, fall {shown['fall']:z.2f}" if _has_both_ends(row) else "input"
            cells.append(_figure(picture, caption, name=shown["input"]))
        title = f"<b>{escape(row.concept)}</b> for {escape(_class_name(row.target, audit))}"
        if maps:
            title += f", at {escape(row.layer)}"
        elif row.detects and row.present:
            title += ". There is no map of where it lies in the inputs."
        else:
            title += ". It was not found in the inputs."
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
