"""A page for each public name: its signature, its docstring, and its example from docs/examples/."""

import ast
import dataclasses
import importlib
import inspect
import re
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from helpers.base.files import PROJECT
from tools.site.markdown import contents, fenced

MODULES = ["helpers", *(f"helpers.{x}" for x in ("data", "plots", "acam", "medical", "integrations", "notebook"))]
_COMMON = ("seed", "device", "dtype", "batch_size", "preprocess")  # docs/api.md describes them once


@dataclasses.dataclass(frozen=True)
class Example:
    """A script whose docstring lists the public names that it shows."""

    path: Path

    @property
    def names(self) -> list[str]:
        return re.findall(r"`(\w+)`", ast.get_docstring(ast.parse(self.path.read_bytes())) or "")

    @property
    def code(self) -> str:
        return self.path.read_text(encoding="utf-8").split('"""', 2)[2].strip()


def examples() -> list[Example]:
    return [Example(path) for path in sorted(PROJECT.glob("docs/examples/*.py"))]


@cache
def homes() -> dict[str, str]:
    """The module of each public name."""
    return {name: module for module in MODULES for name in importlib.import_module(module).__all__}


def files() -> dict[str, str]:
    by_name = {name: example for example in examples() for name in example.names}
    if missing := sorted(homes().keys() - by_name.keys()):
        raise SystemExit(f"No script in docs/examples/ names {', '.join(missing)} in its docstring.")
    pages = {module: _module_page(module) for module in MODULES}
    pages |= {f"{module}.{name}": _page(module, name, by_name[name]) for name, module in homes().items()}
    return {f"reference/{name}.md": text for name, text in pages.items()}


def overview(text: str) -> str:
    """docs/api.md, with each name in a table's first column linked to its page."""

    def link(code: re.Match[str]) -> str:
        return f"[{code[0]}](reference/{homes()[code[1]]}.{code[1]}.md)" if code[1] in homes() else code[0]

    text = re.sub(r"^\| [^|]+", lambda cell: re.sub(r"`(\w+)`", link, cell[0]), text, flags=re.MULTILINE)
    return text + contents(f"reference/{module}" for module in MODULES)


def _module_page(name: str) -> str:
    module = importlib.import_module(name)
    names = sorted(module.__all__, key=str.lower)
    rows = "".join(f"| [`{x}`]({name}.{x}.md) | {_summary(getattr(module, x))} |\n" for x in names)
    sidebar = contents(f"{x} <{name}.{x}>" for x in names)
    return f"# {name}\n\n{_summary(module)}\n\n| Name | Summary |\n|---|---|\n{rows}{sidebar}"


def _summary(value: Any) -> str:
    return _escaped(value.__doc__.partition("\n")[0]).replace("|", r"\|")


def _page(module: str, name: str, example: Example) -> str:
    value = getattr(importlib.import_module(module), name)
    parts = [f"# {module}.{name}", fenced(f"{{py:currentmodule}} {module}", ""), _entry(name, value, module)]
    result = inspect.signature(value).return_annotation
    if inspect.isclass(result) and result.__module__.startswith("helpers.") and result.__name__ not in homes():
        parts += ["## The result", _prose(result, module), *_members(result, module, ":no-index:\n")]
    return "\n\n".join([*parts, "## Example", fenced("python", example.code)])


def _entry(name: str, value: Any, module: str) -> str:
    if inspect.isclass(value):
        body = "\n".join([_prose(value, module), *_members(value, module)])
        return fenced(f"{{py:class}} {name}{_signature(value)}", f"\n{body}")
    return fenced(f"{{py:function}} {name}{_signature(value)}", f"\n{_prose(value, module)}")


def _members(kind: type, module: str, options: str = "") -> list[str]:
    entries = []
    for name, member in vars(kind).items():
        if name.startswith("_") or name.endswith("_request"):  # scikit-learn adds the latter
            continue
        if isinstance(member, property | cached_property):
            entries.append(fenced(f"{{py:property}} {name}", f"{options}\n{_prose(member, module)}"))
        elif inspect.isroutine(method := getattr(kind, name)):
            own = options + (":classmethod:\n" if isinstance(member, classmethod) else "")
            entries.append(fenced(f"{{py:method}} {name}{_signature(method)}", f"{own}\n{_prose(method, module)}"))
    return entries


def _arguments(value: Any) -> list[inspect.Parameter]:
    return [x for x in inspect.signature(value).parameters.values() if x.name != "self"] if callable(value) else []


def _signature(value: Any) -> str:
    """Without the arguments' types, which spell out every kind of input and would bury the names."""
    arguments = [x.replace(annotation=x.empty) for x in _arguments(value)]
    if any(x.name.startswith("_") for x in arguments):  # a result, which only our functions make
        return ""
    text = re.sub(r"<function (\w+) at \w+>|<([\w.]+): \d+>", r"\1\2", str(inspect.Signature(arguments)))
    result = inspect.signature(value).return_annotation
    if inspect.isclass(value) or result in (None, inspect.Signature.empty):
        return text
    result = result if isinstance(result, str) else inspect.formatannotation(result)
    return f"{text} -> " + re.sub(r"(\w+\.)+", "", result)


def _prose(value: Any, module: str) -> str:
    """A docstring as Markdown. A line such as "seed, path: ..." that starts with arguments becomes a definition."""
    arguments = [x.name for x in _arguments(value)]
    own_names = {*arguments, *(vars(value) if inspect.isclass(value) else ())}
    lines, described = [], []
    for line in _linked(_escaped(inspect.cleandoc(value.__doc__ or "")), module, own_names).splitlines():
        head, colon, rest = line.partition(": ")
        if colon and set(names := head.split(", ")) <= set(arguments):
            lines += ["", ", ".join(f"`{name}`" for name in names), f": {rest[0].upper()}{rest[1:]}"]
            described += names
        else:
            lines.append(line.strip())
    if common := [f"`{name}`" for name in arguments if name in _COMMON and name not in described]:
        lines += ["", ", ".join(common), ": See the [common arguments](../api.md#common-arguments)."]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Outside code, "hf:<id>" would pass for HTML."""
    return re.sub(r"`[^`]*`|[<*]", lambda found: found[0] if found[0][0] == "`" else rf"\{found[0]}", text)


def _linked(text: str, module: str, own_names: set[str]) -> str:
    def link(code: re.Match[str]) -> str:
        name = code[1].rpartition(".")[2]
        meant = (f"{module}.{code[1]}", f"helpers.{code[1]}", code[1])
        page = f"{homes().get(name)}.{name}"
        return f"[{code[0]}]({page}.md)" if page in meant and code[1] not in own_names else code[0]

    return re.sub(r"docs/([\w-]+\.md)", r"[](../\1)", re.sub(r"`([\w.]+)`", link, text))
