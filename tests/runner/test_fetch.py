import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from helpers.runner.cli import main
from helpers.runner.fetch import SOURCES, DataSet, Download


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


GOOD = archive({"top/images/a.jpg": b"a" * 999, "top/images/b.jpg": b"b"})


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Point `fetch dtd` at a loopback server that gives these (status, body, stated length) replies in turn."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("CONCEPTBOOK_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def set_up(*planned, checksum=True):
        replies.extend(planned)
        md5 = hashlib.md5(GOOD).hexdigest() if checksum else None
        download = Download(f"http://127.0.0.1:{server.server_port}/set.tgz", md5, top="top")
        monkeypatch.setitem(SOURCES, "dtd", DataSet("terms", (download,)))
        return replies

    yield set_up
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize(
    "bad",
    [
        (404, b"", None),
        (200, GOOD[:50], len(GOOD)),
        (200, GOOD[:-6], None),
        (200, GOOD[:-8] + b"\0" * 4 + GOOD[-4:], None),
        (200, b"<html>", None),
        (200, archive({}), None),
    ],
    ids=["missing", "dropped", "cut", "wrong sum", "not an archive", "empty"],
)
def test_a_bad_download_leaves_nothing_and_the_next_one_works(serve, tmp_path, capsys, bad, checksum):
    serve(bad, (200, GOOD, None), checksum=checksum)
    assert main(["fetch", "dtd"]) == 2
    assert "again" in capsys.readouterr().err and not (tmp_path / "dtd").exists()
    assert main(["fetch", "dtd"]) == 0
    assert (tmp_path / "dtd/images/a.jpg").read_bytes() == b"a" * 999


def test_a_whole_set_is_not_fetched_again_and_a_partial_one_is_completed(serve, tmp_path):
    replies = serve((200, GOOD, None), (200, GOOD, None))
    assert main(["fetch", "dtd"]) == main(["fetch", "dtd"]) == 0 and len(replies) == 1
    (tmp_path / "dtd/images/a.jpg").unlink()
    (tmp_path / "dtd/images/b.jpg").write_bytes(b"mine")
    assert main(["fetch", "dtd"]) == 0
    assert [path.read_bytes()[:4] for path in sorted((tmp_path / "dtd/images").iterdir())] == [b"aaaa", b"mine"]


def test_an_archive_stays_in_its_folder(serve, tmp_path):
    serve((200, archive({"top/a": b"a", "../../../../stray": b"b"}), None), (200, GOOD, None), checksum=False)
    assert main(["fetch", "dtd"]) == 2 and not list(tmp_path.rglob("stray"))
    assert main(["fetch", "dtd"]) == 0 and (tmp_path / "dtd/images/b.jpg").read_bytes() == b"b"


def test_an_archive_that_unpacks_to_too_much_is_refused(serve, monkeypatch, capsys):
    monkeypatch.setattr("helpers.runner.fetch.MAX_UNPACKED_BYTES", 500)
    serve((200, GOOD, None))
    assert main(["fetch", "dtd"]) == 2 and "500 bytes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "inner", "expected"),
    [
        ("waterbirds", "waterbird_complete95_forest2water2/001.Albatross/a.jpg", ["001.Albatross/a.jpg"]),
        ("cub", "CUB_200_2011/images.txt", ["CUB_200_2011/images.txt"]),
        ("openi", "./a.png", ["NLMCXR_reports.tgz", "images/a.png"]),
    ],
)
def test_each_archive_lands_where_its_reader_looks(serve, tmp_path, monkeypatch, name, inner, expected):
    real = SOURCES[name]
    serve(*[(200, archive({inner: b"a"}), None)] * len(real.downloads))
    server = SOURCES["dtd"].downloads[0].url.removesuffix("set.tgz")
    local = [replace(x, url=server + x.url.rpartition("/")[2], md5=None) for x in real.downloads]
    monkeypatch.setitem(SOURCES, name, replace(real, downloads=tuple(local)))
    assert main(["fetch", name]) == 0
    assert (tmp_path / name / ".fetched").read_text().splitlines() == expected
    assert (tmp_path / name / expected[-1]).read_bytes() == b"a"
