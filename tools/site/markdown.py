"""From the Markdown that GitHub and Jupyter read to MyST, the dialect that Sphinx reads."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from helpers.runner.links import with_targets


def with_site_links(text: str) -> str:
    """In the site, the pages of docs/ are at the top, and notebooks/ holds a page for each notebook and the gallery."""
    return with_targets(text, _in_the_site)


def _in_the_site(target: str) -> str:
    path, _, anchor = target.partition("#")
    path = re.sub(r"^\.\./docs/", "../", path)
    path = re.sub(r"^\.\./notebooks/?$", "../notebooks/index.md", path)
    path = re.sub(r"^\.\./notebooks/", "notebooks/", path)
    path = re.sub(r"\.ipynb$", ".md", path)
    if not anchor:
        return path
    # Jupyter keeps a heading's capitals, punctuation and mathematics in its anchor. MyST drops them.
    slug = re.sub(r"\$.*?\$|[^\w-]", "", unquote(anchor)).lower()
    return f"{path}#{slug}"


def fenced(kind: str, body: str) -> str:
    """A block of code, or a {directive}. Its fence is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"\n{fence}{kind}\n{body.rstrip()}\n{fence}\n"


def contents(pages: Iterable[str], caption: str = "") -> str:
    """Entries for the sidebar, under the page that holds this."""
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return fenced("{toctree}", "\n".join([*options, "", *pages]))
