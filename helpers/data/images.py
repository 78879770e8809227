"""Every form in which images may be given, as one lazy list: an `ImageSet` of `Item`s."""

import hashlib
import os
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from helpers.base.digests import digest_of_facts
from helpers.base.files import StrPath, data_root
from helpers.base.messages import check_folder, check_limit, progress, searched, suggest_path
from helpers.base.threads import workers
from helpers.data import decoding, synthetic
from helpers.data.tables import readable

Picture = Image.Image | torch.Tensor

LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_INPUT_KEYS = ("image", "pixel_values", "input_ids")
_ID_KEYS = ("id", "idx", "index", "image_id")
# Files that lie beside images as a matter of course, and are skipped without a word.
_COMPANIONS = (".db", ".ini", ".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml")


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """A lazy list of images. An index gives one image; a slice or a list of indices gives another set."""

    _label: str
    _items: Sequence["Item"]

    def __repr__(self) -> str:
        return f"<{len(self)} images: {self._label}>"

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, which: int | slice | Iterable[int]) -> Any:
        if isinstance(which, int | np.integer):
            return opened(self._items[which].fetch())
        if isinstance(which, slice):
            return ImageSet(self._label, self._items[which])
        return ImageSet(self._label, [self._items[i] for i in which])

    @property
    def names(self) -> list[str]:
        """Each image's name, as tables and messages give it."""
        return [item.name for item in self._items]

    @property
    def digest(self) -> str:
        """A SHA-256 of the images' content and order."""
        return digest_of(items_of(self))

    def shuffled(self, seed: int = 0) -> "ImageSet":
        """The same images in a seeded order. Folders are often sorted by class, so shuffle before slicing."""
        return self[np.random.default_rng(seed).permutation(len(self))]


Images = ImageSet | StrPath | Image.Image | Sequence[Any] | torch.utils.data.Dataset | torch.Tensor | np.ndarray


def load_images(source: Images, label: str = "images") -> ImageSet:
    """Make an `ImageSet` of any source of images.

    The source is a folder, a list of paths or PIL images, a Dataset, a tensor or array of model inputs, or
    "synthetic:NAME".

    A relative path is looked for in the working folder, then under the data root. `label` names the set in messages.
    """
    if isinstance(source, ImageSet):
        found = source
    elif isinstance(source, str) and source.startswith(synthetic.PREFIX):
        found = ImageSet(source, _list_items(synthetic.render(source), source))
    elif isinstance(source, str | os.PathLike):
        found = ImageSet(readable(str(source)), _folder_items(locate(source)))
    else:
        found = ImageSet(label, _list_items(_as_list(source, label), label))
    if not len(found):
        raise ValueError(f"There are no images in {found._label}.")
    return found


def load_concepts(source: Mapping[str, Images] | StrPath, kind: str = "concept") -> dict[str, ImageSet]:
    """Named sets, from a mapping of name to images or from one folder of subfolders. `kind` is for messages."""
    if isinstance(source, str | os.PathLike):
        source = _subfolders(locate(source), kind)
    if not isinstance(source, Mapping):
        raise ValueError(f"Each {kind} needs a name. Give a folder of subfolders, or a mapping of name to images.")
    if not source:
        raise ValueError(f"Give at least one {kind}, in a folder of subfolders or a mapping of name to images.")
    things = {"concept": "concepts", "random set": "random sets"}.get(kind, "classes")
    check_limit(things, len(source), f"Each entry or subfolder is taken as one {kind}.")
    named = {readable(str(name)): images for name, images in source.items()}
    if len(named) < len(source):
        raise ValueError(f"Two {things} have the same name as text, as 1 and '1' do. Rename one.")
    return {name: load_images(images, f"{kind} {name!r}") for name, images in named.items()}


def load_named(source: Mapping[str, Images] | StrPath, kind: str) -> dict[str, list["Item"]]:
    """Each set's items, sorted by name, so that the order in which sets are given never matters."""
    return {name: items_of(images) for name, images in sorted(load_concepts(source, kind).items())}


def items_of(source: Images, label: str = "images") -> list["Item"]:
    """The items of any source, as they are now: a set may have been loaded before its files were replaced."""
    items = list(load_images(source, label)._items)
    for item in items:
        item.forget_if_changed()
    return items


def distinct(items: Sequence["Item"], label: str, notices: list[str]) -> list["Item"]:
    """Check every image, and keep the first of exact duplicates."""
    first: dict[str, Item] = {}
    copies = []
    with progress(f"Checking {label}", len(items)) as bar, torch.random.fork_rng(devices=[]), workers() as threads:
        each: Any = threads.map if all(item.shareable for item in items) else map
        for item, digest in zip(items, each(attrgetter("digest"), items), strict=True):
            if digest in first:
                copies.append(item)
            first.setdefault(digest, item)
            bar.update()
    if copies:
        notices.append(
            f"Dropped {len(copies)} exact duplicates from {label}, "
            f"such as {copies[0].name} (the same as {first[copies[0].digest].name})."
        )
    return list(first.values())


def digest_of(items: Iterable["Item"]) -> str:
    return hashlib.sha256("".join(item.digest for item in items).encode()).hexdigest()


def opened(main: Path | Picture) -> Picture:
    return decoding.decode(main) if isinstance(main, Path) else main


# One image


class _Digests(NamedTuple):
    image: str
    whole: str  # of the image and its other inputs
    stamp: tuple[int, int] | None  # the time and size that its file had


@dataclass(eq=False)
class Item:
    """One image: `source[index]`, read when it is needed."""

    name: str
    source: Any
    index: int
    path: Path | None = None
    group: Hashable = None  # where it is known without `groups=`, as a segment's source image is
    twin: "Item | None" = None  # the same image without the concept
    made_from: Path | None = None  # the file of which it is an edit, and whose group it shares
    _known: _Digests | None = field(default=None, init=False, repr=False)

    def __str__(self) -> str:
        return readable(str(self.path or self.name))

    @property
    def file(self) -> Path | None:
        return self.path or self.made_from

    @property
    def shareable(self) -> bool:
        """Whether other threads may read it. A user's Dataset may hold an open file or a connection."""
        is_in_memory = isinstance(self.source, list | tuple | torch.Tensor | np.ndarray)
        return is_in_memory or getattr(self.source, "thread_safe", False)

    def entry(self) -> "Entry":
        content = self.source[self.index]
        rest: tuple[Any, ...] = ()
        if isinstance(content, tuple | list):
            rest = tuple(content[1:])
            content = content[0]
        if not isinstance(content, Mapping):
            return Entry(_to_input(content, self), rest=rest)

        key = main_key(content, self)
        others = {other: value for other, value in content.items() if other != key and other not in LABEL_KEYS}
        return Entry(_to_input(content[key], self), key, others)

    def fetch(self) -> Path | Picture:
        return self.entry().main

    @property
    def digest(self) -> str:
        """Of all its inputs, since one image with two sets of features is two inputs."""
        return self._digests().whole

    @property
    def image_digest(self) -> str:
        return self._digests().image

    def forget_if_changed(self) -> None:
        if self._known and self._known.stamp != self._stamp():
            self._known = None

    def _digests(self) -> _Digests:
        if self._known:  # cached_property would make all threads share one lock on Python 3.11
            return self._known
        stamp = self._stamp()
        entry = self.entry()
        image = decoding.inspect(entry.main) if isinstance(entry.main, Path) else _digest_of_values(entry.main)
        whole = image
        for key, value in entry.others.items():
            values = value if isinstance(value, Image.Image) else as_numbers(value)
            if values is not None and key not in _ID_KEYS:
                whole = digest_of_facts([whole, _digest_of_values(values)])
        self._known = _Digests(image, whole, stamp)
        return self._known

    def _stamp(self) -> tuple[int, int] | None:
        if self.file is None or not self.file.exists():
            return None
        status = self.file.stat()
        return status.st_ctime_ns, status.st_size


def _digest_of_values(picture: Picture) -> str:
    values = np.asarray(picture) if isinstance(picture, Image.Image) else picture.cpu().float().numpy()
    return hashlib.sha256(str(values.shape).encode() + values.tobytes()).hexdigest()


@dataclass(frozen=True)
class Entry:
    """What a list or a Dataset holds at one index: an input, alone or in a tuple or a dict with other things."""

    main: Path | Picture
    key: str | None = None  # of `main`, in a dict
    others: dict[str, Any] = field(default_factory=dict)  # the rest of that dict, less its label
    rest: tuple[Any, ...] = ()  # what follows `main` in a tuple


def main_key(content: Mapping[str, Any], name: object) -> str:
    """A usual name for an input, or else that of the value with the most axes."""
    for key in _INPUT_KEYS:
        if key in content:
            return key
    n_axes = {key: _n_axes(value) for key, value in content.items() if key not in LABEL_KEYS}
    if not any(n_axes.values()):
        raise TypeError(f"{name} is a dict with no image, tensor or array. Its keys are {list(content)}.")
    return max(n_axes, key=n_axes.__getitem__)


def _n_axes(value: Any) -> float:
    if isinstance(value, Image.Image):
        return 3
    if isinstance(value, str | os.PathLike):  # an image's file ranks just below its pixels
        return 2.5 if Path(value).suffix.lower() in decoding.SUFFIXES else 0
    numbers = as_numbers(value)
    return 0 if numbers is None else numbers.ndim


def as_numbers(value: Any) -> torch.Tensor | None:
    """A tensor, array, number or list of numbers as a tensor, and anything else as None."""
    if isinstance(value, torch.Tensor):
        return value.detach()
    if not (np.isscalar(value) or isinstance(value, np.ndarray | list)):
        return None
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError):  # text, or a ragged list
        return None


def _to_input(value: Any, name: object) -> Path | Picture:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, Image.Image):
        with decoding.naming(name):
            return decoding.to_rgb(value)
    tensor = as_numbers(value) if isinstance(value, np.ndarray | torch.Tensor | list) else None  # a list of token ids
    if tensor is None:
        raise TypeError(f"{name} is a {type(value).__name__}, not a path, a PIL image, a tensor or an array.")
    is_token_ids = tensor.dtype in (torch.int32, torch.int64) and tensor.ndim < 3
    if not (tensor.is_floating_point() or is_token_ids):
        raise TypeError(
            f"{name} holds {tensor.dtype} values, but a tensor or array must already be the model's input: floats, "
            "or token ids. For raw pixels, pass PIL images (Image.fromarray)."
        )
    return tensor


# Lists and Datasets


def _as_list(source: Any, label: str) -> Any:
    """Something with a length, whose entries are the images."""
    if isinstance(source, Image.Image):
        return [source]
    if isinstance(source, torch.Tensor | np.ndarray) and source.ndim == 3 and len(source) == 3:
        raise ValueError(f"{label} has shape {tuple(source.shape)}, which looks like one image. Add a first axis.")
    if hasattr(source, "__len__") and hasattr(source, "__getitem__") and not isinstance(source, Mapping):
        check_limit("images", len(source), f"Give a part of {label}.")
        holds_paths = getattr(getattr(source, "dtype", None), "kind", "") in ("U", "O")  # an array, or a table's column
        return source.tolist() if holds_paths else source
    if isinstance(source, Iterator):
        return list(source)
    raise TypeError(
        f"{label} is a {type(source).__name__}. Give a folder, a list of paths or PIL images, "
        "a Dataset with a length, a tensor or array of model inputs, or a list of dicts for a model with several."
    )


def _list_items(source: Any, label: str) -> list[Item]:
    # A list's entries can be seen without cost, and so can the paths of torchvision's ImageFolder.
    entries = source if isinstance(source, list | tuple) else getattr(source, "imgs", None)
    items = []
    for i in range(len(source)):
        entry = entries[i] if isinstance(entries, list | tuple) else None
        image, *rest = entry if isinstance(entry, tuple) else [entry]
        file = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
        if entries is source and isinstance(image, str | os.PathLike):
            path = locate(image)
            items.append(Item(readable(str(image)), [(path, *rest)], 0, path))
        elif file:
            items.append(Item(readable(str(file)), source, i, Path(file)))
        else:
            items.append(Item(f"{label}[{i}]", source, i))
    return items


# Folders


def locate(source: StrPath) -> Path:
    """Find a path in the working folder, or else under the data root."""
    if not str(source):
        raise FileNotFoundError("An image path is empty.")
    path = Path(source).expanduser()
    for candidate in (path, data_root() / path):
        if candidate.exists():
            return candidate

    where = "" if path.is_absolute() else f"{searched(path)}, or under the data root {data_root()}"
    if re.search(r"[*?]", path.name):
        hint = " Patterns are not expanded: give the folder, or a list of its files."
    else:
        hint = suggest_path(path, data_root() / path)
    if where and not hint:
        hint = " For the open data sets, see `conceptbook fetch --help`."
    raise FileNotFoundError(f"{path} does not exist{where}.{hint}")


def _subfolders(folder: Path, kind: str) -> dict[str, Images]:
    check_folder(folder, f"all the sets, with a subfolder for each {kind}, or a mapping of name to images")
    entries = [path for path in sorted(folder.iterdir()) if _is_visible(path.name)]
    subfolders: dict[str, Images] = {path.name: path for path in entries if path.is_dir()}
    if not subfolders:
        raise ValueError(f"{folder} has no subfolders. Give one a {kind}, or a mapping such as {{'name': folder}}.")
    loose = [path for path in entries if path.is_file() and decoding.is_image(path)]
    if loose:
        warnings.warn(f"{len(loose)} images in {folder} are in no {kind}'s subfolder, and are not used.", stacklevel=3)
    return subfolders


def _folder_items(folder: Path) -> list[Item]:
    if folder.is_file():
        if not decoding.is_image(folder):
            raise ValueError(f"{folder} is not an image. Give a folder of images, unpacked, or a list of their paths.")
        return [Item(readable(folder.name), [folder], 0, folder)]

    files = _files_under(folder)
    images = set(filter(decoding.is_image, files))
    unread = sorted(path for path in set(files) - images if path.suffix.lower() not in ("", *_COMPANIONS))
    if unread:
        warnings.warn(f"Skipped {len(unread)} files of a type that cannot be read, such as {unread[0]}.", stacklevel=2)
    # By stem first, so that neither nesting nor a change of format alters which images a seed draws.
    paths = sorted(images, key=lambda path: (path.stem, path.parts))
    return [Item(readable(path.relative_to(folder).as_posix()), paths, i, path) for i, path in enumerate(paths)]


def _files_under(folder: Path) -> list[Path]:
    """Links are followed last and each real folder is read once, so that no loop or web of links can multiply them."""
    files: list[Path] = []
    skipped = []
    seen = set(folder.resolve().parents)  # a link up would bring in the neighbours, such as the other concepts
    starts = [folder]  # it grows by each link that is found
    for start in starts:
        for parent, subfolders, names in os.walk(start):
            real = Path(parent).resolve()
            if real in seen:
                skipped.append(parent)
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(filter(_is_visible, subfolders))
            starts += filter(Path.is_symlink, (Path(parent, name) for name in subfolders))
            files += [Path(parent, name) for name in names if _is_visible(name)]
            check_limit("images", len(files), f"Give a part of {folder}.")
    if skipped:
        warnings.warn(
            f"Skipped {len(skipped)} links that lead up, or to a folder that is read already, such as {skipped[0]}.",
            stacklevel=2,
        )
    return files


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")
