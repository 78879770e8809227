"""From a preset and `-p` flags to checked values of the types that a notebook declares."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from helpers.base.messages import suggest, suggest_path
from helpers.base.text import load_yaml, parse_yaml
from helpers.runner.catalog import Notebook, Parameter

OUTPUT = "output_dir"  # the runner sets this one


def resolve(notebook: Notebook, preset: str, flags: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Every parameter's value: the default, then the preset's, then the flag's."""
    declared = {name: parameter for name, parameter in notebook.parameters.items() if name != OUTPUT}
    values = {name: parameter.default for name, parameter in declared.items()}
    # A copy of a lesson from before a parameter was renamed knows only the old name, and the presets use the new.
    renamed = notebook.original.roles.renamed
    other_names = {new: old for old, new in renamed.items() if old in declared and new not in declared}
    other_names |= notebook.roles.renamed
    for settings in (_read_preset(notebook, preset).items(), flags):
        given_as: dict[str, str] = {}
        for word, given in settings:
            name = other_names.get(word, word)
            if name == OUTPUT:
                raise ValueError(f"{OUTPUT} is the run folder. Choose it with --out.")
            if name not in declared:
                raise ValueError(f"{notebook.name} has no parameter {name!r}.{suggest(name, declared)}")
            value = _convert(word, given, declared[name])
            if given_as.setdefault(name, word) != word and value != values[name]:
                raise ValueError(f"{given_as[name]} and {word} are two names of one parameter. Set only {name}.")
            values[name] = value
    return values


def emptied(notebook: Notebook, values: dict[str, Any]) -> str:
    """A line on each list that was emptied: a likely cause of a failure."""
    names = [name for name, value in values.items() if value in ([], {}) and notebook.parameters[name].default]
    return "".join(
        f"\nNote that {name} is empty, and is usually {notebook.parameters[name].default}." for name in names
    )


def _read_preset(notebook: Notebook, preset: str) -> dict[str, Any]:
    path = notebook.presets.get(preset, Path(preset).expanduser())
    if path and not path.is_file():
        hint = suggest_path(path) if path.suffix and not path.exists() else ""
        raise ValueError(
            f"{preset!r} is neither a preset of {notebook.name} nor a file.{hint or suggest(preset, notebook.presets)}"
        )
    if path is None:
        return {}
    content = load_yaml(path)
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold lines of the form `name: value`.")
    return content


def _convert(name: str, given: Any, parameter: Parameter) -> Any:
    kinds = (parameter.kind,) if get_origin(parameter.kind) in (None, list, dict) else get_args(parameter.kind)
    containers = {get_origin(kind) or kind for kind in kinds} & {list, dict}
    value = given
    if isinstance(given, str):
        if given.strip().lower() in ("", "~", "null", "none"):
            if type(None) in kinds:
                return None
            if list in containers and str not in kinds:
                return []
        if containers and given.lstrip().startswith(("[", "{")):
            value = parse_yaml(given, f"The value of {name}")
        elif list in containers:
            value = [part.strip() for part in given.split(",") if part.strip()]
    try:
        return TypeAdapter(parameter.kind).validate_python(value)
    except ValidationError:
        raise ValueError(
            f"Parameter {name} must be {parameter.kind_name}, such as {parameter.default!r}, not {repr(given)[:200]}."
        ) from None
