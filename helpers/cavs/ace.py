"""Automatic Concept-based Explanations (Ghorbani et al., 2019): segment images, cluster, and rank by TCAV."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import nn

from helpers.base.files import StrPath, make_folder
from helpers.base.matrices import Budget
from helpers.base.messages import check_choice, check_count, check_limit, warn_all
from helpers.base.randomness import Stream
from helpers.cavs.methods import check_methods
from helpers.cavs.result import TCAVResult
from helpers.cavs.segments import Patches, Segment, Size, mean_colour, segment_images
from helpers.cavs.tcav import tcav
from helpers.data.images import Images, ImageSet, Item, digest_of, distinct, items_of
from helpers.data.sampling import Random, check_places, check_size, load_random, overlaps
from helpers.network.compiled import Compile, Compiled, check_compile, for_sizes, for_store
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import TargetSpec, resolve_target
from helpers.network.probe import Probe
from helpers.network.store import TEMPORARY, Store

N_DISCOVERY = 40  # images to segment, by default
MIN_DISCOVERY = 3
MAX_INPUTS = 50  # images to score on, by default
MAX_TEMPORARY_BYTES = 2 * 10**9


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
    _segments: list[Segment] = field(repr=False)  # these two have an entry for each row of `segments`
    _patches: ImageSet = field(repr=False)

    def patches(self, concept: str) -> ImageSet:
        """A concept's segments as the network saw them, the most typical first."""
        rows = self._rows_of(concept)
        return self._patches[rows[rows.kept].sort_values("distance").index]

    def masks(self, concept: str) -> list[np.ndarray]:
        """For each of `images`, the pixels in any segment of the concept's cluster."""
        one_row_an_image = self.segments.drop_duplicates("image").index
        masks = [np.zeros_like(self._segments[row].mask) for row in one_row_an_image]
        for row, image in self._rows_of(concept).image.items():
            masks[image] |= self._segments[row].mask
        return masks

    def _rows_of(self, concept: str) -> pd.DataFrame:
        check_choice("concept", concept, self.table.concept.unique())
        return self.segments[self.segments.concept == concept]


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
    compile: Compile = False,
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
    # Refuse bad arguments before the long work, also those that only `tcav` uses, at the end.
    methods = check_methods(method)
    resolutions = np.atleast_1d(resolutions).tolist()
    if not isinstance(layer, str) or not resolutions:
        raise ValueError("Give ace one layer's name, and at least one resolution.")
    for resolution in resolutions:
        check_count("A resolution", resolution, 2)
    check_count("n_clusters", n_clusters)
    check_count("n_sets", n_sets)
    check_count("set_size", set_size, 2)
    check_count("seed", seed, 0)
    check_choice("negatives", negatives, ["images", "segments"])
    check_places(n_sets, set_size)
    check_compile(compile)
    Budget(memory_gb)
    notices: list[str] = []
    if path is not None:
        compile = for_store(compile, notices)
        make_folder(Path(path).expanduser())
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe = Probe(model, layer, **compute)

    # 1. Split the class's images: concepts are discovered in some, and scored on others.
    discovery, scored = _split(images, inputs, n_discovery, seed, notices)
    n_segments = len(discovery) * sum(resolutions)
    check_limit("segments (n_discovery times the sum of the resolutions)", n_segments, "Lower either.")
    compile = for_sizes(compile, set_size, n_segments, notices)
    size = _input_size(probe, scored[0], target)
    random_sets = _load_random(random, n_sets, set_size, seed, notices)
    all_random = [image for members in random_sets.values() for image in items_of(members)]
    notices += overlaps({"the discovery images": discovery, "the inputs": scored})
    notices += overlaps({"the discovery images": discovery, "the random images": all_random})
    warn_all(notices)

    # 2. Cut the discovery images into segments. Each is drawn as a patch, which the network can take as an image.
    by_image = segment_images(discovery, size, [list(resolutions)] * len(discovery))
    segments = [segment for of_image in by_image for segment in of_image]
    if len(segments) < n_clusters or len(segments) <= set_size:
        raise ValueError(
            f"The {len(discovery)} images gave only {len(segments)} segments, too few for n_clusters={n_clusters} and "
            f"set_size={set_size}. Add images or finer resolutions, or lower those."
        )
    sources = np.repeat(np.arange(len(discovery)), [len(of_image) for of_image in by_image])  # each segment's image
    pictures = [of_image[0].picture for of_image in by_image]  # the images at their working size
    fill = mean_colour(pictures)
    patches = _as_image_set(Patches(segments, size, fill), [discovery[i] for i in sources])
    if negatives == "segments":
        n_needed = None if isinstance(random, Mapping) else (n_sets + 1) * set_size  # one set's worth is held out
        for name, members in random_sets.items():
            random_sets[name] = _random_segments(members.shuffled(seed)[:n_needed], resolutions, size, fill, seed)

    # Clustering and TCAV both need the patches' activations. A store on disk saves passing them through twice.
    n_bytes = 4 * len(segments) * math.prod(probe.geometry[layer].shape)
    is_temporary = path is None and compile != "int8" and n_bytes <= MAX_TEMPORARY_BYTES
    place = tempfile.TemporaryDirectory(prefix=TEMPORARY) if is_temporary else nullcontext(path)
    with place as folder:
        # 3. Cluster the patches by their activations, averaged over positions. Each surviving cluster is a concept.
        if compile == "int8":  # whose trial then judges the averages, in which most of its errors cancel
            probe = Probe(model, layer, pool="mean", **compute)
        compiled = Compiled(probe, compile, [items_of(patches)]) if compile else None
        embeddings = _embeddings(probe, compiled, folder, items_of(patches))
        clusters = cluster(embeddings, sources, n_clusters, set_size, seed)
        table = _segment_table(segments, sources, discovery, _concepts(clusters, patches, set_size))
        concepts = {str(name): patches[rows.index] for name, rows in table[table.kept].groupby("concept")}

        # 4. Score the concepts.
        result = tcav(
            model,
            layer,
            concepts,
            random=random_sets if isinstance(random, Mapping) else random_sets[""],
            inputs=ImageSet("inputs", scored),
            target=target,
            n_sets=n_sets,
            set_size=set_size,
            seed=seed,
            method=methods,
            memory_gb=memory_gb,
            path=folder,
            compile=compiled.in_use if compiled and compiled.notices else compile,  # what fell back is not tried again
            **compute,
        )

    result.provenance["data"]["the discovery images"] = digest_of(discovery)
    result.provenance["warnings"] += notices + (compiled.notices if compiled else [])
    result.provenance["settings"]["clustering_compiled"] = compiled.in_use if compiled else False
    result.provenance["settings"].update(resolutions=resolutions, n_clusters=int(n_clusters), negatives=negatives)
    return ACEResult(
        table=_ranked(result.table, table, methods),
        segments=table,
        images=ImageSet("discovery images", [Item(image.name, pictures, i) for i, image in enumerate(discovery)]),
        inputs=ImageSet("inputs", scored),
        tcav=result,
        _segments=segments,
        _patches=patches,
    )


# Step 1: the images


def _split(
    images: Images, inputs: Images | None, n_discovery: int | None, seed: int, notices: list[str]
) -> tuple[list[Item], list[Item]]:
    """The images to segment, and those to score on."""
    items = distinct(items_of(images), "the images", notices)
    order = np.random.default_rng([seed, Stream.DISCOVERY]).permutation(len(items))
    items = [items[i] for i in order]

    if n_discovery is None:
        available = 2 * len(items) // 3 if inputs is None else len(items)
        n_discovery = max(MIN_DISCOVERY, min(N_DISCOVERY, available))
    check_count("n_discovery", n_discovery, MIN_DISCOVERY)

    n_needed = n_discovery + 1 if inputs is None else n_discovery
    if len(items) < n_needed:
        advice = "Add images, lower n_discovery" if n_discovery > MIN_DISCOVERY else "Add images"
        raise ValueError(
            f"ACE needs {n_discovery} images to segment, and others to score on, but there are {len(items)} distinct "
            f"ones. {advice}{', or give inputs=' if inputs is None else ''}."
        )
    if inputs is None:
        return items[:n_discovery], items[n_discovery:][:MAX_INPUTS]
    return items[:n_discovery], distinct(items_of(inputs), "the inputs", notices)


def _input_size(probe: Probe, image: Item, target: TargetSpec) -> Size:
    """The size of the model's input. This trial pass also shows a bad layer or target before the long work."""
    [(_, batch)] = probe.batches([image], "Checking the model")
    resolved = resolve_target(target, probe.card.class_names)
    shape = tuple(batch.main.shape[1:])
    if len(shape) != 3:
        raise ValueError(f"ACE needs inputs of shape (channels, height, width), not {shape}.")
    if len(batch.tensors) > 1:
        raise ValueError("ACE needs a model whose only input is the image, since a segment has no other.")
    probe.gradients(batch, resolved.value, resolved)
    return shape[1], shape[2]


def _load_random(random: Random, n_sets: int, set_size: int, seed: int, notices: list[str]) -> dict[str, ImageSet]:
    """Explicit random sets by name, or the pool under the empty name."""
    random_sets = {}
    for name, images in load_random(random, n_sets * set_size, seed).items():
        images = distinct(images, f"random images {name}".strip(), notices)
        if not isinstance(random, Mapping):
            check_size({"the random pool": images}, set_size)
        random_sets[name] = ImageSet("random", images)
    return random_sets


# Step 2: patches


def _as_image_set(patches: Patches, sources: list[Item]) -> ImageSet:
    """The segments of one source image form a group, which splits and tests keep together."""
    items = [Item(f"segment {i} of {image.name}", patches, i, group=image.digest) for i, image in enumerate(sources)]
    return ImageSet("segments", items)


def _random_segments(
    images: ImageSet, resolutions: Sequence[int], size: Size, fill: torch.Tensor | None, seed: int
) -> ImageSet:
    """One segment of each image. Fine resolutions are drawn as much more often as they yield more segments."""
    rng = np.random.default_rng([seed, Stream.RANDOM_SEGMENTS])
    items = items_of(images)
    chances = np.divide(resolutions, sum(resolutions))
    chosen = rng.choice(resolutions, (len(items), 1), p=chances).tolist()
    segments = [of_image[rng.integers(len(of_image))] for of_image in segment_images(items, size, chosen)]
    if fill is None:
        fill = mean_colour([segment.picture for segment in segments])
    return _as_image_set(Patches(segments, size, fill), items)


# Step 3: clusters


def _embeddings(probe: Probe, compiled: Compiled | None, folder: StrPath | None, patches: list[Item]) -> np.ndarray:
    """(patches, channels): the activations, averaged over positions."""
    [layer] = probe.layers
    source = (compiled or probe) if folder is None else Store(folder, probe, compiled)
    means = []
    for _, batch in source.activations(patches):
        means.append(batch[layer] if probe.pool else probe.geometry[layer].pool(batch[layer], "mean"))
    return torch.cat(means).cpu().numpy()


def cluster(embeddings: np.ndarray, sources: np.ndarray, n_clusters: int, set_size: int, seed: int) -> pd.DataFrame:
    """For each segment: its `cluster`, numbered by size; its `distance` to the centre; and whether it is `kept`.

    A cluster survives if it has more than `set_size` segments and is widespread as a whole. It then keeps as its
    examples the `2 * set_size` segments that are nearest its centre.
    """
    embeddings = embeddings.astype(float)  # (segments, channels)
    k_means = KMeans(n_clusters, n_init=4, random_state=seed % 2**32).fit(embeddings)
    labels = k_means.labels_
    distances = np.linalg.norm(embeddings - k_means.cluster_centers_[labels], axis=1)
    sizes = np.bincount(labels, minlength=n_clusters)
    largest_first = np.argsort(-sizes, kind="stable")
    numbers = np.argsort(largest_first) + 1  # the largest is cluster 1

    table = pd.DataFrame({"cluster": numbers[labels], "distance": distances, "kept": False})
    n_images = len(set(sources))
    for _, members in table.groupby("cluster"):
        if len(members) > set_size and is_widespread(sources[members.index], n_images):
            nearest = members.distance.nsmallest(2 * set_size).index
            table.loc[nearest, "kept"] = True
    return table


def is_widespread(sources: np.ndarray, n_images: int) -> bool:
    """Ghorbani et al.'s rule: a cluster draws on enough images, given its size and the number segmented."""
    n_segments = len(sources)
    n_sources = len(set(sources))
    return (
        n_sources > n_segments / 2
        or n_sources > max(n_segments, n_images) / 4
        or n_sources > max(n_segments / 10, n_images / 2)
    )


def _concepts(clusters: pd.DataFrame, patches: ImageSet, set_size: int) -> pd.DataFrame:
    """The same rows, with the name of a `concept` for each cluster that keeps enough distinct patches."""
    is_kept = clusters.kept.copy()
    if is_kept.any():
        # A plain background gives identical patches, and only the first of those is an example.
        rows = clusters.index[is_kept]
        digests = pd.Index([patch.digest for patch in items_of(patches[rows])])
        is_kept.loc[rows] = ~digests.duplicated()
    survives = is_kept.groupby(clusters.cluster).transform("sum") > set_size

    if not survives.any():
        largest = clusters.cluster.value_counts().max()
        if largest <= set_size:
            cause = f"the largest has {largest} segments, and needs more than set_size={set_size}"
            advice = "Add varied images (n_discovery), or lower n_clusters or set_size"
        else:
            cause = "each large one draws on too few images for its size, or repeats one patch"
            advice = "Add varied images (n_discovery), or make clusters smaller: raise n_clusters, or drop a resolution"
        raise ValueError(f"No cluster of the {len(clusters)} segments survived: {cause}. {advice}.")
    names = "cluster " + clusters.cluster.astype(str)
    return pd.DataFrame({"concept": names.where(survives), "kept": is_kept & survives, "distance": clusters.distance})


# Step 4: the result


def _segment_table(
    segments: list[Segment], sources: np.ndarray, images: list[Item], concepts: pd.DataFrame
) -> pd.DataFrame:
    """To each segment's concept, add where it comes from."""
    table = concepts.assign(
        image=sources,
        name=[images[i].name for i in sources],
        resolution=[segment.resolution for segment in segments],
        area=[segment.mask.mean() for segment in segments],
    )
    return table.join(pd.DataFrame([segment.box for segment in segments]))


def _ranked(scores: pd.DataFrame, segments: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    """By score within each method. The effect breaks ties, which are common at 0 and 1."""
    best_first = scores.sort_values(["score", "effect"], ascending=False)
    table = pd.concat([best_first[best_first.method == method] for method in methods], ignore_index=True)
    table["rank"] = table.groupby("method").cumcount() + 1
    counts = segments.groupby("concept").image.agg(n_segments="size", n_images="nunique")
    return table.join(counts, on="concept")
