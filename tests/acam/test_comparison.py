import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import acam
from tests.acam.backbones import backbone


def table(**heads):
    """From each head's columns, as arrays of (seeds, images)."""
    parts = [
        pd.DataFrame({"right": 1} | {name: x[seed] for name, x in columns.items()}).assign(head=head, seed=seed)
        for head, columns in heads.items()
        for seed in range(len(next(iter(columns.values()))))
    ]
    return pd.concat(parts).reset_index(names="image")


@given(st.integers(0, 10**6), st.sampled_from([0.9, 0.95]))
def test_one_seed_gives_the_paired_t_interval_in_any_order_of_rows(seed, level):
    a, b = (np.random.default_rng(seed).random((2, 1, 60)) < 0.6).astype(int)
    images = table(a={"right": a}, b={"right": b}, c={"right": 1 - a}).set_index("image", drop=False).rename_axis(None)
    found = acam.compare(images.sample(frac=1, random_state=0), "a", "b", level=level)
    expected = stats.ttest_rel(a[0], b[0]).confidence_interval(level)
    assert list(found) == pytest.approx([a.mean() - b.mean(), *expected])


def test_px_tpr_resamples_whole_images():
    rng = np.random.default_rng(0)
    marked = rng.integers(0, 30, (1, 400))
    a, b = (rng.binomial(marked, rng.beta(k, 1, marked.shape)) for k in (3, 2))
    found = acam.compare(table(a={"hits": a, "marked": marked}, b={"hits": b, "marked": marked}), "a", "b", "px_tpr")
    draws = rng.integers(400, size=(20_000, 400))
    gains = (a - b)[0, draws].sum(1) / marked[0, draws].sum(1)
    assert found.gain == pytest.approx((a - b).sum() / marked.sum())
    assert [found.low, found.high] == pytest.approx(np.quantile(gains, [0.025, 0.975]), abs=0.002)


@pytest.mark.parametrize(("by_seed", "by_image", "least"), [(0, 0.4, 0.92), (0.04, 0.2, 0.88), (0.3, 0.05, 0.88)])
def test_the_interval_holds_a_true_gain_of_zero(by_seed, by_image, least):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        luck = rng.normal(0, by_seed, (2, 3, 1)) + rng.normal(0, by_image, (2, 1, 100))
        a, b = (rng.random((2, 3, 100)) < 0.5 + luck).astype(int)
        found = acam.compare(table(a={"right": a}, b={"right": b}), "a", "b")
        held.append(found.low < 0 < found.high)
    assert least <= np.mean(held) < 0.995


def test_seeds_that_agree_do_not_hide_the_luck_of_the_test_images():
    a, b = np.ones((2, 3, 200), int)
    b[:, :2] = 0
    found = acam.compare(table(a={"right": a}, b={"right": b}), "a", "b")
    assert found.low < 0 < found.gain == pytest.approx(0.01)
    assert acam.compare(table(a={"right": a}, b={"right": a}), "a", "b").isna().tolist() == [False, True, True]


def test_the_gain_is_the_difference_of_the_heads_figures():
    data, vit, parts, figures = acam.load_dataset("scenes", n_images=60), backbone(), [], []
    for head in "cram", "acam":
        for seed in 0, 1:
            model = acam.ConceptModel(vit, data, head, psi=100, seed=seed)
            with torch.no_grad():
                model.head.whole.out.weight *= 100
            figures.append(acam.evaluate(model, data, "train", batch_size=7))
            parts.append(pd.DataFrame(figures[-1].attrs["images"]).assign(head=head, seed=seed))
    expected = (figures[2] + figures[3] - figures[0] - figures[1]) / 2
    assert expected.px_tpr and expected.pixel_accuracy
    for measure in "accuracy", "px_tpr", "pixel_accuracy", "errors_repaired":
        assert acam.compare(pd.concat(parts), "acam", "cram", measure).gain == pytest.approx(expected[measure])


def test_heads_that_cannot_be_paired_are_refused():
    images = table(a={"right": np.eye(2, 9, dtype=int)}, b={"right": np.ones((2, 9), int)})
    for part in images[1:], images.query("head == 'a' or seed == 0"):
        with pytest.raises(ValueError, match="same images, with the same seeds"):
            acam.compare(part, "a", "b")
    with pytest.raises(ValueError, match="Unknown head 'c'"):
        acam.compare(images, "a", "c")
    with pytest.raises(ValueError, match="do not both have a px_tpr"):
        acam.compare(images, "a", "b", "px_tpr")
