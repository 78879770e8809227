"""Choose which images fit each CAV, and which measure it. Nothing here depends on a concept's name or neighbours."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, check_limit
from helpers.base.randomness import Stream
from helpers.data import synthetic
from helpers.data.images import Images, Item, digest_of, distinct, items_of, load_concepts, load_named
from helpers.data.splits import linked

Concepts = Mapping[str, Images] | StrPath
Random = Images | Mapping[str, Images]
Groups = Callable[[Path], Hashable]
Sets = dict[str, list[Item]]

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
    groups: np.ndarray  # (images,)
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
        images = np.concatenate(self.sets)
        sets = np.repeat(np.arange(len(sizes)), sizes)
        weights = np.repeat(1 / sizes, sizes)
        return csr_array((weights, (images, sets)), (len(self.images), len(sizes)), np.float32)

    @cached_property
    def tested(self) -> "Cells":
        """Each held-out image with each set whose CAVs it tests."""
        keys = []
        for contrast in self.contrasts:
            images = np.concatenate([contrast.held_out, contrast.held_negatives])
            keys.append(np.add.outer(images * len(self.sets), contrast.sets).ravel())
        return Cells(np.unique(np.concatenate(keys)), len(self.sets))

    @cached_property
    def _fitted(self) -> "Cells":
        """Each group with each set that it helps to fit."""
        images, sets = self.shares.nonzero()
        return Cells(np.unique(self.groups[images] * len(self.sets) + sets), len(self.sets))

    def unseen(self, images: np.ndarray, contrast: Contrast) -> np.ndarray:
        """(images, negative sets): whether neither the image nor its group helped to fit that CAV."""
        is_in_set = self._fitted.find(self.groups[images], contrast.sets) >= 0  # (images, 1 + negative sets)
        return ~(is_in_set[:, :1] | is_in_set[:, 1:])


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
    concepts = load_concepts(concepts)  # only listed so far, so that too many are refused before any is read
    if against == "others":
        check_limit("concepts with against='others'", len(concepts), "Each is set against all the rest. Use fewer.")
        if len(concepts) < 2:
            raise ValueError("against='others' needs at least two concepts.")
    else:
        check_places(n_sets, set_size)
        n_cavs = len(concepts) * (len(random) if isinstance(random, Mapping) else n_sets)
        check_limit("CAVs a layer (concepts times random sets)", n_cavs, "Use fewer of either.")

    n_random = n_sets * set_size if against == "random" else None
    loaded = load_sets(concepts, random, notices, n_random, seed, groups, inputs or {})
    check_size({f"concept {name!r}": items for name, items in loaded.concepts.items()}, set_size)

    # The random sets are given, or are drawn from a pool.
    random_sets = loaded.random
    spare: list[Item] = []
    if random_sets and not isinstance(random, Mapping):
        pool = random_sets[""]
        check_size({"the random pool": pool}, set_size)
        if len(pool) < min(3, n_sets) * set_size:
            notices.append(
                f"The pool of {len(pool)} images makes sets so alike that score_std is too low. Add random images."
            )
        random_sets, spare = _draw(pool, n_sets, set_size, groups, seed)

    # Each concept has one set that fits its CAVs, and the rest measures them.
    examples = {}
    for name, items in loaded.concepts.items():
        remaining = iter(_by_group(items, groups, seed, Stream.CONCEPT_ORDER))
        fitting = _take_set(remaining, set_size)
        examples[name] = _Examples(items, fitting, held_out=list(chain(*remaining)))
    lacking = [name for name, own in examples.items() if not own.held_out]
    if lacking:
        more = f" or of {len(lacking) - 3} more concepts" if len(lacking) > 3 else ""
        notices.append(
            f"No image of {', '.join(map(repr, lacking[:3]))}{more} is left over to measure accuracy, which is NaN. "
            "Add images, or lower set_size."
        )
    digests = {label: digest_of(items) for label, items in loaded.by_label.items()}
    return _lay_out(examples, random_sets, spare, groups, digests)


def check_places(n_sets: int, set_size: int) -> None:
    check_limit("places in the random sets (n_sets times set_size)", n_sets * set_size, "Lower either.")


def check_size(sets: Sets, set_size: int) -> None:
    label = min(sets, key=lambda label: len(sets[label]))
    n = len(sets[label])
    if n < set_size:
        advice = f"set_size={n} would work, and a smaller one leaves images to measure accuracy."
        raise ValueError(
            f"There are {n} distinct images in {label}, fewer than set_size={set_size}. "
            f"{advice if n > 1 else 'Add more.'}"
        )


# Drawing the sets


class _Examples(NamedTuple):
    """A concept's images. The rest of a group that fits is neither `fitting` nor `held_out`."""

    members: list[Item]
    fitting: list[Item]
    held_out: list[Item]


def _draw(pool: list[Item], n_sets: int, set_size: int, groups: Groups | None, seed: int) -> tuple[Sets, list[Item]]:
    """Random sets, and the images in none of them."""
    by_group = _by_group(pool, groups, seed, Stream.RANDOM_ORDER)
    remaining = iter(by_group)
    sets = [_take_set(remaining, set_size) for _ in range(n_sets)]
    spare = list(chain(*remaining))[::-1]

    if len(sets[-1]) < set_size:  # too few for disjoint sets: reserve negatives, then let the sets overlap
        n_reserved = min(set_size, (len(pool) - set_size) // 2)
        while len(spare) < n_reserved and len(pool) - len(spare) - len(by_group[-1]) >= set_size:
            spare += by_group.pop()
        rng = np.random.default_rng([seed, Stream.OVERLAPPING_SETS])
        sets = [_take_set((by_group[i] for i in rng.permutation(len(by_group))), set_size) for _ in range(n_sets)]
    return {f"random {i}": members for i, members in enumerate(sets)}, spare


def _by_group(items: list[Item], groups: Groups | None, seed: int, stream: Stream) -> list[list[Item]]:
    """The images of each group, in a seeded order.

    Groups have the same order in every set, so one that is in both a concept and the pool tends to fall on
    the same side of both splits.
    """
    shuffled = [items[i] for i in np.random.default_rng([seed, stream]).permutation(len(items))]
    members = defaultdict(list)
    for item in shuffled:
        members[group_of(item, groups)].append(item)
    has_groups = (groups and shuffled[0].file) or shuffled[0].group is not None
    order = sorted(members, key=lambda group: _seeded_hash(group, seed)) if has_groups else list(members)
    return [members[group] for group in order]


def _take_set(by_group: Iterable[list[Item]], set_size: int) -> list[Item]:
    """One set from the front of an iterator. What remains of a group that is cut goes to no other set."""
    return list(islice(chain.from_iterable(by_group), set_size))


def _lay_out(
    examples: dict[str, _Examples], random_sets: Sets, spare: list[Item], groups: Groups | None, digests: dict[str, str]
) -> Plan:
    """Give each distinct image one place in the stream. With no random sets, a concept faces all the others."""
    images: list[Item] = []
    place_of: dict[str, int] = {}

    def place(items: Iterable[Item]) -> np.ndarray:
        places = []
        for item in items:
            if item.digest not in place_of:
                place_of[item.digest] = len(images)
                images.append(item)
            places.append(place_of[item.digest])
        return np.array(list(dict.fromkeys(places)), int)

    sets = [place(items) for items in random_sets.values()]
    sets += [place(own.fitting) for own in examples.values()]
    n_fitting = len(images)
    all_random = place(chain(*random_sets.values()))
    # Where the pool has too few spare images, a random set's images test the other sets' CAVs.
    borrowed = [item for row in zip_longest(*random_sets.values()) for item in row if item][:MAX_BORROWED]
    stock = spare + borrowed

    contrasts = []
    for i, (name, own) in enumerate(examples.items()):
        held_out = place(own.held_out)
        members = place(own.members)
        if random_sets:
            negatives = {label: j for j, label in enumerate(random_sets)}
            reference = all_random
            held_negatives = place(stock[: len(own.held_out)])
        else:
            others = [other for other in examples.values() if other is not own]
            negatives = {"others": len(sets)}
            sets.append(place(item for other in others for item in other.fitting))
            reference = place(item for other in others for item in other.members)
            held_negatives = place(item for other in others for item in other.held_out)
        contrast = Contrast(
            concept=name,
            positive=len(random_sets) + i,
            negatives=negatives,
            members=members,
            reference=reference,
            held_out=held_out,
            held_negatives=held_negatives[~np.isin(held_negatives, members)],
        )
        contrasts.append(contrast)

    # An image and its twin are one group too, in case the twins are among the random images.
    group_numbers = linked(
        [(group_of(item, groups),) for item in images],  # in a tuple, so that None is a group like any other
        [(item.twin or item).digest for item in images],
    )
    return Plan(images, group_numbers, sets, len(random_sets), n_fitting, contrasts, digests)


# Loading the sets


class LoadedSets(NamedTuple):
    """Checked and distinct images."""

    concepts: Sets
    random: Sets  # explicit sets by name, or the pool under the empty name
    by_label: Sets  # all of them and the inputs, as messages name them


def load_sets(
    concepts: Concepts,
    random: Random | None,
    notices: list[str],
    n_needed: int | None,
    seed: int,
    groups: Groups | None,
    inputs: Mapping[str, list[Item]],
) -> LoadedSets:
    """Load the concepts and, unless `n_needed` is None, at least that many of the random images."""
    if groups is not None and not callable(groups):
        raise TypeError(
            f"groups= must be a function of an image's path, such as `lambda path: path.parent.name`, "
            f"not a {type(groups).__name__}."
        )
    concept_sets = load_named(concepts, "concept")
    random_sets = {} if n_needed is None else load_random(random, n_needed, seed)
    if groups:  # before any image is read, so that a slip in the function shows at once
        everything = chain(*concept_sets.values(), *inputs.values(), *random_sets.values())
        blank = [item for item in everything if not _is_synthetic(item) and group_of(item, groups) is None]
        if blank:
            notices.append(f"groups= gives None for {len(blank)} images, such as {blank[0].name}. They are one group.")

    for name, items in concept_sets.items():
        concept_sets[name] = distinct(items, f"concept {name!r}", notices)
    for name, items in random_sets.items():
        random_sets[name] = distinct(items, f"random images {name}".strip(), notices)
    by_label = {f"concept {name!r}": items for name, items in concept_sets.items()}
    if random_sets:
        by_label["the random images"] = list(chain(*random_sets.values()))

    if groups and not any(item.file for item in chain(*by_label.values())):
        raise ValueError("groups= is a function of an image's path, but none of these images has one.")
    by_label |= inputs
    notices += overlaps(by_label)
    return LoadedSets(concept_sets, random_sets, by_label)


def load_random(random: Random | None, needed: int, seed: int) -> Sets:
    """Explicit sets by name, or the pool under the empty name."""
    if random is None:
        raise ValueError("Give random=: a pool of images to draw sets from, or a mapping of name to set.")
    if isinstance(random, Mapping):
        return load_named(random, "random set")
    pool = items_of(random, "random")
    limit = max(RANDOM_LIMIT, 2 * needed)
    if len(pool) > limit:
        sample = np.random.default_rng([seed, Stream.RANDOM_SAMPLE]).choice(len(pool), limit, replace=False)
        pool = [pool[i] for i in sorted(sample)]
    return {"": pool}


def overlaps(sets: Mapping[str, list[Item]]) -> list[str]:
    """Notices about the images that are in several of these sets."""
    homes: dict[str, dict[str, str]] = defaultdict(dict)  # by image: its name in each set that holds it
    file_digests: dict[Path, str] = {}  # a file and a PIL image opened from it have different digests
    for label, items in sets.items():
        for item in items:
            digest = item.image_digest
            if item.path:
                digest = file_digests.setdefault(item.path.resolve(), digest)
            homes[digest][label] = item.name
    shared = [names for names in homes.values() if len(names) > 1]

    if sum(len(names) * (len(names) - 1) // 2 for names in shared) > MAX_OVERLAPS:
        (a, name), (b, _), *_ = shared[0].items()
        notice = f"Overlap: {len(shared)} images are in several sets, such as {name}, which is in {a} and {b}."
        merged: Sets = defaultdict(list)
        for label, items in sets.items():
            merged[label if _kind(label) == label else f"{_kind(label)}(any)"] += items
        return [notice, *(overlaps(merged) if len(merged) < len(sets) else [])]

    counts = Counter(pair for names in shared for pair in combinations(names, 2))
    example = {(a, b): names[a] for names in shared for a, b in combinations(names, 2)}
    by_kinds = defaultdict(list)
    for (a, b), n in counts.most_common():
        by_kinds[_kind(a), _kind(b)].append(f"Overlap: {n} images are in both {a} and {b}, such as {example[a, b]}.")
    # Where images show several concepts each, as X-rays do, one notice stands for all the pairs of a kind.
    notices = []
    for own in by_kinds.values():
        notices += own if len(own) <= 3 else [f"{own[0]} {len(own) - 1} more such pairs overlap too."]
    return notices


def _kind(label: str) -> str:
    """The words before a quoted name."""
    return re.split("['\"]", label)[0]


# Groups


def group_of(item: Item, groups: Groups | None) -> Hashable:
    """What the user's function says, or else the group that the image came with. Failing both, it is alone."""
    if not groups or _is_synthetic(item):
        return item.digest if item.group is None else item.group
    if not item.file:
        raise ValueError(
            f"groups= is a function of an image's path, but {item.name} has none, so its relatives are unknown. Give "
            "those images as a folder, a list of files or an ImageFolder."
        )
    # What never equals itself, such as a match object, a tensor or NaN, would put each image in a group alone.
    group = groups(item.file)
    if not _is_one_key(group, groups(item.file)):
        raise ValueError(
            f"groups= gives {repr(group)[:100]} for {item.name}, which cannot name a group, since it is a list or the "
            "like, or differs from call to call. Return text or a whole number: of a match, its .group()."
        )
    return group


def _is_synthetic(item: Item) -> bool:
    """Our own drawings have no path, and are known to be no relatives of a user's images."""
    return not item.file and item.name.startswith(synthetic.PREFIX)


def group_keys(items: Sequence[Item], groups: Groups | None, seed: int) -> np.ndarray:
    """A number for each image's group, which is the same in every set, and puts the groups in a seeded order."""
    return np.array([int.from_bytes(_seeded_hash(group_of(item, groups), seed)[:7]) for item in items], np.int64)


def folds_of(keys: np.ndarray, n_folds: int) -> np.ndarray:
    """Each image's fold. Groups are dealt out whole."""
    return np.unique(keys, return_inverse=True)[1] % n_folds


def _seeded_hash(group: Hashable, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {group}".encode(errors="surrogateescape")).digest()


def _is_one_key(a: Hashable, b: Hashable) -> bool:
    try:
        return len({a, b}) == 1
    except TypeError:
        return False
