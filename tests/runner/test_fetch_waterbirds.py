from dataclasses import replace

from helpers.runner.cli import main
from helpers.runner.fetch import SOURCES
from tests.runner.test_fetch import archive, serve  # noqa: F401


def test_waterbirds_unpacks_beside_its_table(serve, tmp_path, monkeypatch):  # noqa: F811
    files = {"metadata.csv": b"img_filename,y\n001.Albatross/a.jpg,1\n", "001.Albatross/a.jpg": b"a"}
    serve((200, archive({f"waterbird_complete95_forest2water2/{name}": x for name, x in files.items()}), None))
    [download], [local] = SOURCES["waterbirds"].downloads, SOURCES["dtd"].downloads
    download = replace(download, url=local.url.replace("set.tgz", download.url.rpartition("/")[2]))
    monkeypatch.setitem(SOURCES, "waterbirds", replace(SOURCES["waterbirds"], downloads=(download,)))
    assert main(["fetch", "waterbirds"]) == 0
    assert {name: (tmp_path / "waterbirds" / name).read_bytes() for name in files} == files
