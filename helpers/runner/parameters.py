"""From a preset and `-p` flags to checked values of the types that a notebook declares."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from helpers.messages import suggest, suggest_path
from helpers.runner.catalog import Notebook, Parameter
from helpers.yamls import load_yaml, parse_yaml

OUTPUT = "output_dir"  # the runner sets this one


def resolve(notebook: Notebook, preset: str, flags: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Every parameter's value: the default, then the preset's, then the flag's."""
    declared = {name: parameter for name, parameter in notebook.parameters.items() if name != OUTPUT}
    values = {name: parameter.default for name, parameter in declared.items()}
    for name, given in [*_read_preset(notebook, preset).items(), *flags]:
        name = notebook.roles.renamed.get(name, name)
        if name == OUTPUT:
            raise ValueError(f"{OUTPUT} is the run folder. Choose it with --out.")
        if name not in declared:
            raise ValueError(f"{notebook.name} has no parameter {name!r}.{suggest(name, declared)}")
        values[name] = _convert(name, given, declared[name])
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
    for old, new in notebook.roles.renamed.items():
        if old in content and new in content and content[old] != content[new]:
            raise ValueError(f"{path} sets {new} twice, since {old} is another name for it.")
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
