"""From the Markdown that GitHub and Jupyter read to MyST, the dialect that Sphinx reads."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

# A link's target, which may hold brackets: ](page#Textures-(Figure-3))
_LINK = re.compile(r"\]\(([\w./-]*)(?:#((?:[^\s()]|\([^\s()]*\))+))?\)")


def with_site_links(text: str) -> str:
    """In the site, the pages of docs/ are at the top, and notebooks/ holds a page for each notebook and the gallery."""

    def moved(link: re.Match[str]) -> str:
        path = re.sub(r"^\.\./docs/", "../", link[1])
        path = re.sub(r"^\.\./notebooks/?$", "../notebooks/index.md", path)
        path = re.sub(r"^\.\./notebooks/", "notebooks/", path)
        path = re.sub(r"\.ipynb$", ".md", path)
        return f"]({path}#{_slug(link[2])})" if link[2] else f"]({path})"

    return _LINK.sub(moved, text)


def _slug(anchor: str) -> str:
    """Jupyter keeps a heading's capitals, punctuation and mathematics in its anchor. MyST drops them."""
    return re.sub(r"\$.*?\$|[^\w-]", "", unquote(anchor)).lower()


def fenced(kind: str, body: str) -> str:
    """A block of code, or a {directive}. Its fence is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"\n{fence}{kind}\n{body.rstrip()}\n{fence}\n"


def folded(summary: str, body: str) -> str:
    """Markdown takes all that follows a tag for HTML, up to the next blank line."""
    return f"\n<details><summary>{summary}</summary>\n\n{body}\n\n</details>\n\n"


def contents(pages: Iterable[str], caption: str = "") -> str:
    """Entries for the sidebar, under the page that holds this."""
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return fenced("{toctree}", "\n".join([*options, "", *pages]))
