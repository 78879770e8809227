import numpy as np
import pytest

import helpers
from helpers.data import load_images, synthetic
from helpers.data.synthetic import render_scene


@pytest.mark.parametrize("name", synthetic._SETS)
def test_sets_are_fixed_and_varied(name):
    few, more = ([image.tobytes() for image in synthetic.render(f"synthetic:{name}:{n}")] for n in (2, 4))
    assert few == more[:2]
    assert len(set(more)) == 4


def test_masks_divide_the_scene_and_hold_the_coat():
    striped, plain = (render_scene(np.random.default_rng([0, 0]), coat) for coat in ("striped", "plain"))
    assert (sum(mask.astype(int) for mask in striped.masks.values()) == 1).all()
    changed = np.abs(np.asarray(striped.image, int) - np.asarray(plain.image)).max(-1) > 25
    assert (changed & striped.masks["coat"]).sum() > 0.85 * (changed | striped.masks["coat"]).sum()


@pytest.mark.parametrize(("coat", "index"), [("striped", 340), ("spotted", 251)])
def test_a_pretrained_model_recognises_the_animals(coat, index):
    logits = helpers.activations(helpers.load_model("resnet18.a1_in1k"), "fc", f"synthetic:{coat}_horse:30")["fc"]
    assert (logits.argmax(1) == index).float().mean() >= 0.75


def test_bad_names_and_counts():
    with pytest.raises(ValueError, match="Did you mean 'striped'"):
        load_images("synthetic:stripd")
    with pytest.raises(ValueError, match="whole number"):
        load_images("synthetic:striped:0")
