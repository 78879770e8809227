"""Gather the pages, the lessons and the reference in one folder, and run Sphinx on it."""

import re
import shutil
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from helpers.base.files import PROJECT
from helpers.runner.catalog import notebooks
from tools.site import lessons, reference
from tools.site.markdown import contents, with_site_links


def build(folder: Path) -> Path:
    """Write folder/source, and from it folder/site. Any warning is an error, and then leaves no site."""
    source, site = folder / "source", folder / "site"
    for old in (source, site):
        shutil.rmtree(old, ignore_errors=True)
    gather(source)
    render(source, site)
    return site


def gather(source: Path) -> None:
    shutil.copytree(PROJECT / "docs", source, ignore=shutil.ignore_patterns(".*", "examples"))
    pages = {path.name: with_site_links(path.read_text(encoding="utf-8")) for path in source.glob("*.md")}
    pages["index.md"] += sidebar(pages["index.md"])
    pages["api.md"] = reference.overview(pages["api.md"])
    files = pages | lessons.files(notebooks()) | reference.files()
    for name, content in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(content.encode() if isinstance(content, str) else content)


def render(source: Path, site: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--fail-on-warning", "--quiet", "--conf-dir", str(Path(__file__).parent)]
        if build_main([*options, "--doctree-dir", f"{scratch}/doctrees", str(source), f"{scratch}/site"]):
            raise SystemExit(f"The site was not built. The messages above refer to the pages' copies in {source}.")
        shutil.move(f"{scratch}/site", site)


def sidebar(index: str) -> str:
    """Each section of the front page is a group, of the pages whose links start an item in its list."""
    groups = []
    for section in index.split("\n## ")[1:]:
        if entries := re.findall(r"^- \[(.+?)\]\(([\w/-]+)\.md\)", section, re.MULTILINE):
            groups.append(contents([f"{title} <{page}>" for title, page in entries], section.partition("\n")[0]))
    return "".join(groups)
