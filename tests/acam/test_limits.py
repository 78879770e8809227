import json
import math
import shutil
from types import SimpleNamespace

import pytest
import timm
from safetensors.torch import save_file
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam
from helpers.acam.annotations import Vocabulary
from helpers.acam.model import FORMAT
from tests.acam.backbones import VIT, backbone

NAMES = Vocabulary(("x", "y"), ("a", "b"))


def many(n_classes, n_concepts):
    return Vocabulary(tuple(map(str, range(n_classes))), tuple(map(str, range(n_concepts))))


def coarse_vit():
    return helpers.load_model(timm.models.VisionTransformer(**VIT | {"patch_size": 32}), preprocess=to_tensor)


def model(names=NAMES, head="acam", **settings):
    return acam.ConceptModel(backbone(), names, head, **settings)


REFUSALS = {
    "size is 22,400, and the limit is 2,048": lambda: acam.Backbone("never looked up", 22_400),
    "smaller than one of .* patches": lambda: acam.Backbone(coarse_vit(), 16),
    "pyramid_size is .* limit is 2,048": lambda: model(pyramid_size=10**6),
    "psi must be a finite": lambda: model(psi=math.nan),
    "seed must be": lambda: model(seed=-1),
    "n_heads=5 must divide": lambda: model(n_heads=5),
    "10,001 classes, and the limit is 10,000": lambda: model(many(10_001, 2), "linear"),
    "12,000,000 pairs of a concept and a class": lambda: model(many(3000, 4000), "cbm"),
    "n_heads must be": lambda: acam.DMSF(32, n_heads=0),
    "n_points is .* limit is 64": lambda: acam.DMSF(32, n_points=10**9),
    "width is .* limit is 8,192": lambda: acam.MSE(10**9),
    "n_concepts must be": lambda: acam.CRAM(32, 0, 2),
    "1,000,000,000 concepts": lambda: acam.CRAM(32, 10**9, 2),
    "concept_weight must be": lambda: acam.fit(model(), None, helpers.Recipe(epochs=1), concept_weight=-1),
    "batch_size must be": lambda: acam.evaluate(model(), None, batch_size=0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_size_past_its_limit_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()


def test_ten_times_the_classes_and_concepts_of_cub_are_taken():
    assert model(many(2000, 3120), "cram").head.whole.concepts.shape == (3120, 32)


def test_a_file_cannot_claim_a_larger_size(tmp_path):
    content = json.dumps({"backbone": "test_vit", "size": 10**6})
    save_file({}, tmp_path / "m", {"format": FORMAT, "format_version": "1", "model": content})
    with pytest.raises(ValueError, match="size is 1,000,000, and the limit"):
        acam.ConceptModel.load(tmp_path / "m")


def test_tokens_that_would_fill_the_disk_are_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=6 * 17 * 32 * 4 - 1))
    data = acam.load_dataset("scenes", n_images=6)
    acam.Tokens(backbone(), data)
    with pytest.raises(OSError, match="TMPDIR"):
        acam.Tokens(backbone(), data, memory_gb=0)
