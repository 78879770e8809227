import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.segmentation import slic

from helpers.cavs.ace import cluster, is_widespread
from helpers.cavs.segments import Patches, Segment, segment, to_working_size
from helpers.data.synthetic import render_scene


@given(st.integers(0, 1000), st.lists(st.integers(4, 60), min_size=1, max_size=3))
def test_segments_match_a_naive_loop(seed, resolutions):
    image = render_scene(np.random.default_rng([seed, 0]), "spotted").image.resize((48, 40))
    expected = []
    for n in resolutions:
        labels = slic(np.asarray(image, np.float32), n, 20, sigma=1)
        for mask in (labels == label for label in np.unique(labels)):
            if mask.mean() >= 0.001 and all((mask & old).sum() / (mask | old).sum() <= 0.5 for old in expected):
                expected.append(mask)
    np.testing.assert_array_equal([found.mask for found in segment(image, resolutions)], expected)


def test_a_patch_is_cropped_filled_and_stretched():
    labels = np.zeros((10, 12), np.uint8)
    labels[2:6, 3:9] = 1
    labels[2:4, 3:6] = 0
    for picture, fill, ground, inside in (
        (Image.new("RGB", (12, 10), (200, 0, 0)), None, [117] * 3, [200, 0, 0]),
        (torch.ones(3, 10, 12), torch.tensor([0.0, 2, 3]), [0, 2, 3], [1] * 3),
    ):
        one = Segment(picture, labels, 1, 15)
        patch = Patches([one], (20, 30), fill)[0]
        pixels = np.asarray(patch if fill is None else patch.permute(1, 2, 0))
        assert one.box == (3, 2, 9, 6) and pixels.shape == (20, 30, 3)
        assert pixels[0, 0].tolist() == ground and pixels[-1, -1].tolist() == inside


def test_only_large_photos_are_scaled_and_keep_their_shape():
    assert to_working_size(Image.new("RGB", (1792, 448)), (224, 224)).size == (448, 112)
    assert to_working_size(Image.new("RGB", (64, 50)), (224, 224)).size == (64, 50)


@pytest.mark.parametrize(
    ("used", "n_images", "kept"),
    [(21, 400, True), (20, 400, False), (11, 40, True), (10, 40, False), (11, 44, False), (5, 9, True), (4, 4, False)],
)
def test_the_rule_for_widespread_clusters(used, n_images, kept):
    assert is_widespread(np.arange(40) % used, n_images) == kept


def test_clusters_keep_their_nearest_unless_small_or_from_one_image():
    rng = np.random.default_rng(0)
    points = np.repeat([0.0, 50, 100], [30, 20, 5])[:, None] + rng.standard_normal((55, 2))
    table = cluster(points, np.array([*range(30), *[0] * 20, *range(5)]), 3, 5, 0)
    assert table.cluster.tolist() == [1] * 30 + [2] * 20 + [3] * 5
    nearest = np.argsort(np.linalg.norm(points[:30] - points[:30].mean(0), axis=1))[:10]
    assert set(table.index[table.kept]) == set(nearest)
