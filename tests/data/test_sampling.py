import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers.data import pairs, sampling
from helpers.data.sampling import make_plan
from tests import toys


def numbers(start, n):
    return torch.arange(start, start + n, dtype=torch.float32)[:, None]


def values(plan, rows):
    return [int(plan.images[i].fetch()) for i in rows]


@given(st.integers(2, 12), st.integers(1, 6), st.integers(0, 20), st.integers(0, 90), st.integers(0, 99))
def test_no_cav_is_tested_on_an_image_that_fitted_it(set_size, n_sets, n_held, surplus, seed):
    concept, pool = numbers(0, set_size + n_held), numbers(1000, set_size + surplus)
    plan = make_plan({"c": concept}, pool, [], n_sets=n_sets, set_size=set_size, seed=seed)
    [contrast] = plan.contrasts
    assert [len(set(members)) for members in plan.sets] == [set_size] * (n_sets + 1)
    assert len(contrast.held_out) == n_held >= len(contrast.held_negatives)
    assert len(set(values(plan, range(len(plan.images))))) == len(plan.images)
    if len(pool) >= n_sets * set_size:
        assert len(contrast.reference) == n_sets * set_size
    tested = np.concatenate([contrast.held_out, contrast.held_negatives])
    for r, fair in enumerate(plan.unseen(tested, contrast).T):
        assert not set(tested[fair]) & {*plan.sets[r], *plan.sets[contrast.positive]}


def test_negatives_are_reserved_before_sets_overlap():
    plan = make_plan({"c": numbers(0, 20)}, numbers(100, 40), [], n_sets=9, set_size=10, seed=0)
    [contrast] = plan.contrasts
    assert len(contrast.held_negatives) == 10
    assert not set(contrast.held_negatives) & set(contrast.reference)


def test_a_concepts_draw_ignores_its_name_and_neighbours():
    def draw(concepts, name):
        plan = make_plan(concepts, numbers(1000, 90), [], n_sets=3, set_size=10, seed=1)
        c = next(c for c in plan.contrasts if c.concept == name)
        return [values(plan, rows) for rows in (plan.sets[c.positive], c.held_out, c.held_negatives, c.reference)]

    assert draw({"x": numbers(0, 15)}, "x") == draw({"a": numbers(100, 60), "z": numbers(0, 15)}, "z")


def test_groups_stay_together(tmp_path):
    concept, pool = toys.folder(tmp_path / "c", range(30)), toys.folder(tmp_path / "r", range(100, 190))
    plan = make_plan({"c": concept}, pool, [], n_sets=4, set_size=10, seed=0, groups=lambda path: int(path.stem) // 4)
    parts = [*plan.sets, plan.contrasts[0].held_out, plan.contrasts[0].held_negatives]
    groups = [{int(plan.images[i].path.stem) // 4 for i in part} for part in parts]
    assert all(groups)
    assert len(set().union(*groups)) == sum(map(len, groups))


def test_duplicates_and_overlaps_are_reported():
    notices = []
    concept = torch.cat([numbers(0, 12), numbers(0, 2)])
    plan = make_plan({"c": concept}, numbers(9, 40), notices, n_sets=2, set_size=12, seed=0)
    assert len(plan.contrasts[0].members) == 12
    assert "Dropped 2 exact duplicates from concept 'c'" in notices[0]
    assert "3 images are in both concept 'c' and the random images" in notices[1]
    assert "accuracy, which is NaN" in notices[2]


def test_reports_on_sets_given_in_different_forms(tmp_path):
    folder, notices = toys.folder(tmp_path / "c", range(6)), []
    concepts = {"files": folder, "opened": [Image.open(path) for path in folder.iterdir()]}
    with pytest.raises(ValueError, match=r"random\[0\] has none"):
        make_plan(concepts, numbers(0, 7), [], n_sets=5, set_size=3, seed=0, groups=str)
    make_plan(concepts, "synthetic:red:7", notices, n_sets=5, set_size=3, seed=0, groups=str)
    assert "6 images are in both concept 'files' and concept 'opened'" in notices[0]
    assert "pool of 7 images" in notices[1]


@pytest.mark.parametrize("surplus", [0, 9, 10, 30])
def test_there_are_as_many_negatives_as_held_out_images(surplus):
    plan = make_plan({"c": numbers(0, 40)}, numbers(99, 80 + surplus), [], n_sets=4, set_size=20, seed=0)
    assert len(plan.contrasts[0].held_negatives) == 20


def test_too_few_images_names_the_size_that_works():
    with pytest.raises(ValueError, match="concept 'small'.*set_size=7 would work"):
        make_plan({"big": numbers(0, 9), "small": numbers(50, 7)}, numbers(99, 40), [], n_sets=2, set_size=10, seed=0)
    with pytest.raises(ValueError, match="random pool.*set_size=4 would work"):
        make_plan({"c": numbers(0, 20)}, numbers(99, 4), [], n_sets=2, set_size=10, seed=0)
    with pytest.raises(ValueError, match="path"):
        make_plan({"c": numbers(0, 20)}, numbers(99, 40), [], n_sets=2, set_size=10, seed=0, groups=str)


def test_only_a_sample_of_a_huge_pool_is_read(monkeypatch):
    class Pool:
        read = set()

        def __len__(self):
            return 5000

        def __getitem__(self, i):
            self.read.add(i)
            return torch.tensor([100.0 + i])

    monkeypatch.setattr(sampling, "RANDOM_LIMIT", 100)
    make_plan({"c": numbers(0, 20)}, Pool(), [], n_sets=2, set_size=10, seed=0)
    assert len(Pool.read) == 100


def test_no_cav_is_tested_on_the_twin_of_an_image_that_fitted_it():
    plain = numbers(1000, 30)
    plan = make_plan({"c": pairs(numbers(0, 30), plain)}, plain, [], n_sets=2, set_size=10, seed=0)
    [contrast] = plan.contrasts
    for members, fair in zip(plan.sets[:2], plan.unseen(contrast.held_out, contrast).T, strict=True):
        twins = [value + 1000 for value in values(plan, contrast.held_out)]
        assert fair.tolist() == [twin not in values(plan, members) for twin in twins] and not fair.all()
