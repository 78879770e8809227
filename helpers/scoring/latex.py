"""A TCAV table as LaTeX."""

import math
from typing import Any

import pandas as pd

_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)
_HEADER = r"Target & Concept & Layer & Method & TCAV score & CAV accuracy & Effect [95\% CI] & $p$ (Holm) \\"


def latex_table(table: pd.DataFrame) -> str:
    """Significant effects are bold. Notes become numbered footnotes."""
    notes = list(dict.fromkeys(note for note in table.note if note))
    rows = [_row(row, notes) for row in table.itertuples()]
    footnotes = [
        rf"\multicolumn{{8}}{{l}}{{\footnotesize $^{{{i}}}$ {_text(note)}}} \\" for i, note in enumerate(notes, 1)
    ]
    lines = [r"\begin{tabular}{llllrrrr}", r"\toprule", _HEADER, r"\midrule", *rows, r"\bottomrule", *footnotes]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _row(row: Any, notes: list[str]) -> str:
    score = f"{row.score:.2f}" + (rf" \pm {row.score_std:.2f}" if math.isfinite(row.score_std) else "")
    mark = f"^{{{notes.index(row.note) + 1}}}" if row.note else ""
    effect = rf"$\mathbf{{{row.effect:.2f}}}$" if row.significant else _number(row.effect)
    interval = f"[{_number(row.effect_low)}, {_number(row.effect_high)}]"
    p = "$<0.001$" if row.p_adjusted < 0.001 else _number(row.p_adjusted, 3)
    names = map(_text, (row.target, row.concept, row.layer, row.method))
    return (
        " & ".join(
            [*names, f"$({score}){mark}$" if mark else f"${score}$", _number(row.accuracy), f"{effect} {interval}", p]
        )
        + r" \\"
    )


def _number(value: float, digits: int = 2) -> str:
    return f"${value:.{digits}f}$" if math.isfinite(value) else "--"


def _text(value: object) -> str:
    return str(value).translate(_ESCAPES)
