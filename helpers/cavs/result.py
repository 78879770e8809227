"""A TCAV table as LaTeX."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch

from helpers.base.files import StrPath, atomic, check_format, csv_bytes, json_bytes, write_with_copies
from helpers.base.locks import locked
from helpers.base.messages import check_folder
from helpers.cavs.cav import CAV
from helpers.cavs.statistics import Evidence

# What `tcav` returns, and its folder on disk.

FORMAT, VERSION = "conceptbook TCAV result", 2  # in version 1, only the provenance has the weights' digest
_FILES = ("result.json", "table.csv", "table.tex")
_TABLES = ("table", "scores", "sensitivities")


@dataclass(frozen=True, eq=False)
class TCAVResult:
    """What `tcav` returns.

    table: a row for each target, concept, layer and method. docs/statistics.md defines its columns.
    scores, sensitivities: the same results for each random set, and for each input.
    cavs: the first method's mean CAVs, as `cavs[concept, layer]`.
    provenance: the model, data, settings, versions and warnings.
    """

    table: pd.DataFrame
    scores: pd.DataFrame = field(repr=False)
    sensitivities: pd.DataFrame = field(repr=False)
    cavs: dict[tuple[str, str], CAV] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)
    _evidence: Evidence = field(repr=False)
    _origins: dict[str, torch.Tensor] = field(repr=False)  # by layer, the random images' mean
    _controls: dict[str, torch.Tensor] = field(repr=False)  # by layer, CAVs of one random set against another

    def compare(self, concept: str, other: str) -> pd.DataFrame:
        """Test whether one concept's effect differs from another's, for each target and layer."""
        return self._evidence.compare(concept, other)

    def to_latex(self) -> str:
        """The table, for a document that uses the booktabs package."""
        return latex_table(self.table)

    def save(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Write the whole result, with table.csv and table.tex beside it for reading."""
        folder = Path(folder).expanduser()
        with locked(folder, "save"):
            if not overwrite and (taken := [name for name in _FILES if (folder / name).exists()]):
                raise FileExistsError(
                    f"{folder} already holds {taken[0]}. Choose another folder, or pass overwrite=True."
                )
            self._write(folder)

    def _write(self, folder: Path) -> None:
        tensors = {f"cav {i}": cav.vector for i, cav in enumerate(self.cavs.values())}
        tensors |= {f"origin {layer}": origin for layer, origin in self._origins.items()}
        tensors |= {f"controls {layer}": controls for layer, controls in self._controls.items()}
        vectors = safetensors.torch.save({name: tensor.clone() for name, tensor in tensors.items()})
        # Named for its content, so that the result already here stays whole until result.json is replaced.
        name = f"vectors-{hashlib.sha256(vectors).hexdigest()[:16]}.safetensors"
        with atomic(folder / name) as partial:
            partial.write_bytes(vectors)
        header = {"format": FORMAT, "format_version": VERSION, "provenance": self.provenance, "vectors": name}
        tables = {key: getattr(self, key).to_dict("list") for key in _TABLES}
        cavs = [cav._fields() for cav in self.cavs.values()]
        content = json_bytes(header | tables | {"cavs": cavs, "evidence": self._evidence.to_json()})
        copies = {folder / "table.csv": csv_bytes(self.table), folder / "table.tex": self.to_latex().encode()}
        write_with_copies(folder / "result.json", content, copies)
        for old in set(folder.glob(f"vectors-{'[0-9a-f]' * 16}.safetensors")) - {folder / name}:
            old.unlink()

    @classmethod
    def load(cls, folder: StrPath) -> "TCAVResult":
        """Read a folder that `save` wrote."""
        index = Path(folder).expanduser() / "result.json"
        check_folder(index.parent, "a result, which holds result.json")
        if not index.exists():
            inner = next(index.parent.glob("**/result.json"), None) if (index.parent / "run.json").exists() else None
            hint = f"Did you mean {str(inner.parent)!r}?" if inner else "Give the folder that `save` wrote."
            raise FileNotFoundError(f"{folder} holds no result.json. {hint}")
        try:
            content = json.loads(index.read_bytes())
            check_format(index, content, FORMAT, VERSION)
            tensors = safetensors.torch.load((index.parent / Path(content["vectors"]).name).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError, safetensors.SafetensorError) as error:
            raise ValueError(f"The result in {folder} is damaged: {error}") from error
        fields = [{"weights": content["provenance"]["weights"]} | own for own in content["cavs"]]
        cavs = {(own["concept"], own["layer"]): CAV(tensors[f"cav {i}"], **own) for i, own in enumerate(fields)}
        origins, controls = (
            {layer: tensors[f"{kind} {layer}"] for _, layer in cavs} for kind in ("origin", "controls")
        )
        table, scores, sensitivities = (pd.DataFrame(content[key]) for key in _TABLES)
        evidence = Evidence.from_json(content["evidence"])
        return cls(table, scores, sensitivities, cavs, content["provenance"], evidence, origins, controls)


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
