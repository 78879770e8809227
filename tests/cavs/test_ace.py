from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import helpers
from helpers import plots
from helpers.cavs.ace import cluster
from helpers.cavs.segments import Patches
from helpers.cavs.tcav import COLUMNS
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:(The model's accuracy|No image of|Accuracy is NaN)")


def flag(seed):
    """Red, green and blue bands, in some order."""
    rng = np.random.default_rng(seed)
    bands = np.eye(3)[rng.permutation(3)].repeat(16, 0)[None].repeat(48, 0)
    return Image.fromarray((bands * 180 + rng.uniform(0, 60, bands.shape)).astype(np.uint8))


def likes_red():
    head = nn.Linear(3, 2)
    head.weight.data, head.bias.data = torch.tensor([[0.0, 0, 0], [2, 0, -1]]), torch.tensor([0.0, 9])
    layers = OrderedDict(
        see=nn.AvgPool2d(2), bend=nn.Tanh(), mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), head=head
    )
    return helpers.load_model(nn.Sequential(layers), preprocess=toys.preprocess)


def discover(**changes):
    job = {"model": likes_red(), "layer": "see", "images": [flag(i) for i in range(18)], "target": 1}
    job |= {"random": [toys.picture(i, (32, 32)) for i in range(60)], "resolutions": [9]}
    return helpers.ace(**job | {"n_clusters": 3, "n_sets": 4, "set_size": 10} | changes)


@pytest.mark.parametrize("negatives", ["images", "segments"])
def test_the_planted_colour_leads_and_is_placed(negatives):
    found = discover(negatives=negatives, method=["fastcav", "svm"])
    assert list(found.table) == [*COLUMNS, "rank", "n_segments", "n_images"]
    assert (len(found.images), len(found.inputs)) == (12, 6) and not set(found.images.names) & set(found.inputs.names)
    for _, rows in found.table.groupby("method"):
        colours = [np.mean(list(found.patches(concept)), (0, 1, 2)).argmax() for concept in rows.concept]
        assert colours == [0, 1, 2] and rows["rank"].tolist() == [1, 2, 3] and rows.significant.iloc[0]
    best = found.table.concept[0]
    for image, mask in zip(found.images, found.masks(best), strict=True):
        assert (mask == (np.asarray(image)[..., 0] > 150)).mean() > 0.95
    assert len(found.patches(best)) == 20
    assert len(plots.outlines(found.images, {best: found.masks(best)}, 4).axes) == 4


@pytest.mark.parametrize("how", [True, "int8"])
def test_a_compiled_pass_finds_the_same_concepts(how, monkeypatch):
    monkeypatch.setattr("helpers.network.compiled.MIN_SPEED_UP", 0)
    monkeypatch.setattr("helpers.network.compiled.MIN_SET_SIZE", 10)
    model = likes_red()
    model.see = nn.Sequential(model.see, nn.Conv2d(3, 3, 1, bias=False), nn.Conv2d(3, 3, 1, bias=False))
    for convolution in model.see[1:]:
        nn.init.dirac_(convolution.weight)
    fast, exact = discover(model=model, compile=how), discover(model=model)
    settings = fast.tcav.provenance["settings"]
    assert settings["compiled"] == settings["clustering_compiled"] == how
    for ours, theirs in zip(fast.table.concept, exact.table.concept, strict=True):
        assert (fast.segments.concept == ours).equals(exact.segments.concept == theirs)


def test_small_sets_are_neither_clustered_nor_scored_in_int8():
    with pytest.warns(UserWarning, match="compile='int8' is not used.*a set of 10 images"):
        provenance = discover(compile="int8").tcav.provenance
    assert provenance["settings"]["compiled"] is provenance["settings"]["clustering_compiled"] is True
    assert sum("int8" in notice for notice in provenance["warnings"]) == 1


def test_segments_of_one_image_are_one_unit_of_the_test():
    found = discover()
    evidence, kept = found.tcav._evidence, found.segments[found.segments.kept]
    for concept, rows in evidence.members.items():
        sizes = kept[kept.concept == concept].image.value_counts()
        assert sorted(pd.Series(evidence.groups[rows]).value_counts()) == sorted(sizes) and sizes.max() > 1


def test_the_seed_alone_decides():
    first = discover(model=(model := likes_red()), batch_size=3)
    torch.manual_seed(5)
    pd.testing.assert_frame_equal(first.table, discover(model=model, batch_size=50).table, atol=1e-4)
    assert discover(seed=1).images.names != first.images.names


def test_a_vit_on_tensors_with_explicit_sets():
    images = torch.stack([toys.preprocess(flag(i)) for i in range(12)])
    random = {"a": toys.noise(8, 1), "b": toys.noise(8, 2)}
    options = {"resolutions": [4, 16], "set_size": 5, "negatives": "segments", "inputs": toys.noise(4, 3)}
    found = discover(model=toys.vit(), layer="blocks.0", images=images, random=random, **options)
    assert len(found.images) == 12 and set(found.tcav.scores.random_set) == {"a", "b"}
    assert found.table.score.is_monotonic_decreasing and found.patches(found.table.concept[0])[0].shape == (3, 8, 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [flag(0), flag(1)]}, "needs 3 images to segment.*Add images"),
        ({"n_discovery": 18}, "lower n_discovery, or give inputs="),
        ({"target": 7}, "has 2 outputs"),
        ({"layer": "sea"}, "Did you mean 'see'"),
        ({"random": [toys.picture(0)]}, "random pool"),
        ({"negatives": "segment"}, "Did you mean 'segments'"),
        ({"resolutions": [9, 0]}, "A resolution"),
        ({"n_clusters": 2000}, "too few for n_clusters=2000"),
    ],
)
def test_bad_input_is_refused_before_any_patch_is_drawn(changes, message, monkeypatch):
    monkeypatch.setattr(Patches, "__getitem__", lambda *_: pytest.fail("drew a patch"))
    with pytest.raises(ValueError, match=message):
        discover(**changes)


def test_no_surviving_cluster_says_what_to_change():
    with pytest.raises(ValueError, match="No cluster.*set_size=50.*lower n_clusters or set_size"):
        discover(n_clusters=40, set_size=50)


def test_clusters_too_large_for_their_images_say_what_to_change():
    with pytest.raises(ValueError, match="No cluster.*too few images for its size.*raise n_clusters"):
        discover(resolutions=[9, 36])


@pytest.mark.parametrize(
    ("core", "rim", "survives"),
    [
        ([0] * 10, range(1, 21), True),  # N = 30 and U = 21, though the nearest ten are of one image
        (range(10), [0] * 90, False),  # N = 100 and U = 10, though the nearest ten are of ten images
    ],
)
def test_the_pruning_rule_judges_the_whole_cluster(core, rim, survives):
    radii = np.array([0.1] * len(core) + [5] * len(rim))
    points = (radii * np.resize([1, -1], len(radii)))[:, None]
    table = cluster(points, np.array([*core, *rim]), n_clusters=1, set_size=5, seed=0)
    assert table.kept.tolist() == [survives] * len(core) + [False] * len(rim)


def test_a_seed_may_be_larger_than_scikit_learn_takes():
    table = cluster(np.array([[0], [1], [2], [50]]), np.arange(4), n_clusters=2, set_size=2, seed=2**40)
    assert table.cluster.tolist() == [1, 1, 1, 2]


def test_scoring_on_the_segmented_images_warns():
    with pytest.warns(UserWarning, match="in both the discovery images and the inputs"):
        discover(inputs=[flag(i) for i in range(4)])
