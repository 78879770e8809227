"""Links in Markdown, for notebooks and pages that leave the project's folders."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

_FENCE = r"^ *(?P<fence>```+|~~~+).*?^ *(?P=fence)"
_VERBATIM = rf"{_FENCE}|(?P<ticks>`+).+?(?P=ticks)|\\.|\$\$.*?\$\$|\$[^$\n]+\$"
# Both parts may hold brackets, as in [figure [3]](page.md#Textures-(DTD)).
_LINK = r'!?\[(?P<words>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?P<target>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"]*")?\)'


def is_relative(target: str) -> bool:
    """Whether it names a file, and not a web address, an attachment or a place on the same page."""
    return not re.match(r"[a-zA-Z][\w+.-]*:|//|#", target)


def without_dead_links(text: str, folder: Path) -> str:
    """A link to a file that is not within `folder` becomes its words, and the file's name."""

    def described(link: re.Match[str]) -> str:
        path = unquote(link["target"].partition("#")[0])
        if not path.startswith("/") and ".." not in PurePosixPath(path).parts and (folder / path).exists():
            return link[0]
        words, name = without_dead_links(link["words"], folder), re.sub(r"^(\.\./)+", "", path)
        return words if name in words else f"{words} (`{name}`)"

    return _replace_links(text, described)


def with_links_to_html(text: str) -> str:
    """For a folder in which each notebook and each Markdown file has become a page."""

    def to_page(link: re.Match[str]) -> str:
        target = re.sub(r"\.(md|ipynb)(?=#|$)", ".html", link["target"])
        return link[0].replace(f"]({link['target']}", f"]({target}")

    return _replace_links(text, to_page)


def with_github_anchors(text: str) -> str:
    """The manual links to "## Real data" as GitHub names it, #real-data. JupyterLab would know only #Real-data."""

    def anchored(found: re.Match[str]) -> str:
        if not found["heading"]:
            return found[0]
        name = re.sub(r"\]\(.*?\)|[^\w -]", "", found["heading"].lower()).replace(" ", "-")
        return f'{found[0]}<a id="{name}"></a>'

    return re.sub(rf"{_FENCE}|^#+ (?P<heading>[^\r\n]+)", anchored, text, flags=re.DOTALL | re.MULTILINE)


def _replace_links(text: str, replace: Callable[[re.Match[str]], str]) -> str:
    """Only the relative ones, and none in code or mathematics."""

    def replaced(found: re.Match[str]) -> str:
        return replace(found) if found["target"] and is_relative(found["target"]) else found[0]

    return re.sub(f"{_VERBATIM}|{_LINK}", replaced, text, flags=re.DOTALL | re.MULTILINE)
