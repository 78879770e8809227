"""Turn a preset and `-p` flags into checked values of the types that a notebook declares."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from helpers.base.messages import suggest, suggest_path
from helpers.base.text import load_yaml, parse_yaml
from helpers.runner.catalog import Notebook, Parameter

OUTPUT = "output_dir"  # the runner sets this one
_NO_VALUE = ("", "~", "null", "none")


def resolve(notebook: Notebook, preset: str, flags: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Every parameter's value: the default, then the preset's, then the flag's. A flag is a name and a value."""
    declared = {name: parameter for name, parameter in notebook.parameters.items() if name != OUTPUT}
    values = {name: parameter.default for name, parameter in declared.items()}
    for name, given in [*_read_preset(notebook, preset).items(), *flags]:
        if name == OUTPUT:
            raise ValueError(f"{OUTPUT} is the run folder. Choose it with --out.")
        if name not in declared:
            raise ValueError(f"{notebook.name} has no parameter {name!r}.{suggest(name, declared)}")
        values[name] = _convert(name, given, declared[name])
    return values


def _read_preset(notebook: Notebook, preset: str) -> dict[str, Any]:
    path = notebook.presets.get(preset, Path(preset).expanduser())
    if path is None:
        return {}
    if not path.is_file():
        hint = suggest_path(path) if path.suffix and not path.exists() else ""
        hint = hint or suggest(preset, notebook.presets)
        raise ValueError(f"{preset!r} is neither a preset of {notebook.name} nor a file.{hint}")

    content = load_yaml(path)
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold lines of the form `name: value`.")
    return content


def _convert(name: str, given: Any, parameter: Parameter) -> Any:
    value = _read_text(name, given, parameter.kind) if isinstance(given, str) else given
    try:
        return TypeAdapter(parameter.kind).validate_python(value)
    except ValidationError:
        raise ValueError(
            f"Parameter {name} must be {parameter.kind_name}, such as {parameter.default!r}, not {repr(given)[:200]}."
        ) from None


def _read_text(name: str, text: str, kind: Any) -> Any:
    """None, a list or a mapping, if the text spells one and the type allows it. Pydantic reads numbers and switches."""
    # For example, Optional[list[str]] allows {list, NoneType}.
    is_union = get_origin(kind) not in (None, list, dict)
    members = get_args(kind) if is_union else [kind]
    allowed = {get_origin(member) or member for member in members}

    if text.strip().lower() in _NO_VALUE:
        if type(None) in allowed:
            return None
        if list in allowed and str not in allowed:
            return []
    if allowed & {list, dict} and text.lstrip().startswith(("[", "{")):
        return parse_yaml(text, f"The value of {name}")
    if list in allowed:
        return [part.strip() for part in text.split(",") if part.strip()]
    return text
