"""The scorecard as a page, in HTML and in Markdown."""

import html
import inspect
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat

from helpers.base.files import PROJECT, atomic
from helpers.runner.course import lessons_with_manual
from helpers.runner.links import with_links_to_html
from helpers.runner.pages import write_markdown_page, write_notebook_page
from helpers.scorecard import controls
from helpers.scorecard.estimates import Estimate
from helpers.scorecard.runs import notebook_of
from helpers.scorecard.verdicts import (
    DIFFERS,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    NOT_RUN,
    REPRODUCED,
    SMALLER,
    VERDICTS,
    Claim,
    Finding,
    Rule,
)

TITLE = "What reproduces"
METHOD = (
    "Only a run that passes a claim's controls counts. The claim is reproduced, or not, if the 95% interval lies "
    "wholly on one side of the rule, and on the same side for every model. Otherwise it is inconclusive, and its row "
    "says what is lacking. That is a limit of the runs, and does not refute the paper. Unless the runs had the paper's "
    "own models, data and settings, a claim is reproduced at a smaller scale. What a paper says of one network or data "
    "set, a run on another can support but not contradict. Synthetic data counts only where the paper itself argues "
    "from a simulation or a derivation.",
    "In a mean or a best of several models, each model counts once. Where the paper's figure sums up its own set of "
    "models and ours stand in for them, the interval also allows for the spread between models. An interval covers "
    "only the repeats that its row names: one over concepts says nothing of another seed, and one over seeds nothing "
    "of other test images. One over both, with only three seeds, may hold the truth just nine times in ten.",
    "The rules and controls are ours, and a row says when they were written after its data. Where a change to a rule "
    "reversed a verdict on some of our runs, the row also gives both earlier forms, and what each makes of these runs "
    "with no control.",
)
COLUMNS = ("Claim", "Measure and rule", "Paper", "Ours", "Verdict")
_NOTE = "> This page comes with conceptbook, and does not change with the runs that [the report]({}) judges."
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
p, li { max-width: 50rem } small { color: #555 } table { border-collapse: collapse; width: 100%; table-layout: fixed }
th, td { text-align: left; vertical-align: top; padding: .5rem; border-top: 1px solid #ddd; overflow-wrap: anywhere }
.claims th:nth-child(3) { width: 6rem } .claims th:nth-child(4) { width: 36% } .claims th:nth-child(5) { width: 7rem }
.counts { max-width: 50rem } .v0 td:last-child { background: #9fd8c4 } .v1 td:last-child { background: #d9f0e8 }
.v2 td:last-child { background: #f8dcc4 } .v3 td:last-child { background: #e4e6f6 }
.v4 td:last-child { background: #eee }
"""


@dataclass(frozen=True)
class _Markup:
    text: Callable[[str], str]
    link: Callable[[str, Path, str], str]  # words, file, fragment
    lesson: Callable[[str], Path]  # from a notebook's number


def summary(claims: Sequence[Claim]) -> str:
    """A Markdown table of the verdicts' counts."""
    return _markdown_table(["Paper", *VERDICTS], _counts(claims))


def write_report(claims: Sequence[Claim], out: Path) -> None:
    _write_lessons(out / "notebooks")
    for name, text in {"scorecard.md": as_markdown(claims, out), "scorecard.html": as_html(claims, out)}.items():
        with atomic(out / name) as partial:
            partial.write_bytes(text.encode())


def _write_lessons(folder: Path) -> None:
    """Every notebook and the whole manual, since they link to each other."""
    for name, content in lessons_with_manual().items():
        path, note = folder / name, _NOTE.format("../" * len(Path(name).parts) + "scorecard.html")
        if path.suffix == ".ipynb":
            notebook = nbformat.reads(content.decode(), as_version=4)
            notebook.cells.insert(0, nbformat.v4.new_markdown_cell(note))
            for cell in notebook.cells:
                if cell.cell_type == "markdown":
                    cell.source = with_links_to_html(cell.source)
            write_notebook_page(notebook, path.with_suffix(".html"))
        elif path.suffix == ".md":
            write_markdown_page(f"{note}\n\n{with_links_to_html(content.decode())}", path.with_suffix(".html"))
        else:
            with atomic(path) as partial:
                partial.write_bytes(content)


def as_markdown(claims: Sequence[Claim], out: Path) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]|$])", r"\\\1", html.escape(" ".join(words.split()), quote=False))

    def link(words: str, path: Path, fragment: str) -> str:
        return f"[{text(words)}]({_address(path, out)}{fragment})"

    def lesson(number: str) -> Path:
        """Beside the project's notebooks, as in the manual, the page links to those. Elsewhere it has its own."""
        return notebook_of(number).path if out.resolve().parent == PROJECT else _rendered(number, out)

    markup, numbers = _Markup(text, link, lesson), _numbered_controls(claims)
    parts = [f"# {TITLE}", *(f"**{paper}.** {text(_overview(own))}" for paper, own in _by_paper(claims).items())]
    parts += [summary(claims), "## How a claim is judged", "`conceptbook report` computes this page.", *METHOD]
    for paper, own in _by_paper(claims).items():
        parts += [f"## {paper}", _markdown_table(COLUMNS, [_row(claim, markup, numbers) for claim in own])]
    parts += ["## Controls", "\n".join(f"{i}. {text(' '.join(_described(name)))}" for name, i in numbers.items())]
    return "\n\n".join(parts) + "\n"


def as_html(claims: Sequence[Claim], out: Path) -> str:
    def link(words: str, path: Path, fragment: str) -> str:
        return f'<a href="{html.escape(_address(path, out) + fragment)}">{html.escape(words)}</a>'

    def row(cells: Sequence[str], tag: str = "td", kind: str = "") -> str:
        return f'<tr class="{kind}">{"".join(f"<{tag}>{cell}</{tag}>" for cell in cells)}</tr>'

    markup, numbers = _Markup(html.escape, link, lambda number: _rendered(number, out)), _numbered_controls(claims)
    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">']
    parts.append(f"<title>{TITLE}</title><style>{_STYLE}</style><h1>{TITLE}</h1>")
    parts += [f"<p><b>{paper}.</b> {html.escape(_overview(own))}</p>" for paper, own in _by_paper(claims).items()]
    parts += ['<table class="counts">', row(["Paper", *VERDICTS], "th"), *map(row, _counts(claims)), "</table>"]
    parts += ["<h2>How a claim is judged</h2>", *(f"<p>{paragraph}</p>" for paragraph in METHOD)]
    for paper, own in _by_paper(claims).items():
        parts += [f'<h2>{paper}</h2><table class="claims">', row(COLUMNS, "th")]
        parts += [row(_row(claim, markup, numbers), kind=f"v{VERDICTS.index(claim.verdict)}") for claim in own]
        parts.append("</table>")
    parts += ["<h2>Controls</h2><ol>", *(f"<li>{html.escape(' '.join(_described(name)))}</li>" for name in numbers)]
    return "\n".join([*parts, "</ol></html>\n"])


def _overview(claims: Sequence[Claim]) -> str:
    """One paper's paragraph. All of it comes from the verdicts, so it is true of any runs."""

    def having(verdict: str) -> list[Claim]:
        return [claim for claim in claims if claim.verdict == verdict]

    groups = {
        "At the paper's own scale, these runs support {}.": having(REPRODUCED),
        "At a smaller scale than the paper's, these runs support {}.": having(SMALLER),
        "The runs contradict {}.": having(NOT_REPRODUCED),
        "On other networks or data than the paper's, the runs go against {}, which is no refutation.": [
            claim for claim in having(INCONCLUSIVE) if claim.sides == {DIFFERS}
        ],
        "The runs that pass the controls are too few, too noisy or too unlike the paper's to decide {}.": [
            claim for claim in having(INCONCLUSIVE) if claim.counted and claim.sides != {DIFFERS}
        ],
        "No run passes the controls for {}.": [claim for claim in having(INCONCLUSIVE) if not claim.counted],
        "No run on real data bears on {}.": having(NOT_RUN),
    }
    if len(having(NOT_RUN)) == len(claims):
        return f"No run on real data bears on any of the paper's {len(claims)} claims."
    sentences = [words.format(_listed([x.entry["name"] for x in own])) for words, own in groups.items() if own]
    decided = len(claims) - len(having(INCONCLUSIVE)) - len(having(NOT_RUN))
    opening = f"Of the {len(claims)} claims that we take from the paper, {decided or 'none'} can be decided"
    if decided and not having(NOT_REPRODUCED):
        opening += ", and none is contradicted"
    if late := sum(claim.rule_came_after_data for claim in claims):
        sentences.append(f"The rules for {late} of the claims were written after their data.")
    return " ".join([f"{opening}.", *sentences])


def _row(claim: Claim, markup: _Markup, numbers: dict[str, int]) -> list[str]:
    entry, text = claim.entry, markup.text
    lesson = markup.link(f"notebook {entry['notebook']}", markup.lesson(entry["notebook"]), _anchor(entry["section"]))
    what = [text(entry["claim"]), f"<small>{text(', '.join(entry['covers']))}; {lesson}</small>"]
    if "note" in entry:
        what.append(f"<small>{text(entry['note'])}</small>")

    how = [f"{text(entry['measure'])}: {_rule(entry)}"]
    interval = f"The interval is over {entry['interval']}." if "interval" in entry else "The count is exact."
    if "n_models" in entry and entry["combine"] == "mean" and not claim.full_scale:
        interval = f"The interval is over {entry['interval']}, and over models."
    details = [interval, f"It needs {_cited(entry['controls'], numbers)}."]
    if claim.rule_came_after_data:
        details.append("<i>Written after its data.</i>")
    how.append(f"<small>{' '.join(details)}</small>")
    for form in entry.get("earlier", []):
        outcome = f", which {side}" if (side := claim.under(form)) else ""
        how.append(f"<small>{text(form['when'])}: {_rule(form)}{outcome}.</small>")

    ours = [_finding(claim, finding, markup, numbers) for finding in claim.findings]
    if claim.combined:
        ours.insert(0, f"{_judged(claim, claim.combined)}, as the {entry['combine']} over the models:")
    if lacks := [*(_as_clause(_described(name)[0]) for name in claim.failed), *claim.lacking]:
        ours.append(f"<i>Lacks {text('; '.join(lacks))}.</i>")
    paper = text(entry["paper"]) if isinstance(entry["paper"], str) else _number(entry["paper"])
    return ["<br>".join(what), "<br>".join(how), paper, "<br>".join(ours), claim.verdict]


def _finding(claim: Claim, finding: Finding, markup: _Markup, numbers: dict[str, int]) -> str:
    if finding.estimate and finding in claim.counted and not claim.combined:
        words = [_judged(claim, finding.estimate)]
    else:
        words = [_figure(finding.estimate) if finding.estimate else "no figure"]
    if finding.synthetic:
        words.append("synthetic, so not counted")
    elif finding.missing:
        words.append(f"without {markup.text(finding.missing)}")
    elif finding.failed:
        words.append(f"fails {_cited(finding.failed, numbers)}")
    elif finding not in claim.counted:
        words.append("at a smaller scale, so not counted")
    run = finding.run
    name = markup.link(run.name, run.page, "") if run.page else markup.text(run.name)
    used = markup.text("; ".join(filter(None, (finding.model, finding.data))))
    return f"{', '.join(words)} <small>({name}: {used})</small>"


def _rule(form: dict[str, Any]) -> str:
    words = str(Rule(**form["rule"]))
    if form.get("with_interval"):
        words += " by more than its margin"
    if "combine" in form:
        return f"{words}, for the {form['combine']} of the models"
    return words if "claim" in form else f"{words}, in every run"


def _judged(claim: Claim, found: Estimate) -> str:
    return f"<b>{_figure(found)}</b> {claim.rule.side(found)}"


def _figure(found: Estimate) -> str:
    value = _number(found.value)
    if found.low == found.high:
        return value
    if not found.has_interval:
        return f"{value} (no interval)"
    if math.isinf(found.high):
        return f"{value} (at least {_number(found.low)})"
    if math.isclose(found.value - found.low, found.high - found.value):
        return f"{value} ± {_number(found.high - found.value)}"
    return f"{value} ({_number(found.low)} to {_number(found.high)})"


def _number(value: float) -> str:
    return f"{round(value, 3 if abs(value) < 10 else 1 if abs(value) < 100 else 0) + 0:,g}"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(words) if len(words) < 3 else f"{', '.join(words[:-1])}, and {words[-1]}"


def _numbered_controls(claims: Sequence[Claim]) -> dict[str, int]:
    names = dict.fromkeys(name for claim in claims for name in claim.entry["controls"])
    return {name: i + 1 for i, name in enumerate(names)}


def _cited(names: Sequence[str], numbers: dict[str, int]) -> str:
    word = "control" if len(names) == 1 else "controls"
    return f"{word} {_listed([str(i) for i in sorted(numbers[name] for name in names)])}"


def _described(control: str) -> list[str]:
    """What it asks for, and then why."""
    return (inspect.getdoc(getattr(controls, control)) or control).split("\n\n")


def _as_clause(sentence: str) -> str:
    return re.sub("^[A-Z](?![A-Z])", lambda first: first[0].lower(), sentence).removesuffix(".")


def _anchor(heading: str) -> str:
    """As Jupyter and our pages name a heading."""
    return "#" + quote(heading.replace(" ", "-"), safe="?/:@!$&'()*+,;=")


def _rendered(number: str, out: Path) -> Path:
    return out / "notebooks" / f"{notebook_of(number).name}.html"


def _address(path: Path, out: Path) -> str:
    if path.resolve().anchor != out.resolve().anchor:  # another drive
        return path.resolve().as_uri()
    return quote(Path(os.path.relpath(path.resolve(), out.resolve())).as_posix())


def _by_paper(claims: Sequence[Claim]) -> dict[str, list[Claim]]:
    return {claim.paper: [other for other in claims if other.paper == claim.paper] for claim in claims}


def _counts(claims: Sequence[Claim]) -> list[list[str]]:
    counts = Counter((claim.paper, claim.verdict) for claim in claims)
    return [[paper, *(str(counts[paper, verdict]) for verdict in VERDICTS)] for paper in _by_paper(claims)]


def _markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
