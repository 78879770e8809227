"""Sizes past a limit are refused at once, and below it the cost follows the work."""

import ast
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import helpers
from helpers.base.messages import LIMITS, check_count, check_limit
from helpers.data import load_images, sampling
from tests import toys


class Unreadable:
    def __init__(self, n):
        self.n = n

    def __len__(self):
        return self.n

    def __getitem__(self, i):
        pytest.fail("An image was read.")


def concepts(n):
    return dict.fromkeys(map(str, range(n)), Unreadable(1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_sets": 10**9}, "n_sets is 1,000,000,000"),
        ({"set_size": 10**6}, "set_size is"),
        ({"n_sets": 2000, "set_size": 2000}, "n_sets times set_size"),
        ({"concepts": concepts(10_001)}, "10,001 concepts"),
        ({"concepts": concepts(501), "against": "others"}, "501 concepts with against"),
        ({"concepts": concepts(2000), "n_sets": 2000}, "4,000,000 CAVs"),
        ({"random": concepts(2001)}, "2,001 random sets"),
        ({"random": Unreadable(10**12)}, "1,000,000,000,000 images"),
    ],
)
def test_too_much_is_refused_before_an_image_is_read(cnn, job, changes, message):
    with pytest.raises(ValueError, match=f"{message}.*the limit is"):
        helpers.tcav(cnn, **job | {"concepts": concepts(1)} | changes)


def test_each_limit_is_enforced_by_its_name():
    """`check_count` takes a name that is not in LIMITS to have no limit, so a misspelt entry would guard nothing."""
    asked = set()
    for path in Path(helpers.__file__).parent.rglob("*.py"):
        if path.name != "messages.py":
            text = path.read_text(encoding="utf-8")
            if "check_count" in text or "check_limit" in text:
                asked |= {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)}
    assert set(LIMITS) - asked == set()


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_allowed_and_one_more_is_not(name):
    for check in check_count, check_limit:
        check(name, LIMITS[name])
        with pytest.raises(ValueError, match=f"the limit is {LIMITS[name]:,}"):
            check(name, LIMITS[name] + 1)


def test_memory_grows_in_step_with_the_concepts():
    def peak(n):
        sets = {str(i): toys.noise(6, i, shape=(4,)) for i in range(n)}
        tracker = helpers.ConceptTracker(model, "0", sets, toys.noise(20, n, shape=(4,)), 2, 3, batch_size=64)
        tracemalloc.start()
        try:
            assert len(tracker.record(0)) == n
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    assert peak(300) < 5 * peak(75)  # their square would give 16


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["fastcav", "ridge", "lda"])
def test_a_concept_among_many_that_share_images_gets_what_it_gets_alone(cnn, job, method, monkeypatch):
    monkeypatch.setattr("helpers.cavs.statistics.N_PERMUTATIONS", 99)
    rng, pool = np.random.default_rng(0), torch.cat([toys.noise(300, 7, 0.3), job["random"][:20]])
    sets = {f"{i:02}": pool[rng.permutation(len(pool))[: 8 + i % 5]] for i in range(70)}
    job |= {"layers": "two", "n_sets": 2, "set_size": 5, "method": method}
    many, alone = (helpers.tcav(cnn, **job | {"concepts": own}) for own in (sets, {"67": sets["67"]}))
    columns = ["score", "accuracy", "effect", "p_value"]
    np.testing.assert_allclose(many.table[columns].iloc[[67]], alone.table[columns], atol=1e-4)
    torch.testing.assert_close(many.cavs["67", "two"].vector, alone.cavs["67", "two"].vector, atol=1e-4, rtol=0)


def test_very_many_overlaps_are_told_by_kind(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_OVERLAPS", 20)
    items = load_images(toys.noise(6, 0))._items
    notices = sampling.overlaps({f"concept '{i}'": items[:4] for i in range(5)} | {"the random images": items[3:]})
    assert "4 images are in several sets" in notices[0] and "1 images are in both concept (any) and" in notices[1]


def test_links_are_followed_once_and_never_up(tmp_path):
    photos, _ = toys.folder(tmp_path / "set/photos", range(2)), toys.folder(tmp_path / "set/other", [5])
    toys.folder(photos / "real", [2])
    level = toys.folder(tmp_path / "level0", [3])
    for i in range(1, 25):  # 2 ** 24 ways to one picture
        below, level = level, tmp_path / f"level{i}"
        level.mkdir()
        for name in "ab":
            (level / name).symlink_to(below)
    for name, target in {"self": ".", "up": "..", "alias": "real", "web": level}.items():
        (photos / name).symlink_to(target)
    with pytest.warns(UserWarning, match="Skipped 27 links"):
        names = load_images(photos).names
    assert names[:3] == ["0000.png", "0001.png", "real/0002.png"] and [Path(x).name for x in names[3:]] == ["0003.png"]
