"""All that a user's program can name. At a release: python -m tests.promises.surface > tests/promises/released.json"""

import dataclasses
import importlib
import inspect
import json

from helpers.runner.catalog import notebooks
from helpers.runner.cli import _parser

MODULES = ["helpers", *(f"helpers.{x}" for x in ("acam", "data", "medical", "plots", "notebook", "integrations"))]


def signature(function):
    """Each argument as `name` or `name=default`, with a star in front if it is given by keyword only."""

    def describe(argument):
        default = getattr(argument.default, "__name__", None) or repr(argument.default)
        star = "" if argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD) else "*"
        return star + argument.name + ("" if argument.default is argument.empty else f"={default}")

    arguments = inspect.signature(function).parameters.values()
    if any(argument.name.startswith("_") for argument in arguments):  # a result, which only our functions make
        return []
    return [describe(argument) for argument in arguments]


def members(kind):
    """A class's own public methods with their signatures, and its properties and fields with none."""
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = sorted(name for name in {*vars(kind), *fields} if name[0] != "_" and not name.endswith("_request"))
    return {x: signature(getattr(kind, x)) if x not in fields and callable(getattr(kind, x)) else [] for x in names}


def calls():
    signatures = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            signatures[full_name] = signature(value)
            if inspect.isclass(value):
                signatures |= {f"{full_name}.{member}": own for member, own in members(value).items()}
    return signatures


def commands():
    [subcommands] = _parser()._subparsers._group_actions
    return {
        name: [
            f"{flag} takes {action.nargs or 1} {choice}".strip()
            for action in command._actions[1:]
            for flag in action.option_strings or [action.dest]
            for choice in action.choices or [""]
        ]
        for name, command in subcommands.choices.items()
    }


def parameters():
    def names(notebook):
        return [f"{name}: {x.kind_name}" for name, x in notebook.parameters.items()]

    return {notebook.name: [*notebook.presets, *names(notebook)] for notebook in notebooks()}


if __name__ == "__main__":
    parts = {"calls": calls(), "commands": commands(), "parameters": parameters()}
    lines = {part: ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in x.items()) for part, x in parts.items()}
    print("{" + ",\n".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items()) + "}")
