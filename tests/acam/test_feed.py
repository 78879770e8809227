import os
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import helpers
from helpers import acam
from helpers.acam.feed import Feed
from tests import toys
from tests.acam.backbones import backbone


def test_fine_tuning_leaves_the_shared_backbone_and_outdates_its_tokens(data):
    shared = backbone()
    model, tokens = acam.ConceptModel(shared, data, "cram"), acam.Tokens(shared, data)
    acam.fit(model, data, helpers.Recipe(epochs=1, batch_size=12))
    torch.testing.assert_close(shared.state_dict(), backbone().state_dict())
    with pytest.raises(ValueError, match="another backbone"):
        acam.evaluate(model, tokens)


def test_a_worker_is_sent_its_split_and_no_network(data):
    model = acam.ConceptModel(backbone(), data, "cram")
    sent = pickle.dumps(Feed(model, data, "validate"))
    assert b"timm" not in sent and len(sent) < len(pickle.dumps(data)) / 5 and model.backbone.network
    row = data.rows("validate")[1]
    image, targets = pickle.loads(sent)[1]
    assert torch.equal(image, model.backbone.preprocess(data.images[row])) and targets["label"] == data.labels[row]


def test_tokens_are_outdated_by_a_hook(data):
    model = acam.ConceptModel(backbone(), data, "linear")
    tokens = acam.Tokens(model.backbone, data)
    model.backbone.network.blocks[0].register_forward_hook(lambda module, inputs, output: output.relu())
    with pytest.raises(ValueError, match="differ in the outputs"):
        acam.evaluate(model, tokens)


def test_a_redrawn_mask_outdates_a_training_and_a_replaced_image_its_tokens(tmp_path):
    toys.folder(tmp_path / "images", range(6))
    (tmp_path / "masks/spot").mkdir(parents=True)
    rows = "".join(f"{i:04}.png,{i % 2},{'ab'[i % 2]},train\n" for i in range(6))
    (tmp_path / "labels.csv").write_text(f"image,label,concepts,split\n{rows}")
    for i in range(6):
        Image.fromarray(np.eye(8, dtype=bool)).save(tmp_path / f"masks/spot/{i:04}.png")
    data, vit = acam.load_dataset("own", tmp_path), backbone()
    tokens = acam.Tokens(vit, data)

    def fit():
        acam.fit(acam.ConceptModel(vit, data, "cram"), tokens, helpers.Recipe(epochs=1), path=tmp_path / "run")

    fit(), fit()
    Image.fromarray(np.eye(8, dtype=bool)[::-1]).save(tmp_path / f"masks/spot/{data.rows('train')[0]:04}.png")
    with pytest.raises(ValueError, match="differs in its data"):
        fit()
    toys.picture(99).save(tmp_path / "images/0001.png")
    os.utime(tmp_path / "images/0001.png", (0, 0))
    with pytest.raises(ValueError, match="differ in the image files"):
        fit()
