"""Dicts, second tensors, token ids, one channel and raw pixels."""

import threading
import time
import warnings

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torchvision.transforms.functional import to_tensor

import helpers
from helpers.network.feeding import Feeder
from helpers.network.models import place
from tests import toys
from tests.toys import noise

pytestmark = [
    pytest.mark.filterwarnings("ignore:The model's accuracy", "ignore:No image of"),
    pytest.mark.usefixtures("few_permutations"),
]


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.side, self.mix = nn.Conv2d(3, 2, 3), nn.Linear(4, 72), nn.Tanh()
        self.head = nn.Linear(72, 2)

    def forward(self, x, age=None):
        return self.head(self.mix(self.conv(x).flatten(1) + (0 if age is None else self.side(age))))


class Reversed(Two):
    def forward(self, age, picture):
        return super().forward(picture, age)


class WholeDict(Two):
    def forward(self, batch):
        return super().forward(batch["image"], batch["age"])


class Relay(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Two()

    def forward(self, *arguments, **keywords):
        return self.inner(*arguments, **keywords)


def dicts(n, seed, key="image"):
    images, ages = noise(n, seed), noise(n, seed + 50, shape=(4,))
    pairs = enumerate(zip(images, ages, strict=True))
    return [{"label": i % 2, "id": i, "file": "a", "age": age.numpy(), key: x} for i, (x, age) in pairs], images, ages


@pytest.mark.parametrize(
    ("kind", "key"),
    [(Two, "image"), (Two, "x"), (Two, "scan"), (Reversed, "image"), (WholeDict, "image"), (Relay, "image")],
)
def test_a_dicts_values_reach_the_model(kind, key):
    items, images, ages = dicts(11, 0, key)
    assert_close(helpers.predict(kind(), items), Two()(images, ages))


@pytest.mark.filterwarnings("ignore:Overlap")
def test_the_second_input_counts_in_the_tracker_the_grid_and_the_store(tmp_path):
    one_image = noise(1, 0)[0]  # so that only the ages tell the sets apart
    old, random = ([{"image": one_image, "age": x} for x in noise(40, i, 3 * i, (4,))] for i in (1, 0))
    job = (Two(), "mix", {"old": old}, random)
    assert helpers.ConceptTracker(*job, 2, 10).record(0).accuracy.item() > 0.9
    assert helpers.cav_grid(*job, methods="fastcav", n_sets=2, set_size=10).accuracy.min() > 0.9
    for seed in range(2):
        result = helpers.tcav(*job, dicts(4, 2)[0], 0, n_sets=2, set_size=10, seed=seed, path=tmp_path)
        assert result.table.accuracy.item() > 0.9


def test_dicts_train_as_the_keywords_do():
    (items, images, ages), model, twin = dicts(8, 0), Two(), WholeDict()
    pairs = [({"image": x, "age": age}, i % 2) for i, (x, age) in enumerate(zip(images, ages, strict=True))]
    helpers.train(model, items, helpers.Recipe(epochs=2, batch_size=4), items, device="cpu")
    helpers.train(twin, pairs, helpers.Recipe(epochs=2, batch_size=4), pairs, device="cpu")
    assert_close(model.state_dict(), twin.state_dict())
    assert not torch.equal(model.side.weight, Two().side.weight)


def test_a_second_input_is_never_dropped_in_silence():
    _, images, ages = dicts(4, 0)
    with pytest.raises(ValueError, match="second input, 'age'"):
        helpers.predict(Two(), torch.utils.data.TensorDataset(images, ages))
    with pytest.raises(ValueError, match="second input, 'picture'"):
        helpers.predict(Reversed(), images)
    misnamed = [{"image": x, "years": age} for x, age in zip(images, ages, strict=True)]
    with pytest.raises(ValueError, match="no input .'years'.*'age'"):
        helpers.predict(Two(), misnamed)
    with pytest.raises(ValueError, match="also needs"):
        helpers.predict(Reversed(), misnamed)
    for rest in (5.0,), (1, torch.tensor([0, 1.0])):  # labels, or a second input
        with pytest.raises(ValueError, match="taken for a label"):
            helpers.predict(Two(), [(x, *rest) for x in images])
    assert_close(helpers.predict(Two(), [(x, 1) for x in images]), Two()(images))


def test_what_lies_beside_an_image_neither_hides_nor_displaces_it(cnn, job):
    boxed = [[{"image": x, "box": [i, 2], "x": 3} for x in job["random"]] for i in range(2)]
    boxed[1][17]["note"] = "a key that the others lack"
    with pytest.warns(UserWarning, match="Overlap: 20 images"):
        helpers.tcav(cnn, **job | {"concepts": {"c": boxed[0][:20]}, "random": boxed[1]})
    assert_close(helpers.predict(cnn, boxed[1]), cnn(job["random"]))


def test_token_ids_and_their_mask():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=50, initializer_range=1.0, **sizes)
    ).eval()
    ids, mask = torch.randint(50, (10, 6)), (torch.arange(6) < torch.randint(2, 7, (10, 1))).long()
    items = [{"input_ids": a.tolist(), "attention_mask": b.tolist()} for a, b in zip(ids, mask, strict=True)]
    expected = model(ids, mask, output_hidden_states=True)
    assert_close(helpers.predict(model, items), expected.logits)
    pooled = helpers.activations(model, "bert.encoder.layer.0", items, pool="mean")
    assert_close(pooled["bert.encoder.layer.0"], expected.hidden_states[1].mean(1))
    with pytest.raises(ValueError, match="attention_mask"):
        helpers.predict(model, torch.utils.data.TensorDataset(ids, mask))


def test_a_model_of_one_channel_gets_grey_pictures(tmp_path):
    class ConvertsItself(nn.Sequential):
        def forward(self, x):
            return super().forward(x[:, 1:2])

    files, layers = toys.folder(tmp_path / "a", range(11)), (nn.Conv2d(1, 2, 8), nn.Flatten())
    for model, mode in (nn.Sequential(*layers), "L"), (ConvertsItself(*layers), "RGB"):
        expected = model(torch.stack([to_tensor(toys.picture(i).convert(mode)) for i in range(11)]))
        assert_close(helpers.predict(model, files, preprocess=to_tensor), expected)

    grey = timm.create_model("test_resnet", in_chans=1, num_classes=2).eval()
    torch.save(grey.state_dict(), tmp_path / "w.pt")
    model = helpers.load_model("test_resnet", weights=tmp_path / "w.pt", preprocess="default")
    assert_close(helpers.predict(model, files)[:1], grey(model.card.preprocess(toys.picture(0))[None]))


def test_raw_pixels_are_refused_unless_the_model_wants_them(cnn):
    raw = torch.rand(2, 3, 32, 32) * 255
    for model in helpers.load_model("test_resnet", pretrained=False), timm.create_model("test_resnet"):
        with pytest.raises(ValueError, match="0 to 255"):
            helpers.predict(model, raw)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        helpers.predict(cnn, raw, preprocess=lambda image: 255 * to_tensor(image))
    with pytest.raises(TypeError, match="raw pixels"):
        helpers.predict(cnn, raw.long())


def test_the_next_batch_is_prepared_meanwhile_but_a_users_function_never_runs_twice_at_once(cnn):
    prepared, inside, second = [], threading.Lock(), threading.Event()

    def preprocess(image):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        prepared.append(image)
        if len(prepared) == 8:
            second.set()
        inside.release()
        return toys.preprocess(image)

    cnn.register_forward_pre_hook(lambda *_: None if second.wait(60) else pytest.fail("nothing was prepared"))
    images = [toys.picture(i) for i in range(13)]
    logits = helpers.predict(cnn, images, preprocess=preprocess, batch_size=4)
    assert_close(logits, cnn(torch.stack([toys.preprocess(x) for x in images])))


def test_a_random_transform_leaves_the_generator_alone(cnn):
    before = torch.get_rng_state()
    with pytest.warns(UserWarning, match="random"):
        helpers.predict(cnn, [Image.new("RGB", (8, 8))] * 30, preprocess=lambda image: torch.rand(3, 8, 8))
    assert torch.equal(before, torch.get_rng_state())


def test_doubles_are_cast_before_they_move(cnn):
    class Moves(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.to and torch.device("meta") in args[1:]:
                moved.append(args[0].dtype)
            return func(*args, **kwargs or {})

    moved = []
    with Moves():
        Feeder(cnn, None, torch.device("meta"), torch.float32).placed(torch.ones(2, dtype=torch.float64))
    assert moved == [torch.float32]
    with pytest.raises(ValueError, match="no float64"):
        place(cnn, torch.device("mps"), "float64")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_the_batch_is_halved_when_memory_runs_out(cnn, job, error):
    def small_device(module, inputs):
        if len(inputs[0]) > 3:
            raise error

    expected = helpers.tcav(cnn, **job)
    removal = helpers.ablate(cnn, expected, job["inputs"], 1).change
    cnn.two.register_forward_pre_hook(small_device)
    with pytest.warns(UserWarning, match="batch_size is now"):
        halved = helpers.tcav(cnn, **job, batch_size=64)
        np.testing.assert_allclose(helpers.ablate(cnn, expected, job["inputs"], 1).change, removal, atol=1e-5)
    np.testing.assert_allclose(halved.table[["score", "effect"]], expected.table[["score", "effect"]], atol=1e-4)
    assert halved.provenance["settings"]["batch_size"] == 3
