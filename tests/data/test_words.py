import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import helpers
from helpers.data import from_words, load_images
from helpers.data.words import MATCH, suggest_names
from helpers.network import models
from tests import toys

COLOURS = {"red": [1, 0, 0], "green": [0, 1, 0], "<b>blue</b>": [0, 0, 1]}


@pytest.fixture
def passes(monkeypatch):
    """In SigLIP's place, a model for which a colour matches from 100 in its channel. It counts what it is shown."""
    sizes, load_model = [], models.load_model

    def load(name, class_names):
        model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, len(class_names), 1), nn.Flatten())
        model[1].weight.data = torch.tensor([COLOURS[words] for words in class_names]).float()[..., None, None]
        model[1].bias.data.fill_(MATCH - 99.5)

        def preprocess(image):
            sizes.append(image.size)
            return torch.from_numpy(np.array(image)).permute(2, 0, 1).float()

        return load_model(model, preprocess=preprocess)

    monkeypatch.setattr(models, "load_model", load)
    return sizes


def flat(*colours):
    return [Image.new("RGB", (8, 8), colour) for colour in colours]


POOL = flat((0, 200, 0), (120, 0, 0), (250, 0, 9), (0, 110, 5), (99, 0, 0), (0, 0, 0), (0, 150, 0))


def test_the_best_come_first_and_the_pool_passes_once(passes, recwarn):
    picked = from_words(["red", "green", "red"], POOL, n=2, batch_size=3)
    names = {words: images.names for words, images in picked.items()}
    assert names == {"red": ["images[2]", "images[1]"], "green": ["images[0]", "images[6]"]}
    assert len(passes) == len(POOL) and not recwarn.list


def test_it_says_when_few_or_none_match_and_picks_no_copy(passes):
    with pytest.warns(UserWarning) as caught:
        picked = from_words(list(COLOURS), POOL + POOL[2:3], n=3)
    copies, few, none = (str(x.message) for x in caught)
    assert "1 exact duplicates" in copies and "Only 2 of the 3 images picked for 'red'" in few
    assert "Nothing in the pool matches '<b>blue</b>'" in none
    assert picked["red"].names == ["images[2]", "images[1]", "images[4]"]


@pytest.mark.filterwarnings("ignore:Nothing", "ignore:Only")
def test_the_picks_are_shown_and_text_stays_text(passes, tmp_path):
    for i, picture in enumerate(POOL):
        picture.save(tmp_path / f"a&'{i}.png")
    picked = from_words(["red", "<b>blue</b>"], tmp_path, n=3)
    picked["mine"] = POOL
    html = picked._repr_html_()
    assert "A model" in html and "&lt;b&gt;blue" in html and "a&amp;&#x27;2.png" in html and "2 of 3 match" in html
    pictures = [Image.open(io.BytesIO(base64.b64decode(x))) for x in re.findall('base64,(.*?)"', html)]
    assert [x.getpixel((0, 0))[0] for x in pictures[:3]] == pytest.approx([250, 120, 99], abs=3)
    assert len(pictures) == 6 and html.count("#d55e00") == 4


@pytest.mark.parametrize(
    ("words", "images", "n", "message"),
    [
        ([], POOL, 2, "list of words"),
        (["red", " "], POOL, 2, "blank"),
        ("red", POOL, 0, "whole number"),
        ("red", POOL, 7, "only 7 distinct images"),
        ("red", toys.noise(5, 0), 2, "another model"),
    ],
)
def test_bad_input_is_refused_before_any_pass(passes, words, images, n, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_words(words, images, n)
    assert not passes


def test_names_go_by_a_groups_mean(passes):
    groups = {"a": flat((250, 200, 0), (0, 200, 0)), "none": [], "b": POOL[1:3], "c": flat((150, 0, 0), (0, 0, 0))}
    assert suggest_names(groups, list(COLOURS)) == {"a": "green", "none": "", "b": "red", "c": ""}
    assert len(passes) == 6


@pytest.mark.slow
def test_siglip_picks_what_the_words_say(cnn):
    pool = [load_images(f"synthetic:{name}:2")[i] for name in ("plain_horse", "striped_horse", "red") for i in (0, 1)]
    with pytest.warns(UserWarning, match="Nothing in the pool matches 'a submarine'") as caught:
        picked = from_words(["a zebra", "a submarine"], pool, n=2)
    assert sorted(picked["a zebra"].names) == ["images[2]", "images[3]"] and not any("zebra" in str(x) for x in caught)
    with pytest.warns(UserWarning, match="left over"):
        job = toys.job(concepts=picked, set_size=2, preprocess=toys.preprocess)
        assert set(helpers.tcav(cnn, **job).table.concept) == set(picked)
