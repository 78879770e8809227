"""Download the open data sets. A download that fails starts again, and never leaves a set that looks whole."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from helpers.base.locks import locked

MAX_UNPACKED_BYTES, MAX_MEMBERS = 50 * 10**9, 1_000_000


@dataclass(frozen=True)
class Download:
    url: str
    md5: str | None  # None where the publisher gives no checksum; the archive's own is still checked
    unpack: bool = True
    top: str = ""  # the archive's folder whose content is wanted
    into: str = ""  # where that goes, within the data set's folder


@dataclass(frozen=True)
class Source:
    terms: str
    downloads: tuple[Download, ...]


_MNIST = {
    "train-images-idx3": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1": "ec29112dd5afa0611ce80d1b7f02629c",
}
_DTD = "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz"
_IMAGENETTE = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz"
_CUB = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
_OPENI = "https://openi.nlm.nih.gov/imgs/collections"
_WATERBIRDS = "waterbird_complete95_forest2water2"

SOURCES = {
    "dtd": Source("Cimpoi et al. 2014; research use", (Download(_DTD, "fff73e5086ae6bdbea199a49dfb8a4c1", top="dtd"),)),
    "imagenette": Source(
        "Howard, fast.ai, from ImageNet; non-commercial",
        (Download(_IMAGENETTE, "3df6f0d01a2c9592104656642f5e78a3", top="imagenette2-320"),),
    ),
    "mnist": Source(
        "LeCun, Cortes and Burges",
        tuple(
            Download(f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}-ubyte.gz", md5, unpack=False)
            for name, md5 in _MNIST.items()
        ),
    ),
    "cub": Source("Wah et al. 2011; non-commercial", (Download(_CUB, "97eceeb196236b17998738112f37df78"),)),
    "openi": Source(
        "Demner-Fushman et al. 2016; CC BY-NC-ND 4.0",
        (
            Download(f"{_OPENI}/NLMCXR_reports.tgz", None, unpack=False),
            Download(f"{_OPENI}/NLMCXR_png.tgz", None, into="images"),
        ),
    ),
    "waterbirds": Source(
        "Sagawa et al. 2020, from CUB and Places; non-commercial",
        (Download(f"https://nlp.stanford.edu/data/dro/{_WATERBIRDS}.tar.gz", None, top=_WATERBIRDS),),
    ),
}


def fetch(name: str, root: Path) -> Path:
    """The data set's folder. Files that are already there are kept, so a partial copy is completed."""
    folder, work = root / name, root / ".downloads" / name
    listing = folder / ".fetched"
    if listing.exists() and all((folder / file).exists() for file in listing.read_text(encoding="utf-8").splitlines()):
        return folder
    with locked(work.parent, f"download of {name}"):
        _complete(name, folder, work, listing)
    return folder


def _complete(name: str, folder: Path, work: Path, listing: Path) -> None:
    # Whole archives from an earlier try are used again. All else that it left goes.
    shutil.rmtree(work / "partial", ignore_errors=True)
    staged = work / "partial" / "staged"
    for download in SOURCES[name].downloads:
        _stage(download, work, staged)
    files = sorted(path.relative_to(staged) for path in staged.rglob("*") if path.is_file())
    for file in files:
        if not (folder / file).exists():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged / file, folder / file)
    (staged / listing.name).write_text("\n".join(file.as_posix() for file in files), encoding="utf-8")
    shutil.move(staged / listing.name, listing)
    shutil.rmtree(work)


def _stage(download: Download, work: Path, staged: Path) -> None:
    import pooch

    archive = work / download.url.rpartition("/")[2]
    checksum = download.md5 and f"md5:{download.md5}"
    if not archive.exists():
        try:
            Path(pooch.retrieve(download.url, checksum, archive.name, work / "partial", progressbar=True)).replace(
                archive
            )
        except (OSError, ValueError) as error:
            raise OSError(f"Could not download {download.url}. Run the command again. {error}") from error
    content = work / "partial" / f"{archive.name}.content"
    if archive.suffix == ".tgz" or download.unpack:
        _unpack(archive, content, download.top)
    target = staged / download.into
    target.mkdir(parents=True, exist_ok=True)
    if download.unpack:
        for path in (content / download.top).iterdir():
            path.replace(target / path.name)
    else:
        shutil.copy(archive, target)


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    n_bytes = 0
    for n, member in enumerate(tar, 1):
        n_bytes += member.size
        if n > MAX_MEMBERS or n_bytes > MAX_UNPACKED_BYTES:
            raise tarfile.ReadError(f"it unpacks to over {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES:,} bytes")
        yield member


def _unpack(archive: Path, folder: Path, top: str) -> None:
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            tar.extractall(folder, _members(tar), filter="data")
            stream.read()  # gzip checks its sum only at the very end
        if not any(path.is_file() for path in (folder / top).rglob("*")):
            raise tarfile.ReadError("it holds none of the expected files")
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        archive.unlink()
        raise OSError(f"The download {archive.name} is damaged: {error}. Run the command again.") from error
