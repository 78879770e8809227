"""Download the open data sets. A download that fails starts again, and never leaves a set that looks whole."""

import gzip
import shutil
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from helpers.base.locks import locked

MAX_UNPACKED_BYTES = 50 * 10**9
MAX_MEMBERS = 1_000_000


@dataclass(frozen=True)
class Download:
    url: str
    md5: str | None  # None where the publisher gives no checksum; the archive's own is still checked
    unpack: bool = True
    top: str = ""  # the archive's folder whose content is wanted
    into: str = ""  # where that goes, within the data set's folder


@dataclass(frozen=True)
class DataSet:
    terms: str  # whose it is, and how it may be used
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
    "dtd": DataSet(
        "Cimpoi et al. 2014; research use", (Download(_DTD, "fff73e5086ae6bdbea199a49dfb8a4c1", top="dtd"),)
    ),
    "imagenette": DataSet(
        "Howard, fast.ai, from ImageNet; non-commercial",
        (Download(_IMAGENETTE, "3df6f0d01a2c9592104656642f5e78a3", top="imagenette2-320"),),
    ),
    "mnist": DataSet(
        "LeCun, Cortes and Burges",
        tuple(
            Download(f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}-ubyte.gz", md5, unpack=False)
            for name, md5 in _MNIST.items()
        ),
    ),
    "cub": DataSet("Wah et al. 2011; non-commercial", (Download(_CUB, "97eceeb196236b17998738112f37df78"),)),
    "openi": DataSet(
        "Demner-Fushman et al. 2016; CC BY-NC-ND 4.0",
        (
            Download(f"{_OPENI}/NLMCXR_reports.tgz", None, unpack=False),
            Download(f"{_OPENI}/NLMCXR_png.tgz", None, into="images"),
        ),
    ),
    "waterbirds": DataSet(
        "Sagawa et al. 2020, from CUB and Places; non-commercial",
        (Download(f"https://nlp.stanford.edu/data/dro/{_WATERBIRDS}.tar.gz", None, top=_WATERBIRDS),),
    ),
}


def fetch(name: str, root: Path) -> Path:
    """The data set's folder. Files that are already there are kept, so a partial copy is completed."""
    folder = root / name
    listing = folder / ".fetched"  # names every file, and is written last
    if listing.exists():
        files = listing.read_text(encoding="utf-8").splitlines()
        if all((folder / file).exists() for file in files):
            return folder
    with locked(root / ".downloads", f"download of {name}"):
        _complete(SOURCES[name], listing, work=root / ".downloads" / name)
    return folder


def _complete(data_set: DataSet, listing: Path, work: Path) -> None:
    # Nothing reaches the data set's folder until all its downloads are whole. Those of an earlier try are used again.
    files: dict[Path, Path] = {}  # where each belongs in that folder, and where it lies now
    for download in data_set.downloads:
        files |= _download(download, work)

    for name, path in files.items():
        target = listing.parent / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
    (work / listing.name).write_text("\n".join(sorted(name.as_posix() for name in files)), encoding="utf-8")
    shutil.move(work / listing.name, listing)
    shutil.rmtree(work)


def _download(download: Download, work: Path) -> dict[Path, Path]:
    """The files that one download gives: where each belongs in the data set's folder, and where it lies now."""
    import pooch

    archive = work / download.url.rpartition("/")[2]
    checksum = f"md5:{download.md5}" if download.md5 else None
    try:
        pooch.retrieve(download.url, checksum, archive.name, work, progressbar=True)
    except (OSError, ValueError) as error:
        raise OSError(f"Could not download {download.url}. Run the command again. {error}") from error

    try:
        if archive.name.endswith((".tgz", ".tar.gz")):
            _check_archive(archive)
        if not download.unpack:
            return {Path(download.into, archive.name): archive}
        # Keeps every member within the folder. pooch asks for this filter itself only from Python 3.12.
        tarfile.TarFile.extraction_filter = staticmethod(tarfile.data_filter)
        unpacked = pooch.Untar()(str(archive), "download", None)
        top = Path(f"{archive}.untar", download.top)
        wanted = [path for path in map(Path, unpacked) if path.is_relative_to(top)]
        if not wanted:
            raise tarfile.ReadError("it holds none of the expected files")
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        archive.unlink()
        shutil.rmtree(f"{archive}.untar", ignore_errors=True)
        raise OSError(f"The download {archive.name} is damaged: {error}. Run the command again.") from error
    return {download.into / path.relative_to(top): path for path in wanted}


def _check_archive(archive: Path) -> None:
    """What pooch does not check: the size once unpacked, and gzip's own sum, which is all that some publishers give."""
    n_bytes = 0
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for n_members, member in enumerate(tar, 1):
            n_bytes += member.size
            if n_members > MAX_MEMBERS or n_bytes > MAX_UNPACKED_BYTES:
                raise tarfile.ReadError(f"it unpacks to over {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES:,} bytes")
        stream.read()  # gzip checks its sum only at the very end
