"""The scorecard as a page, in HTML and in Markdown."""

import html
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from helpers.files import atomic
from helpers.runner.catalog import find_notebook
from helpers.runner.run import write_html
from helpers.runner.scorecard import VERDICTS, Claim, Finding

TITLE = "What reproduces"
METHOD = (
    "Each claim has a measure and a rule. It is reproduced if every run that bears on it agrees or, for a claim about"
    " several models, if their mean or best does. Unless the runs had the paper's own models, data and settings, that"
    " is at a smaller scale. Synthetic data never counts, even for a claim that the paper bases on a simulation. The "
    "rules are ours. A margin is half of a 95% interval, over seeds or concepts; rules without one take no account of"
    " noise. A small run on a stand-in model can fail to reproduce a claim without refuting it."
)
COLUMNS = ("Claim", "Measure and rule", "Paper", "Ours", "Verdict")
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
p { max-width: 50rem } small { color: #555 } table { border-collapse: collapse; width: 100%; table-layout: fixed }
th, td { text-align: left; vertical-align: top; padding: .5rem; border-top: 1px solid #ddd; overflow-wrap: anywhere }
th:nth-child(3) { width: 6rem } th:nth-child(4) { width: 30% } th:nth-child(5) { width: 8rem }
.v0 td:last-child { background: #9fd8c4 } .v1 td:last-child { background: #d9f0e8 }
.v2 td:last-child { background: #f8dcc4 } .v3 td:last-child { background: #eee }
"""


def summary(claims: Sequence[Claim]) -> str:
    """A Markdown table of the verdicts' counts."""
    return _markdown_table(["Paper", *VERDICTS], _counts(claims))


def write_report(claims: Sequence[Claim], out: Path) -> None:
    for number in sorted({claim.entry["notebook"] for claim in claims}):
        write_html(find_notebook(number).path, _rendered(number, out))
    for name, text in {"scorecard.md": as_markdown(claims, out), "scorecard.html": as_html(claims, out)}.items():
        with atomic(out / name) as partial:
            partial.write_bytes(text.encode())


def as_markdown(claims: Sequence[Claim], out: Path) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]|$])", r"\\\1", html.escape(" ".join(words.split()), quote=False))

    def link(words: str, path: Path) -> str:
        return f"[{text(words)}]({_address(path, out)})"

    parts = [f"# {TITLE}", "`conceptbook report` computes this page.", METHOD, summary(claims)]
    for paper, own in _by_paper(claims).items():
        rows = [_row(claim, text, link, find_notebook(claim.entry["notebook"]).path) for claim in own]
        parts += [f"## {paper}", _markdown_table(COLUMNS, rows)]
    return "\n\n".join(parts) + "\n"


def as_html(claims: Sequence[Claim], out: Path) -> str:
    def link(words: str, path: Path) -> str:
        return f'<a href="{_address(path, out)}">{html.escape(words)}</a>'

    def row(cells: Sequence[str], tag: str = "td", kind: str = "") -> str:
        return f'<tr class="{kind}">{"".join(f"<{tag}>{cell}</{tag}>" for cell in cells)}</tr>'

    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">']
    parts += [f"<title>{TITLE}</title><style>{_STYLE}</style><h1>{TITLE}</h1><p>{METHOD}</p>"]
    for paper, *counts in _counts(claims):
        parts.append(f"<p><b>{paper}:</b> {'; '.join(map(' '.join, zip(counts, VERDICTS, strict=True)))}.</p>")
    for paper, own in _by_paper(claims).items():
        parts += [f"<h2>{paper}</h2><table>", row(COLUMNS, "th")]
        for claim in own:
            cells = _row(claim, html.escape, link, _rendered(claim.entry["notebook"], out))
            parts.append(row(cells, kind=f"v{VERDICTS.index(claim.verdict)}"))
        parts.append("</table>")
    return "\n".join([*parts, "</html>\n"])


def _row(claim: Claim, text: Callable[[str], str], link: Callable[[str, Path], str], lesson: Path) -> list[str]:
    combined = claim.combined if len(claim.counted) > 1 else None

    def figure(value: float, margin: float) -> str:
        return _number(value) + (f" ± {_number(margin)}" if margin else "")

    def judged(value: float, margin: float) -> str:
        return f"<b>{figure(value, margin)}</b> {'agrees' if claim.agrees(value, margin) else 'differs'}"

    def ours(finding: Finding) -> str:
        shown = (figure if combined or finding not in claim.counted else judged)(finding.value, finding.margin)
        run = link(finding.run.name, finding.run.page) if finding.run.page else text(finding.run.name)
        used = text("; ".join(filter(None, (finding.model, finding.data))))
        return f"{shown}{', synthetic, so not counted' * finding.synthetic} <small>({run}: {used})</small>"

    lines = list(map(ours, claim.findings))
    if combined:
        lines.insert(0, f"{judged(*combined)}, as the {claim.entry['combine']} of:")
    entry = claim.entry
    where = f"{text(', '.join(entry['covers']))}; {link('notebook ' + entry['notebook'], lesson)}"
    return [
        f"{text(entry['claim'])}<br><small>{where}</small>",
        f"{text(entry['measure'])}<br><small>{text(entry['agrees'])}</small>",
        text(entry["paper"]) if isinstance(entry["paper"], str) else _number(entry["paper"]),
        "<br>".join(lines),
        claim.verdict,
    ]


def _number(value: float) -> str:
    return f"{round(value, 3 if abs(value) < 10 else 1 if abs(value) < 100 else 0) + 0:,g}"


def _rendered(number: str, out: Path) -> Path:
    return out / "notebooks" / f"{find_notebook(number).name}.html"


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
