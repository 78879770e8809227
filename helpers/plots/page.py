"""An audit as one page: the findings in sentences, a plot, the pictures, and the method."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image

from helpers.plots.tables import VERDICT_COLOURS, reliance

if TYPE_CHECKING:
    from helpers.reliance.report import AuditReport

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


def page(reports: Sequence["AuditReport"]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Concept audit</title>'
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{fragment(reports)}</body></html>\n'


def fragment(reports: Sequence["AuditReport"]) -> str:
    names = [str(report.provenance["model"]) for report in reports]
    if len(set(names)) < len(names):
        names = [f"{name} ({place})" for name, place in zip(names, ("first", "second"), strict=True)]
    named = dict(zip(names, reports, strict=True))
    columns = (f'<div style="flex: 1 1 20rem">{_findings(name, report)}</div>' for name, report in named.items())
    parts = [f'<div style="display: flex; flex-wrap: wrap; gap: 0 2rem">{"".join(columns)}</div>', _plot(named)]
    parts += [_pictures(name if len(named) > 1 else "", report) for name, report in named.items()]
    parts += ["<h3>Method</h3>", f"<p>{_METHOD}</p>", *(_settings(*both) for both in named.items())]
    return f'<div class="audit tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{"".join(parts)}</div>'


def _findings(name: str, report: "AuditReport") -> str:
    parts, bound = [], report.provenance["settings"]["bound"]
    for target, rows in report.table.groupby("target", sort=False):
        first = rows.iloc[0]
        facts = f"On {first.n_inputs} input{'s' if first.n_inputs > 1 else ''}, the mean margin is {first.margin:.2f}"
        if pd.notna(first.input_accuracy):
            facts += f", and the model gives this answer for {first.input_accuracy:.0%}"
        parts.append(f"<h3>What {escape(name)} relies on for {_quoted(target)}</h3><p>{facts}.</p>")
        edits = report.edits[report.edits.target == target]
        parts.append(_list([*(_sentence(row, bound) for row in rows.itertuples()), *map(_edit, edits.itertuples())]))
    if others := [text for text in report.provenance["warnings"] if not text.startswith("Concept")]:
        parts += ["<p><b>Warnings</b></p>", _list(map(escape, others))]
    return "".join(parts)


def _sentence(row: Any, bound: float) -> str:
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
    note = f"<br><small>{escape(row.note[0].upper() + row.note[1:])}.</small>" if row.note else ""
    return f'<span class="verdict" style="background: {VERDICT_COLOURS[row.verdict]}">{row.verdict}</span> {text}{note}'


def _edit(row: Any) -> str:
    text = f"In the pixels, your edit <b>{escape(row.edit)}</b> changes the margin by {row.change:+.2f}"
    if pd.notna(row.change_low):
        text += f" ({row.change_low:+.2f} to {row.change_high:+.2f})"
    if pd.notna(row.flipped):
        text += f". Accuracy goes from {row.accuracy:.0%} to {row.accuracy_edited:.0%}"
        text += f", and {row.flipped:.0%} of the answers change"
    return f"{text}."


def _plot(reports: dict[str, "AuditReport"]) -> str:
    table = pd.concat([report.table.assign(model=name) for name, report in reports.items()], ignore_index=True)
    figure = reliance(table)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90, bbox_inches="tight")
    plt.close(figure)
    return _image(base64.b64encode(file.getvalue()).decode(), "png", "Each concept's reliance, with its interval")


def _pictures(name: str, report: "AuditReport") -> str:
    parts = []
    for row, maps in zip(report.table.itertuples(), report._pictures["maps"], strict=True):
        cells = [_figure(picture, "example") for picture in report._pictures["examples"][row.concept]]
        cells += [_figure(_overlay(x["picture"], x["map"]), f"input, fall {x['fall']:.2f}", x["input"]) for x in maps]
        if cells:
            title = f"<b>{escape(row.concept)}</b> for {_quoted(row.target)}, at {escape(row.layer)}"
            parts.append(f'<div>{title}</div><div class="strip">{"".join(cells)}</div>')
    about = "<p>The concept's examples, and inputs that it moves much. Orange shows where it was found.</p>"
    return f"<h3>What was found{escape(f' in {name}' if name else '')}</h3>{about}{''.join(parts)}" if parts else ""


def _overlay(picture: str, cells: list[list[int]]) -> str:
    grey = Image.open(io.BytesIO(base64.b64decode(picture))).convert("L").convert("RGB")
    # A map that holds little of the concept stays faint, and is not stretched to look like a find.
    strength = 200 * np.array(cells, np.float32) / max(float(np.max(cells)), 50)
    mask = Image.fromarray(strength.astype(np.uint8)).resize(grey.size, Image.Resampling.BILINEAR)
    Image.composite(Image.new("RGB", grey.size, (255, 110, 0)), grey, mask).save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def _settings(name: str, report: "AuditReport") -> str:
    facts, settings = report.provenance, report.provenance["settings"]
    text = (
        f"{name}, weights {facts['weights'][:12]}. Layers {', '.join(settings['layers'])}. "
        f"{settings['n_random']} random images. Bound {settings['bound']:g}. Seed {settings['seed']}. "
        f"conceptbook {facts['versions'].get('conceptbook')}."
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
