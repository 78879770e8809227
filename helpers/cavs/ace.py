"""From the segments' embeddings to the clusters that count as concepts."""

import math
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.files import StrPath, make_folder
from helpers.base.matrices import Budget
from helpers.base.messages import check_choice, check_count, check_limit, progress
from helpers.base.randomness import Stream
from helpers.base.threads import workers
from helpers.cavs.methods import check_methods
from helpers.cavs.result import TCAVResult
from helpers.cavs.segments import Patches, Segment, segment, to_working_size
from helpers.cavs.tcav import tcav
from helpers.data.images import Images, ImageSet, Item, Picture, digest_of, distinct, items_of, opened
from helpers.data.sampling import Random, check_places, check_size, load_random, overlaps
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import TargetSpec, resolve_target
from helpers.network.probe import Probe
from helpers.network.store import TEMPORARY, Store

# What `ace` returns.


@dataclass(frozen=True, eq=False)
class ACEResult:
    """`table` has a row for each discovered concept and method, best first. docs/ace.md defines the columns.

    `segments` has a row for every segment of the discovery `images`, with its concept and its place. `inputs` are
    the images that were scored, and `tcav` is the whole TCAV result, with its CAVs.
    """

    table: pd.DataFrame
    segments: pd.DataFrame = field(repr=False)
    images: ImageSet = field(repr=False)
    inputs: ImageSet = field(repr=False)
    tcav: TCAVResult = field(repr=False)
    _segments: list[Segment] = field(repr=False)
    _patches: ImageSet = field(repr=False)

    def patches(self, concept: str) -> ImageSet:
        """A concept's segments as the network saw them, the most typical first."""
        rows = self._rows(concept)
        return self._patches[rows[rows.kept].sort_values("distance").index]

    def masks(self, concept: str) -> list[np.ndarray]:
        """For each of `images`, the pixels in any segment of the concept's cluster."""
        rows = self._rows(concept)
        masks = [np.zeros_like(self._segments[i].mask) for i in self.segments.drop_duplicates("image").index]
        for i, image in rows.image.items():
            masks[image] |= self._segments[i].mask
        return masks

    def _rows(self, concept: str) -> pd.DataFrame:
        check_choice("concept", concept, self.table.concept.unique())
        return self.segments[self.segments.concept == concept]


# Automatic Concept-based Explanations (Ghorbani et al., 2019): segment, cluster, and rank by TCAV.

N_DISCOVERY, MIN_DISCOVERY, MAX_INPUTS = 40, 3, 50
MAX_TEMPORARY_BYTES = 2 * 10**9


def ace(
    model: nn.Module,
    layer: str,
    images: Images,
    random: Random,
    target: TargetSpec,
    seed: int = 0,
    *,
    inputs: Images | None = None,
    n_discovery: int | None = None,
    resolutions: Sequence[int] = (15, 50, 80),
    n_clusters: int = 25,
    n_sets: int = 20,
    set_size: int = 20,
    negatives: str = "images",
    method: str | Sequence[str] = "fastcav",
    memory_gb: float = 1.0,
    path: StrPath | None = None,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> ACEResult:
    """Discover concepts in images of the target class, and rank them by their TCAV scores on other images of it.

    n_discovery: how many of `images` are segmented. By default 40, or two thirds of them if that is fewer.
    inputs: the images to score on. By default, up to 50 of `images` that were not segmented.
    resolutions: the numbers of superpixels to ask SLIC for, coarse to fine.
    set_size: segments that fit a CAV. A cluster needs more, and keeps up to as many again to measure accuracy.
    negatives: "images" sets concepts against whole random images, and "segments" against one segment of each.
    The other arguments are those of `tcav`.
    """
    methods, resolutions = check_methods(method), np.atleast_1d(resolutions).tolist()
    if not isinstance(layer, str) or not resolutions:
        raise ValueError("Give ace one layer's name, and at least one resolution.")
    for name, value, least in [("n_clusters", n_clusters, 1), ("n_sets", n_sets, 1), ("set_size", set_size, 2)]:
        check_count(name, value, least)
    for resolution in resolutions:
        check_count("A resolution", resolution, 2)
    check_count("seed", seed, 0)
    check_choice("negatives", negatives, ["images", "segments"])
    check_places(n_sets, set_size)
    Budget(memory_gb)
    if path is not None:
        make_folder(Path(path).expanduser())
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe, notices = Probe(model, layer, **compute), []  # type: ignore[var-annotated]
    discovery, scored = _split(images, inputs, n_discovery, seed, notices)
    n_segments = len(discovery) * sum(resolutions)
    check_limit("segments (n_discovery times the sum of the resolutions)", n_segments, "Lower either.")
    size = _input_size(probe, scored[0], target)
    randoms = load_random(random, n_sets * set_size, seed)
    randoms = {name: distinct(items, f"random images {name}".strip(), notices) for name, items in randoms.items()}
    if not isinstance(random, Mapping):
        check_size({"the random pool": randoms[""]}, set_size)
    others = {"the inputs": scored, "the random images": [item for items in randoms.values() for item in items]}
    for label, items in others.items():
        notices += overlaps({"the discovery images": discovery, label: items})
    for notice in notices:
        warnings.warn(notice, stacklevel=2)

    by_image = _segment_all(discovery, size, [list(resolutions)] * len(discovery))
    segments = [one for own in by_image for one in own]
    if len(segments) <= max(n_clusters - 1, set_size):
        raise ValueError(
            f"The {len(discovery)} images gave only {len(segments)} segments, too few for n_clusters={n_clusters} and "
            f"set_size={set_size}. Add images or finer resolutions, or lower those."
        )
    sources = np.repeat(np.arange(len(discovery)), [len(own) for own in by_image])
    tensors = [own[0].picture for own in by_image if isinstance(own[0].picture, torch.Tensor)]
    draw = partial(Patches, size=size, fill=torch.stack(tensors).mean((0, 2, 3)) if tensors else None)
    patches = _patches(draw(segments), [discovery[i] for i in sources])
    against = {name: ImageSet("random", items) for name, items in randoms.items()}
    if negatives == "segments":
        needed = None if isinstance(random, Mapping) else (n_sets + 1) * set_size
        against = {
            name: _random_segments(x.shuffled(seed)[:needed], resolutions, draw, seed) for name, x in against.items()
        }
    scoring: dict[str, Any] = {"n_sets": n_sets, "set_size": set_size, "seed": seed, "method": methods}
    held = ImageSet("inputs", scored)
    contrasted = against if isinstance(random, Mapping) else against[""]
    # Clustering needs every segment's activations pooled, and scoring the kept ones' whole. A store saves a pass.
    is_small = 4 * len(segments) * math.prod(probe.geometry[layer].shape) <= MAX_TEMPORARY_BYTES
    with tempfile.TemporaryDirectory(prefix=TEMPORARY) if path is None and is_small else nullcontext(path) as folder:
        source = probe if folder is None else Store(folder, probe)
        batches = source.activations(items_of(patches))
        embeddings = torch.cat([probe.geometry[layer].pool(x[layer], "mean").cpu() for _, x in batches]).numpy()
        table = _describe(segments, sources, discovery, cluster(embeddings, sources, n_clusters, set_size, seed))
        concepts, scoring = _concepts(table, patches, set_size), scoring | {"memory_gb": memory_gb, "path": folder}
        result = tcav(model, layer, concepts, contrasted, held, target, **scoring, **compute)
    result.provenance["data"]["the discovery images"] = digest_of(discovery)
    result.provenance["warnings"] += notices
    settings = {"resolutions": [int(n) for n in resolutions], "n_clusters": int(n_clusters), "negatives": negatives}
    result.provenance["settings"] |= settings
    pictures = [own[0].picture for own in by_image]
    shown = ImageSet("discovery images", [Item(item.name, pictures, i) for i, item in enumerate(discovery)])
    return ACEResult(_ranked(result.table, table, methods), table, shown, held, result, segments, patches)


def _split(
    images: Images, inputs: Images | None, n: int | None, seed: int, notices: list[str]
) -> tuple[list[Item], list[Item]]:
    """The images to segment, and those to score on."""
    items = distinct(items_of(images), "the images", notices)
    items = [items[i] for i in np.random.default_rng([seed, Stream.DISCOVERY]).permutation(len(items))]
    if n is not None:
        check_count("n_discovery", n, MIN_DISCOVERY)
    n = n or max(MIN_DISCOVERY, min(N_DISCOVERY, 2 * len(items) // 3 if inputs is None else len(items)))
    if len(items) < n + (inputs is None):
        scoring = ", and others to score on" if inputs is None else ""
        advice = (
            "Add images" + (", lower n_discovery" if n > MIN_DISCOVERY else "") + ", or give inputs=" * bool(scoring)
        )
        raise ValueError(
            f"ACE needs {n} images to segment{scoring}, but there are {len(items)} distinct ones. {advice}."
        )
    return items[:n], items[n:][:MAX_INPUTS] if inputs is None else distinct(items_of(inputs), "the inputs", notices)


def _input_size(probe: Probe, item: Item, target: TargetSpec) -> tuple[int, int]:
    """Height and width. The trial pass also shows a bad layer or target before the long work."""
    [(_, batch)] = probe.batches([item], "Checking the model")
    shape, resolved = batch.main.shape, resolve_target(target, probe.card.class_names)
    if len(shape) != 4:
        raise ValueError(f"ACE needs inputs of shape (channels, height, width), not {tuple(shape[1:])}.")
    if len(batch.tensors) > 1:
        raise ValueError("ACE needs a model whose only input is the image, since a segment has no other.")
    probe.gradients(batch, resolved.value, resolved)
    return shape[2], shape[3]


def _segment_all(items: list[Item], size: tuple[int, int], resolutions: list[list[int]]) -> list[list[Segment]]:
    def one(main: Path | Picture, own: list[int]) -> list[Segment]:
        return segment(to_working_size(opened(main), size), own)

    by_image: list[list[Segment]] = []
    step = 4 * torch.get_num_threads()
    with progress("Segmenting", len(items)) as bar, workers() as threads, torch.random.fork_rng(devices=[]):
        for start in range(0, len(items), step):
            chunk = [item.fetch() for item in items[start : start + step]]
            by_image += threads.map(one, chunk, resolutions[start : start + step])
            bar.update(len(chunk))
    return by_image


def _patches(patches: Patches, sources: list[Item]) -> ImageSet:
    """Segments of one image form a group, which splits and tests keep together."""
    items = [Item(f"segment {i} of {item.name}", patches, i, group=item.digest) for i, item in enumerate(sources)]
    return ImageSet("segments", items)


def _random_segments(images: ImageSet, resolutions: Sequence[int], draw: partial[Patches], seed: int) -> ImageSet:
    """One segment of each image. Fine resolutions are drawn as much more often as they yield more segments."""
    rng, items = np.random.default_rng([seed, Stream.RANDOM_SEGMENTS]), items_of(images)
    chosen = rng.choice(resolutions, (len(items), 1), p=np.divide(resolutions, sum(resolutions))).tolist()
    segments = [own[rng.integers(len(own))] for own in _segment_all(items, draw.keywords["size"], chosen)]
    patches = draw(segments)
    if patches.fill is None and (tensors := [x.picture for x in segments if isinstance(x.picture, torch.Tensor)]):
        patches = replace(patches, fill=torch.stack(tensors).mean((0, 2, 3)))
    return _patches(patches, items)


def _describe(segments: list[Segment], sources: np.ndarray, images: list[Item], clusters: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"concept": "cluster " + clusters.cluster.astype(str), "kept": clusters.kept})
    table = table.assign(distance=clusters.distance, image=sources, name=[images[i].name for i in sources])
    table = table.assign(resolution=[x.resolution for x in segments], area=[x.mask.mean() for x in segments])
    return table.join(pd.DataFrame([x.box for x in segments], columns=["left", "top", "right", "bottom"]))


def _concepts(table: pd.DataFrame, patches: ImageSet, set_size: int) -> dict[str, ImageSet]:
    """Each surviving cluster's patches. In `table`, the other clusters lose their names."""
    kept = table.index[table.kept]
    if len(kept):  # a plain ground gives identical patches
        table.loc[kept, "kept"] = ~pd.Index([item.digest for item in items_of(patches[kept])]).duplicated()
    largest = table.concept.value_counts().max()
    table["kept"] &= table.groupby("concept").kept.transform("sum") > set_size
    table["concept"] = table.concept.where(table.concept.isin(table.concept[table.kept]))
    if not table.kept.any():
        if largest <= set_size:
            cause = f"the largest has {largest} segments, and needs more than set_size={set_size}"
            advice = "Add varied images (n_discovery), or lower n_clusters or set_size"
        else:
            cause = "each large one draws on too few images for its size, or repeats one patch"
            advice = "Add varied images (n_discovery), or make clusters smaller: raise n_clusters, or drop a resolution"
        raise ValueError(f"No cluster of the {len(table)} segments survived: {cause}. {advice}.")
    return {str(name): patches[rows.index] for name, rows in table[table.kept].groupby("concept")}


def _ranked(table: pd.DataFrame, segments: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    """By score within each method. The effect breaks ties, which are common at 0 and 1."""
    ordered = table.sort_values(["score", "effect"], ascending=False)
    table = pd.concat([ordered[ordered.method == method] for method in methods], ignore_index=True)
    counts = segments.groupby("concept").image.agg(n_segments="size", n_images="nunique")
    return table.assign(rank=table.groupby("method").cumcount() + 1).join(counts, on="concept")


def cluster(embeddings: np.ndarray, sources: np.ndarray, n_clusters: int, set_size: int, seed: int) -> pd.DataFrame:
    """For each segment: its `cluster`, numbered by size; its `distance` to the centre; and whether it is `kept`.

    A cluster survives if it has more than `set_size` segments and is widespread as a whole. It then keeps as its
    examples the `2 * set_size` segments that are nearest its centre.
    """
    from sklearn.cluster import KMeans

    embeddings = embeddings.astype(float)
    means = KMeans(n_clusters, n_init=4, random_state=seed).fit(embeddings)
    by_size = np.argsort(-np.bincount(means.labels_, minlength=n_clusters), kind="stable")
    distance = np.linalg.norm(embeddings - means.cluster_centers_[means.labels_], axis=1)
    table = pd.DataFrame({"cluster": np.argsort(by_size)[means.labels_] + 1, "distance": distance, "kept": False})
    for _, members in table.groupby("cluster"):
        if len(members) > set_size and is_widespread(sources[members.index], len(set(sources))):
            table.loc[members.distance.nsmallest(2 * set_size).index, "kept"] = True
    return table


def is_widespread(sources: np.ndarray, n_images: int) -> bool:
    """Ghorbani et al.'s rule: a cluster draws on enough images, given its size and the number segmented."""
    n, used = len(sources), len(set(sources))
    return used > n / 2 or used > max(n, n_images) / 4 or used > max(n / 10, n_images / 2)
