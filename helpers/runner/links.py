"""Rewrite the links in Markdown, for notebooks and pages that leave the project's folders."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

# Where brackets are no link: a block of code, code in a line, an escaped character, and mathematics.
_FENCE = r"^ *(?P<fence>```+|~~~+).*?^ *(?P=fence)"
_VERBATIM = rf"{_FENCE}|(?P<ticks>`+).+?(?P=ticks)|\\.|\$\$.*?\$\$|\$[^$\n]+\$"
# Both parts of a link may hold brackets, as in [figure [3]](page.md#Textures-(DTD)).
_WORDS = r"(?P<words>(?:[^\[\]]|\[[^\[\]]*\])*)"
_TARGET = r"(?P<target>(?:[^\s()]|\([^\s()]*\))+)"
_LINK = rf'!?\[{_WORDS}\]\({_TARGET}(?: "[^"]*")?\)'
# A web address or an attachment.
_NOT_A_FILE = re.compile(r"[a-zA-Z][\w+.-]*:|//")


def with_targets(text: str, new_target: Callable[[str], str]) -> str:
    """With `new_target(target)` for the target of each link to a file, or to a place on the same page."""

    def moved(link: re.Match[str]) -> str:
        return link[0].replace(f"]({link['target']}", f"]({new_target(link['target'])}")

    return _replace_links(text, moved)


def with_links_to_html(text: str) -> str:
    """For a folder in which each notebook and each Markdown file has become a page."""
    return with_targets(text, lambda target: re.sub(r"^([^#]*)\.(md|ipynb)(?=#|$)", r"\1.html", target))


def without_dead_links(text: str, folder: Path) -> str:
    """A link to a file that is not within `folder` becomes its words, and the file's name."""

    def described(link: re.Match[str]) -> str:
        path = unquote(link["target"].partition("#")[0])
        stays_within = not path.startswith("/") and ".." not in PurePosixPath(path).parts
        if stays_within and (folder / path).exists():
            return link[0]
        words = without_dead_links(link["words"], folder)  # they may hold a picture
        name = re.sub(r"^(\.\./)+", "", path)
        return words if name in words else f"{words} (`{name}`)"

    return _replace_links(text, described)


def with_github_anchors(text: str) -> str:
    """The manual links to "## Real data" as GitHub names it, #real-data. JupyterLab would know only #Real-data."""

    def anchored(found: re.Match[str]) -> str:
        if not found["heading"]:  # a block of code, whose comments look like headings
            return found[0]
        words = re.sub(r"\]\(.*?\)|[^\w -]", "", found["heading"].lower())
        return f'{found[0]}<a id="{words.replace(" ", "-")}"></a>'

    return re.sub(rf"{_FENCE}|^#+ (?P<heading>[^\r\n]+)", anchored, text, flags=re.DOTALL | re.MULTILINE)


def _replace_links(text: str, replace: Callable[[re.Match[str]], str]) -> str:
    def replaced(found: re.Match[str]) -> str:
        is_link = found["target"] and not _NOT_A_FILE.match(found["target"])
        return replace(found) if is_link else found[0]

    return re.sub(f"{_VERBATIM}|{_LINK}", replaced, text, flags=re.DOTALL | re.MULTILINE)
