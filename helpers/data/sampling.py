"""Which images fit each CAV, and which measure it. Nothing here depends on a concept's name or neighbours."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, zip_longest
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, check_limit
from helpers.base.randomness import Stream
from helpers.data.images import Images, Item, digest_of, distinct, items_of, load_concepts, load_named

Concepts = Mapping[str, Images] | StrPath
Random = Images | Mapping[str, Images]
Groups = Callable[[Path], Hashable]

RANDOM_LIMIT = 20_000  # of a larger pool, only a seeded sample is read
MAX_BORROWED = 60  # negatives taken from the random sets themselves, whose activations must be kept for a while
MAX_OVERLAPS = 200_000  # shared images times pairs of sets, past which the pairs are not told apart


@dataclass(frozen=True)
class Contrast:
    """One concept against its negative sets. Arrays index `Plan.images`; plain integers index `Plan.sets`."""

    concept: str
    positive: int
    negatives: dict[str, int]
    members: np.ndarray  # all the concept's images
    reference: np.ndarray  # all the images of its negative sets
    held_out: np.ndarray
    held_negatives: np.ndarray

    @property
    def sets(self) -> np.ndarray:
        """The positive set, and then the negative ones."""
        return np.array([self.positive, *self.negatives.values()])


@dataclass(frozen=True)
class Plan:
    """Distinct images in the order they are run: first the `n_fitting` that are in a set, then the rest."""

    images: Sequence[Item]
    groups: np.ndarray
    sets: list[np.ndarray]  # the `n_sets` random sets come first
    n_sets: int
    n_fitting: int
    contrasts: list[Contrast]
    digests: dict[str, str]

    @property
    def digest(self) -> str:
        """A hash of each image's group, sets and held-out role."""
        held = [(c.concept, c.negatives, c.held_out.tolist(), c.held_negatives.tolist()) for c in self.contrasts]
        layout = [self.groups.tolist(), [members.tolist() for members in self.sets], held]
        return hashlib.sha256(repr(layout).encode()).hexdigest()

    @cached_property
    def shares(self) -> csr_array:
        """(images, sets): each image's weight in each set's mean."""
        sizes = np.array([len(members) for members in self.sets])
        where = np.concatenate(self.sets), np.repeat(np.arange(len(sizes)), sizes)
        return csr_array((np.repeat(1 / sizes, sizes), where), (len(self.images), len(sizes)), np.float32)

    @cached_property
    def tested(self) -> "Cells":
        """Each held-out image with each set whose CAVs it tests."""
        keys = [
            np.add.outer(np.concatenate([c.held_out, c.held_negatives]) * len(self.sets), c.sets).ravel()
            for c in self.contrasts
        ]
        return Cells(np.unique(np.concatenate(keys)), len(self.sets))

    @cached_property
    def _touches(self) -> "Cells":
        """Each group with each set that it helps to fit."""
        images, sets = self.shares.nonzero()
        return Cells(np.unique(self.groups[images] * len(self.sets) + sets), len(self.sets))

    def unseen(self, images: np.ndarray, contrast: Contrast) -> np.ndarray:
        """(images, negative sets): whether neither the image nor its group helped to fit that CAV."""
        touches = self._touches.find(self.groups[images], contrast.sets) >= 0
        return ~(touches[:, 1:] | touches[:, :1])


@dataclass(frozen=True)
class Cells:
    """Some cells of a table that would be too large whole, each as `row * width + column`, in order."""

    keys: np.ndarray
    width: int

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(rows, columns): each cell's position in `keys`, or -1."""
        wanted = np.add.outer(rows * self.width, columns)
        places = np.searchsorted(self.keys, wanted).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == wanted, places, -1)


def make_plan(
    concepts: Concepts,
    random: Random | None,
    notices: list[str],
    *,
    n_sets: int,
    set_size: int,
    seed: int,
    groups: Groups | None = None,
    against: str = "random",
    inputs: Mapping[str, list[Item]] | None = None,
) -> Plan:
    """Check, de-duplicate and split the images. What the user should know is added to `notices`."""
    check_count("n_sets", n_sets)
    check_count("set_size", set_size, 2)
    check_count("seed", seed, 0)
    check_choice("against", against, ["random", "others"])
    needed = n_sets * set_size if against == "random" else None
    concepts = load_concepts(concepts)  # only listed so far, so that too many are refused before any is read
    if against == "others":
        check_limit("concepts with against='others'", len(concepts), "Each is set against all the rest. Use fewer.")
    else:
        check_places(n_sets, set_size)
        n_cavs = len(concepts) * (len(random) if isinstance(random, Mapping) else n_sets)
        check_limit("CAVs a layer (concepts times random sets)", n_cavs, "Use fewer of either.")
    named, given, sources = load_sets(concepts, random, notices, needed, seed, groups, inputs or {})
    if against == "others" and len(named) < 2:
        raise ValueError("against='others' needs at least two concepts.")
    check_size({f"concept {name!r}": items for name, items in named.items()}, set_size)
    sampler = _Sampler(set_size, seed, groups)

    spare: list[Item] = []
    if given and not isinstance(random, Mapping):
        check_size({"the random pool": given[""]}, set_size)
        if (n := len(given[""])) < min(3, n_sets) * set_size:
            notices.append(f"The pool of {n} images makes sets so alike that score_std is too low. Add random images.")
        given, spare = sampler.draw(given[""], n_sets)
    splits = {name: sampler.split(items) for name, items in named.items()}
    if lacking := [name for name, (_, held) in splits.items() if not held]:
        more = f" or of {len(lacking) - 3} more concepts" if len(lacking) > 3 else ""
        notices.append(
            f"No image of {', '.join(map(repr, lacking[:3]))}{more} is left over to measure accuracy, which is NaN. "
            "Add images, or lower set_size."
        )
    digests = {label: digest_of(items) for label, items in sources.items()}
    return _number(named, splits, given, spare, sampler.group, digests)


def load_sets(
    concepts: Concepts,
    random: Random | None,
    notices: list[str],
    n_needed: int | None,
    seed: int,
    groups: Groups | None,
    inputs: Mapping[str, list[Item]],
) -> tuple[dict[str, list[Item]], dict[str, list[Item]], dict[str, list[Item]]]:
    """The checked and distinct images: of the concepts; the random ones, if any are needed; and all, by label."""
    if groups is not None and not callable(groups):
        raise TypeError(
            f"groups= must be a function of an image's path, such as `lambda path: path.parent.name`, "
            f"not a {type(groups).__name__}."
        )
    named = load_named(concepts, "concept")
    if groups:
        notices += _about_groups(chain(*named.values(), *inputs.values()), groups, "concept images and inputs")
    given = {} if n_needed is None else load_random(random, n_needed, seed)
    if groups:
        notices += _about_groups(chain(*given.values()), groups, "random images")
    named = {name: distinct(items, f"concept {name!r}", notices) for name, items in named.items()}
    given = {name: distinct(items, f"random images {name}".strip(), notices) for name, items in given.items()}
    sources = {f"concept {name!r}": items for name, items in named.items()}
    if given:
        sources["the random images"] = list(chain(*given.values()))
    if groups and not any(item.path for item in chain(*sources.values())):
        raise ValueError("groups= is a function of an image's path, but none of these images has one.")
    if groups and (pathless := [label for label, items in sources.items() if not all(item.path for item in items)]):
        notices.append(f"groups= cannot apply to {' or '.join(pathless)}: images with no path count as independent.")
    sources |= inputs
    notices += overlaps(sources)
    return named, given, sources


def _about_groups(items: Iterable[Item], groups: Groups, label: str) -> list[str]:
    blank = [item for item in items if item.path and group_of(item, groups) is None]
    if blank:
        return [f"groups= gives None for {len(blank)} {label}, such as {blank[0].name}. They count as one group."]
    return []


def group_of(item: Item, groups: Groups | None) -> Hashable:
    if groups and item.path:
        # What never equals itself, such as a match object, a tensor or NaN, would put each image in a group alone.
        group, again = groups(item.path), groups(item.path)
        if not _is_one_key(group, again):
            advice = "Take its text with .group()" if isinstance(group, re.Match) else "Return text or a whole number"
            raise ValueError(
                f"groups= gives {repr(group)[:100]} for {item.name}, which cannot name a group, since it is a "
                f"list or the like, or differs from call to call. {advice}."
            )
        return group
    return item.digest if item.group is None else item.group


def _is_one_key(a: Hashable, b: Hashable) -> bool:
    try:
        return len({a, b}) == 1
    except TypeError:
        return False


def group_keys(items: Sequence[Item], groups: Groups | None, seed: int) -> np.ndarray:
    """A number for each image's group, which is the same in every set, and puts the groups in a seeded order."""
    digests = (hashlib.sha256(f"{seed} {group_of(item, groups)}".encode()).digest() for item in items)
    return np.array([int.from_bytes(digest[:7]) for digest in digests], np.int64)


def folds_of(keys: np.ndarray, n_folds: int) -> np.ndarray:
    """Each image's fold. Groups are dealt out whole."""
    return np.unique(keys, return_inverse=True)[1] % n_folds


@dataclass(frozen=True)
class _Sampler:
    set_size: int
    seed: int
    groups: Groups | None

    def group(self, item: Item) -> Hashable:
        return group_of(item, self.groups)

    def bundles(self, items: list[Item], stream: Stream) -> list[list[Item]]:
        """The images by group, in a seeded order.

        Groups have the same order in every set, so one that is in both a concept and the pool tends to fall on
        the same side of both splits.
        """
        items = [items[i] for i in np.random.default_rng([self.seed, stream]).permutation(len(items))]
        bundles = defaultdict(list)
        for item in items:
            bundles[self.group(item)].append(item)
        if not (self.groups and items[0].path) and items[0].group is None:
            return list(bundles.values())
        return [
            bundles[key]
            for key in sorted(bundles, key=lambda key: hashlib.sha256(f"{self.seed} {key}".encode()).digest())
        ]

    def take(self, bundles: Iterable[list[Item]]) -> list[Item]:
        """One set from the front of an iterator. What remains of a group that is cut goes to no other set."""
        taken: list[Item] = []
        for bundle in bundles:
            taken += bundle
            if len(taken) >= self.set_size:
                break
        return taken[: self.set_size]

    def split(self, items: list[Item]) -> tuple[list[Item], list[Item]]:
        rest = iter(self.bundles(items, Stream.CONCEPT_ORDER))
        return self.take(rest), list(chain(*rest))

    def draw(self, images: list[Item], n_sets: int) -> tuple[dict[str, list[Item]], list[Item]]:
        """Random sets, and the images in none of them."""
        bundles = self.bundles(images, Stream.RANDOM_ORDER)
        rest = iter(bundles)
        sets = [self.take(rest) for _ in range(n_sets)]
        spare = list(chain(*rest))[::-1]
        if len(sets[-1]) < self.set_size:  # too few for disjoint sets: reserve negatives, then let the sets overlap
            reserve = min(self.set_size, (len(images) - self.set_size) // 2)
            while len(spare) < reserve and len(images) - len(spare) - len(bundles[-1]) >= self.set_size:
                spare += bundles.pop()
            rng = np.random.default_rng([self.seed, Stream.OVERLAPPING_SETS])
            sets = [self.take(bundles[i] for i in rng.permutation(len(bundles))) for _ in range(n_sets)]
        return {f"random {i}": members for i, members in enumerate(sets)}, spare


def load_random(random: Random | None, needed: int, seed: int) -> dict[str, list[Item]]:
    """Explicit sets by name, or the pool under the empty name."""
    if random is None:
        raise ValueError("Give random=: a pool of images to draw sets from, or a mapping of name to set.")
    if isinstance(random, Mapping):
        return load_named(random, "random set")
    images, limit = items_of(random, "random"), max(RANDOM_LIMIT, 2 * needed)
    if len(images) > limit:
        images = [
            images[i]
            for i in sorted(
                np.random.default_rng([seed, Stream.RANDOM_SAMPLE]).choice(len(images), limit, replace=False)
            )
        ]
    return {"": images}


def check_places(n_sets: int, set_size: int) -> None:
    check_limit("places in the random sets (n_sets times set_size)", n_sets * set_size, "Lower either.")


def check_size(sets: dict[str, list[Item]], set_size: int) -> None:
    label, items = min(sets.items(), key=lambda entry: len(entry[1]))
    if (n := len(items)) < set_size:
        advice = (
            f"set_size={n} would work, and a smaller one leaves images to measure accuracy." if n > 1 else "Add more."
        )
        raise ValueError(f"There are {n} distinct images in {label}, fewer than set_size={set_size}. {advice}")


def overlaps(sources: Mapping[str, list[Item]]) -> list[str]:
    homes: dict[str, dict[str, str]] = defaultdict(dict)
    files: dict[Path, str] = {}  # a file and a PIL image opened from it have different digests
    for label, items in sources.items():
        for item in items:
            digest = item.image_digest
            homes[files.setdefault(item.path.resolve(), digest) if item.path else digest][label] = item.name
    if sum(len(names) * (len(names) - 1) // 2 for names in homes.values()) > MAX_OVERLAPS:
        several = [names for names in homes.values() if len(names) > 1]
        (a, name), (b, _), *_ = several[0].items()
        together = {kind: [item for x in own for item in sources[x]] for kind, own in _by_kind(sources).items()}
        notice = f"Overlap: {len(several)} images are in several sets, such as {name}, which is in {a} and {b}."
        return [notice, *(overlaps(together) if len(together) < len(sources) else [])]
    shared = [(pair, names[pair[0]]) for names in homes.values() for pair in combinations(names, 2)]
    examples = dict(shared)
    counts = Counter(pair for pair, _ in shared).most_common()
    notices = {
        (a, b): f"Overlap: {n} images are in both {a} and {b}, such as {examples[a, b]}." for (a, b), n in counts
    }
    # Where images show several concepts each, as X-rays do, one notice stands for all the pairs of a kind.
    kinds = defaultdict(list)
    for (a, b), notice in notices.items():
        kinds[_kind(a), _kind(b)].append(notice)
    return [
        notice
        for own in kinds.values()
        for notice in (own if len(own) <= 3 else [f"{own[0]} {len(own) - 1} more such pairs overlap too."])
    ]


def _kind(label: str) -> str:
    """The words before a quoted name."""
    return re.split("['\"]", label)[0]


def _by_kind(labels: Iterable[str]) -> dict[str, list[str]]:
    kinds = defaultdict(list)
    for label in labels:
        kinds[label if _kind(label) == label else f"{_kind(label)}(any)"].append(label)
    return kinds


def _number(
    named: dict[str, list[Item]],
    splits: dict[str, tuple[list[Item], list[Item]]],
    random_sets: dict[str, list[Item]],
    spare: list[Item],
    group: Callable[[Item], Hashable],
    digests: dict[str, str],
) -> Plan:
    """Give each distinct image one place in the stream. With no random sets, a concept faces all the others."""
    places: dict[str, int] = {}
    images: list[Item] = []

    def place(items: Iterable[Item]) -> np.ndarray:
        indices = []
        for item in items:
            if item.digest not in places:
                places[item.digest] = len(images)
                images.append(item)
            indices.append(places[item.digest])
        return np.array(list(dict.fromkeys(indices)), int)

    sets = [place(items) for items in [*random_sets.values(), *(fit for fit, _ in splits.values())]]
    n_fitting = len(images)
    # Where the pool has too few spare images, a random set's images test the other sets' CAVs.
    borrowed = [item for row in zip_longest(*random_sets.values()) for item in row if item][:MAX_BORROWED]
    stock = spare + borrowed
    contrasts, all_random = [], place(chain(*random_sets.values()))
    for i, (name, (_, held)) in enumerate(splits.items()):
        held_out, members = place(held), place(named[name])
        if random_sets:
            negatives = {name: j for j, name in enumerate(random_sets)}
            reference, held_negatives = all_random, place(stock[: len(held)])
        else:
            others = [other for other in named if other != name]
            negatives = {"others": len(sets)}
            sets.append(place(chain(*(splits[other][0] for other in others))))
            reference = place(chain(*(named[other] for other in others)))
            held_negatives = place(chain(*(splits[other][1] for other in others)))
        held_negatives = held_negatives[~np.isin(held_negatives, members)]
        contrasts.append(Contrast(name, len(random_sets) + i, negatives, members, reference, held_out, held_negatives))
    ids: dict[Hashable, int] = {}
    group_ids = np.array([ids.setdefault(group(item), len(ids)) for item in images])
    return Plan(images, group_ids, sets, len(random_sets), n_fitting, contrasts, digests)
