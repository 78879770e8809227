"""The finished parts of a long run, each in a file named for all that made it."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.data.images import Item
from helpers.digests import bytes_of, code_digest, digest_of_facts, weights_digest, without_addresses
from helpers.files import StrPath, check_format, make_folder, write_json
from helpers.locks import locked
from helpers.network.probe import Probe
from helpers.provenance import environment

FORMAT, VERSION = "conceptbook grid part", 1


class Parts:
    """Tables by name. With a `folder`, they outlive the process."""

    def __init__(self, folder: StrPath | None, probe: Probe, images: Sequence[Item], settings: Any) -> None:
        self._folder = None if folder is None else Path(folder).expanduser()
        self._tables: dict[tuple[str, ...], pd.DataFrame] = {}
        if self._folder:
            make_folder(self._folder)
            self._key = _content_key(probe, images, settings)

    def writing(self) -> AbstractContextManager[None]:
        """Other grids may share the folder, since their parts have other names. The same grid may not."""
        return locked(self._folder, f"run of grid {self._key[:12]}") if self._folder else nullcontext()

    def get(self, *name: str) -> pd.DataFrame | None:
        if name not in self._tables and (path := self._path(name)) and path.exists():
            content = json.loads(path.read_bytes())
            check_format(path, content, FORMAT, VERSION)
            self._tables[name] = pd.DataFrame(content["table"])
        return self._tables.get(name)

    def put(self, table: pd.DataFrame, *name: str) -> None:
        self._tables[name] = table
        if path := self._path(name):
            write_json(path, {"format": FORMAT, "format_version": VERSION, "table": table.to_dict("list")}, None)

    def _path(self, name: tuple[str, ...]) -> Path | None:
        return self._folder and self._folder / f"{digest_of_facts([self._key, name])[:32]}.json"


def _content_key(probe: Probe, images: Sequence[Item], settings: Any) -> str:
    """The model, the images as it sees them, our code, and the machine, since the parts hold timings."""
    machine = environment()
    facts = [settings, probe.pool, probe.dtype, probe.device, machine["versions"], machine["hardware"]]
    facts += [weights_digest(probe.model), without_addresses(probe.model), code_digest()]
    digest = hashlib.sha256(digest_of_facts(facts).encode())
    for _, batch in probe.batches(images, "Identifying the run"):
        for tensor in batch.tensors.values():
            digest.update(bytes_of(tensor))
    return digest.hexdigest()
