"""The scorecard as a short page with a figure, a longer page of rules and runs, and a table."""

import html
import io
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from helpers.base.files import PROJECT, check_folder_is_ours, write_bytes, write_csv, write_json
from helpers.runner.links import with_links_to_html
from helpers.runner.manual import write_manual
from helpers.runner.pages import write_markdown_page
from helpers.scorecard.estimates import Estimate
from helpers.scorecard.runs import notebook_of
from helpers.scorecard.verdicts import (
    AGREES,
    DIFFERS,
    NOT_RUN,
    STAND_IN,
    UNDECIDED,
    VERDICTS,
    Claim,
    Measurement,
    describe,
    lack_of,
    read_card,
)

FORMAT = "conceptbook report"

KEY = """\
Brackets hold a 95% interval. A claim **agrees** or **differs** if that lies wholly on one side of [our
rule](rules.md), in runs that pass its controls. Undecided is no refutation. The setting is *paper* for the paper's
whole experiment, *own network* for one of its networks with less data, and otherwise *stand-in*. A dagger (†) marks
a rule that was written after its data. Each link leads to our recorded run beside the paper's."""

METHOD = """\
# How the claims are judged

This page gives the rule, the controls and every run's figure for each line of [the scorecard](scorecard.md).
`conceptbook report` computes both pages. The rules and controls are ours.

Only a run that passes a claim's controls counts, and of those only the ones nearest to the paper's setting. The
claim agrees, or differs, if the 95% interval lies wholly on one side of the rule, and on the same side for every
model. The scorecard then shows the mean of the models. What a paper says of one network or data set, a run on
another can support but not contradict. Synthetic data counts only where the paper itself argues from a simulation
or a derivation.

Some rules are about the mean or the best of several models, and each model then counts once. Where we ran only some
of the paper's models, the interval also allows for the spread between models. An interval covers only the repeats
that its claim names: one over concepts says nothing of another seed, and one over seeds nothing of other test
images. One over both, with only three seeds, may hold the truth just nine times in ten."""

_COLOURS = {AGREES: "#029e73", DIFFERS: "#d55e00", UNDECIDED: "#8a8a8a"}


def write_report(claims: Sequence[Claim], out: Path) -> None:
    """A folder that holds a report is known by its report.json. In any other, nothing is replaced."""
    check_folder_is_ours(
        out / "report.json", FORMAT, [*out.glob("scorecard.*"), *out.glob("rules.*"), out / "notebooks"]
    )
    write_json(out / "report.json", {"format": FORMAT, "format_version": 1})
    write_manual(out / "notebooks", "the report", "scorecard.html")
    write_csv(out / "scorecard.csv", as_table(claims))
    write_bytes(out / "scorecard.png", _figure(claims))
    # Beside the project's notebooks, as in the manual, the Markdown links to those. Elsewhere it has its own.
    has_own_lessons = out.resolve().parent != PROJECT
    for name, page in {"scorecard": scorecard_page, "rules": rules_page}.items():
        write_bytes(out / f"{name}.md", page(claims, out, rendered=has_own_lessons).encode())
        write_markdown_page(with_links_to_html(page(claims, out, rendered=True)), out / f"{name}.html")


def as_table(claims: Sequence[Claim]) -> pd.DataFrame:
    """A row for each claim."""
    rows = []
    for claim in claims:
        entry = claim.entry
        found = claim.estimate
        row = {"paper": claim.paper, "where": _where(claim), "claim": entry["claim"], "verdict": claim.verdict}
        row |= {"setting": claim.setting, "quantity": entry["quantity"], "published": _published(claim)}
        row["ours"] = _with_interval(found) if found else ""
        for end, value in (vars(found) if found else dict.fromkeys(["value", "low", "high"], math.nan)).items():
            row[end] = round(value, 4) if math.isfinite(value) else None
        row |= {"rule": _rule(claim), "rule_after_data": claim.rule_came_after_data, "lacks": "; ".join(claim.lacks)}
        rows.append(row | {"notebook": entry["notebook"], "section": entry["section"]})
    return pd.DataFrame(rows)


def summary(claims: Sequence[Claim]) -> str:
    """A Markdown table of the verdicts' counts."""
    rows = [["Paper", *VERDICTS], ["---"] * (1 + len(VERDICTS))]
    for paper, own in _by_paper(claims).items():
        rows.append([paper, *(str(sum(claim.verdict == verdict for claim in own)) for verdict in VERDICTS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def scorecard_page(claims: Sequence[Claim], out: Path, rendered: bool) -> str:
    """With `rendered`, it links to the lessons' pages under `out`, and otherwise to the project's notebooks."""
    decided = [claim for claim in claims if claim.verdict in (AGREES, DIFFERS)]
    n_own = sum(claim.setting != STAND_IN for claim in decided)
    parts = [
        "# What reproduces",
        f"These runs decide {len(decided)} of the papers' {len(claims)} claims, {n_own} on a paper's own network.",
        summary(claims),
        "![Each paper's figures, beside ours with their intervals. The lists below repeat them.](scorecard.png)",
        KEY,
    ]
    prefaces = read_card()["prefaces"]
    for paper, own in _by_paper(claims).items():
        parts += [f"## {paper}", prefaces[paper], "\n".join(_line(claim, out, rendered) for claim in own)]
    return "\n\n".join(parts) + "\n"


def _line(claim: Claim, out: Path, rendered: bool) -> str:
    entry = claim.entry
    figures = f"{entry['quantity']}: paper {_published(claim)}"
    if claim.estimate:
        figures += f", ours {_with_interval(claim.estimate)}"
    verdict = f"**{claim.verdict.capitalize()}**"
    if claim.verdict != NOT_RUN:
        verdict += f"{'†' if claim.rule_came_after_data else ''}, *{claim.setting}*"
    lacks = f" Lacks {_text('; '.join(claim.lacks))}." if claim.lacks else ""
    return f"- {_lesson_link(claim, out, rendered)}. {_text(entry['claim'])}.<br>{figures}. {verdict}.{lacks}"


def rules_page(claims: Sequence[Claim], out: Path, rendered: bool) -> str:
    parts = [METHOD]
    for paper, own in _by_paper(claims).items():
        parts.append(f"## {paper}")
        for claim in own:
            parts += _rule_section(claim, out, rendered)
    names = dict.fromkeys(name for claim in claims for name in claim.entry["controls"])
    parts += ["## Controls", "\n".join(f"- {_text(describe(name))}" for name in names)]
    return "\n\n".join(parts) + "\n"


def _rule_section(claim: Claim, out: Path, rendered: bool) -> list[str]:
    entry = claim.entry
    sentences = [
        f"{_lesson_link(claim, out, rendered)}. The measure is {_text(entry['measure'])}.",
        f"It must be {_rule(claim)}.",
        f"The interval is over {entry['interval']}." if "interval" in entry else "The count is exact.",
        f"A run needs {_text('; '.join(map(lack_of, entry['controls'])))}.",
    ]
    if "note" in entry:
        sentences.append(_text(entry["note"]))
    if claim.rule_came_after_data:
        sentences.append("*This rule was written after its data.*")
    runs = "\n".join(_run_line(claim, found, out) for found in claim.measurements)
    return [f"### {_text(entry['claim'])}", " ".join(sentences), runs or "No run bears on it."]


def _run_line(claim: Claim, found: Measurement, out: Path) -> str:
    name = _text(found.run.name)
    if found.run.page:
        name = f"[{name}]({_address(found.run.page, out)})"
    if found.synthetic:
        standing = "synthetic, so not counted"
    elif found.missing:
        standing = f"lacks {found.missing}"
    elif found.failed:
        standing = f"lacks {'; '.join(map(lack_of, found.failed))}"
    elif found.estimate and found in claim.counted:
        standing = f"{claim.rule.side(found.estimate)} by itself"
    else:
        standing = "further from the paper's setting, so not counted"
    used = "; ".join(filter(None, [found.model, found.data]))
    figure = _with_interval(found.estimate) if found.estimate else "no figure"
    return f"- {name} ({_text(used)}): {figure}, {_text(standing)}."


def _figure(claims: Sequence[Claim]) -> bytes:
    """Each figure that a paper gives, beside ours. Ratios need an axis of their own."""
    drawn = [claim for claim in claims if claim.estimate and not isinstance(claim.entry["paper"], str)]
    ratios = [claim for claim in drawn if claim.entry["function"] == "ratio"]
    others = [claim for claim in drawn if claim not in ratios]
    figure = Figure(figsize=(6.4, 1.8 + 0.34 * len(drawn)), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=[len(ratios) + 0.5, len(others) + 0.5])
    _draw(top, ratios, "times faster")
    _draw(bottom, others, "share, cosine, or difference of two")
    top.set_xlim(left=0)
    marks = [bottom.plot([], "|", color="black", markersize=13, markeredgewidth=2, label="paper")[0]]
    marks += [bottom.plot([], "o-", color=colour, label=f"ours: {name}")[0] for name, colour in _COLOURS.items()]
    figure.legend(handles=marks, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return picture.getvalue()


def _draw(ax: Axes, claims: list[Claim], unit: str) -> None:
    for row, claim in enumerate(claims):
        assert claim.estimate
        colour = _COLOURS[claim.verdict]
        ax.plot([claim.estimate.low, claim.estimate.high], [row, row], color=colour, linewidth=2)
        ax.plot(claim.estimate.value, row, "o", color=colour)
        ax.plot(claim.entry["paper"], row, "|", color="black", markersize=13, markeredgewidth=2)
    labels = [f"{claim.entry['claim']}\n{claim.paper}, {claim.entry['covers'][0]}" for claim in claims]
    ax.set_yticks(range(len(claims)), labels, fontsize=7.5)
    ax.set(xlabel=unit, ylim=(max(len(claims), 1) - 0.5, -0.5))
    ax.axvline(0, color="0.8", linewidth=1, zorder=0)
    ax.grid(axis="y", color="0.93")
    ax.spines[["top", "right"]].set_visible(False)


def _where(claim: Claim) -> str:
    """Such as "Table 1, Figures 1, 9"."""
    numbers: dict[str, list[str]] = {}
    for place in claim.entry["covers"]:
        kind, _, number = place.partition(" ")
        numbers.setdefault(kind, []).append(number)
    places = [f"{kind}{'s' if len(own) > 1 else ''} {', '.join(own)}".strip() for kind, own in numbers.items()]
    return "; ".join(places)


def _lesson_link(claim: Claim, out: Path, rendered: bool) -> str:
    notebook = notebook_of(claim.entry["notebook"])
    path = out / "notebooks" / f"{notebook.name}.html" if rendered else notebook.path
    anchor = quote(claim.entry["section"].replace(" ", "-"), safe="?/:@!$&'()*+,;=")  # as Jupyter names a heading
    return f"[{_where(claim)}]({_address(path, out)}#{anchor})"


def _rule(claim: Claim) -> str:
    if "combine" in claim.entry:
        return f"{claim.rule}, for the {claim.entry['combine']} of the models"
    return str(claim.rule)


def _published(claim: Claim) -> str:
    value = claim.entry["paper"]
    return f"“{value}”" if isinstance(value, str) else _number(value)


def _with_interval(found: Estimate) -> str:
    value = _number(found.value)
    if found.low == found.high:
        return value
    if not found.has_interval:
        return f"{value} (no interval)"
    if math.isinf(found.high):
        return f"{value} (at least {_number(found.low)})"
    return f"{value} ({_number(found.low)} to {_number(found.high)})"


def _number(value: float) -> str:
    decimals = 3 if abs(value) < 10 else 1 if abs(value) < 100 else 0
    return f"{round(value, decimals) + 0:,g}".replace("-", "−")  # adding 0 turns -0.0 into 0.0


def _text(words: str) -> str:
    """Words that stay text in Markdown."""
    return re.sub(r"([\\`*_\[\]|$])", r"\\\1", html.escape(" ".join(words.split()), quote=False))


def _address(path: Path, out: Path) -> str:
    if path.resolve().anchor != out.resolve().anchor:  # another drive
        return path.resolve().as_uri()
    return quote(Path(os.path.relpath(path.resolve(), out.resolve())).as_posix())


def _by_paper(claims: Sequence[Claim]) -> dict[str, list[Claim]]:
    return {claim.paper: [other for other in claims if other.paper == claim.paper] for claim in claims}
