"""What `tcav` returns, its folder on disk, and its table as LaTeX."""

import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch

from helpers.base.digests import weights_digest
from helpers.base.files import (
    StrPath,
    check_folder_is_ours,
    check_format,
    csv_bytes,
    json_bytes,
    write_bytes,
    write_with_copies,
)
from helpers.base.locks import locked
from helpers.base.messages import check_folder
from helpers.base.provenance import environment
from helpers.cavs.cav import CAV, description_of
from helpers.cavs.statistics import Evidence
from helpers.network.hooks import unwrapped
from helpers.network.probe import Probe

FORMAT = "conceptbook TCAV result"
VERSION = 2  # in version 1, only the provenance has the weights' digest, and the CAVs do not
# Found as text, so that a result whose result.json is damaged can still be replaced.
_VECTORS_NAME = re.compile(rb'"vectors": "(vectors-[0-9a-f]{16}\.safetensors)"')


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
        # Significant effects are bold, and notes become numbered footnotes.
        notes = list(dict.fromkeys(note for note in self.table.note if note))
        lines = [r"\begin{tabular}{llllrrrr}", r"\toprule", _HEADER, r"\midrule"]
        lines += [_latex_row(row, notes) for row in self.table.itertuples()]
        lines.append(r"\bottomrule")
        for number, note in enumerate(notes, start=1):
            lines.append(rf"\multicolumn{{8}}{{l}}{{\footnotesize $^{{{number}}}$ {note.translate(_ESCAPES)}}} \\")
        lines.append(r"\end{tabular}")
        return "\n".join(lines) + "\n"

    def save(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Write the whole result, with table.csv and table.tex beside it for reading.

        overwrite: replace an earlier result in that folder. No other file is ever replaced.
        """
        folder = Path(folder).expanduser()
        tensors = {f"cav {i}": cav.vector for i, cav in enumerate(self.cavs.values())}
        for layer in self._origins:
            tensors[f"origin {layer}"] = self._origins[layer]
            tensors[f"controls {layer}"] = self._controls[layer]
        vectors = safetensors.torch.save({name: tensor.clone() for name, tensor in tensors.items()})
        # Named for its content, so that a result that is already here stays whole until result.json is replaced.
        vectors_file = folder / f"vectors-{hashlib.sha256(vectors).hexdigest()[:16]}.safetensors"
        content = {
            "format": FORMAT,
            "format_version": VERSION,
            "provenance": self.provenance,
            "vectors": vectors_file.name,
            "table": self.table.to_dict("list"),
            "scores": self.scores.to_dict("list"),
            "sensitivities": self.sensitivities.to_dict("list"),
            "cavs": [description_of(cav) for cav in self.cavs.values()],
            "evidence": self._evidence.to_json(),
        }
        copies = {folder / "table.csv": csv_bytes(self.table), folder / "table.tex": self.to_latex().encode()}

        index = folder / "result.json"
        with locked(folder, "save"):
            check_folder_is_ours(index, FORMAT, copies)
            if index.exists() and not overwrite:
                raise FileExistsError(
                    f"{folder} already holds a result. Choose another folder, or pass overwrite=True."
                )
            old_vectors = _VECTORS_NAME.search(index.read_bytes()) if index.exists() else None
            write_bytes(vectors_file, vectors)
            write_with_copies(index, json_bytes(content), copies)
            if old_vectors and old_vectors[1].decode() != vectors_file.name:
                (folder / old_vectors[1].decode()).unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: StrPath) -> "TCAVResult":
        """Read a folder that `save` wrote."""
        index = Path(folder).expanduser() / "result.json"
        check_folder(index.parent, "a result, which holds result.json")
        if not index.exists():
            raise FileNotFoundError(f"{folder} holds no result.json. Give the folder that `save` wrote.")
        try:
            content = json.loads(index.read_bytes())
            check_format(index, content, FORMAT, VERSION)
            vectors_file = index.with_name(Path(content["vectors"]).name)
            tensors = safetensors.torch.load(vectors_file.read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError, safetensors.SafetensorError) as error:
            raise ValueError(f"The result in {folder} is damaged: {error}") from error

        cavs = {}
        for i, description in enumerate(content["cavs"]):
            description.setdefault("weights", content["provenance"]["weights"])  # version 1
            cavs[description["concept"], description["layer"]] = CAV(tensors[f"cav {i}"], **description)
        return cls(
            table=pd.DataFrame(content["table"]),
            scores=pd.DataFrame(content["scores"]),
            sensitivities=pd.DataFrame(content["sensitivities"]),
            cavs=cavs,
            provenance=content["provenance"],
            _evidence=Evidence.from_json(content["evidence"]),
            _origins={layer: tensors[f"origin {layer}"] for _, layer in cavs},
            _controls={layer: tensors[f"controls {layer}"] for _, layer in cavs},
        )


def provenance_of(
    model: torch.nn.Module, probe: Probe, settings: dict[str, Any], data: dict[str, str], notices: list[str]
) -> dict[str, Any]:
    """What a result was made from. `data` has a digest of each set of images."""
    how_it_ran = {"layers": probe.layers, "device": str(probe.device), "dtype": str(probe.dtype).removeprefix("torch.")}
    return {
        "model": probe.card.name,
        "weights": weights_digest(unwrapped(model)),
        "settings": settings | how_it_ran,
        "data": data,
        "warnings": notices,
        **environment(),
    }


_HEADER = r"Target & Concept & Layer & Method & TCAV score & CAV accuracy & Effect [95\% CI] & $p$ (Holm) \\"
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def _latex_row(row: Any, notes: list[str]) -> str:
    names = [str(name).translate(_ESCAPES) for name in (row.target, row.concept, row.layer, row.method)]
    score = f"{row.score:.2f}"
    if math.isfinite(row.score_std):
        score += rf" \pm {row.score_std:.2f}"
    if row.note:
        score = f"({score})^{{{notes.index(row.note) + 1}}}"
    effect = rf"$\mathbf{{{row.effect:.2f}}}$" if row.significant else _latex_number(row.effect)
    interval = f"[{_latex_number(row.effect_low)}, {_latex_number(row.effect_high)}]"
    p_value = "$<0.001$" if row.p_adjusted < 0.001 else _latex_number(row.p_adjusted, digits=3)
    cells = [*names, f"${score}$", _latex_number(row.accuracy), f"{effect} {interval}", p_value]
    return " & ".join(cells) + r" \\"


def _latex_number(value: float, digits: int = 2) -> str:
    return f"${value:.{digits}f}$" if math.isfinite(value) else "--"
