"""`hard_examples` and `repair`, on features whose shortcut is planted."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import helpers
from helpers.reliance.classes import load_classes
from helpers.reliance.counterexamples import Examples, Shortcut, fit_repair
from helpers.reliance.hard import least_typical, typicality
from helpers.reliance.repair import check_cost
from tests import toys

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WIDTH = 24  # the first half has a channel for each class, and the second one for each cue
N = 150  # images of each class


def features(labels, cues, seed):
    """A cue of -1 is none."""
    x = 0.4 * toys.noise(len(labels), seed, shape=(WIDTH,))
    x[np.arange(len(labels)), labels] += 1.6
    x[cues >= 0, WIDTH // 2 + cues[cues >= 0]] += 4
    return x


class Case:
    """A model that leans on each class's usual cue. In the classes with `exceptions`, one image in 15 has another."""

    def __init__(self, usual, exceptions):
        n_classes = len(usual)
        self.labels = np.repeat(np.arange(n_classes), N)
        self.usual = np.array(usual)[self.labels]
        rng = np.random.default_rng(0)
        self.unusual = np.array([rng.choice(sorted(set(usual) - {cue})) for cue in self.usual])
        self.is_odd = (np.arange(len(self.labels)) % 15 == 0) & np.isin(self.labels, exceptions)
        self.x = features(self.labels, np.where(self.is_odd, self.unusual, self.usual), 1)
        self.classes = {k: self.x[self.labels == k] for k in range(n_classes)}

        means = torch.stack([own.mean(0) for own in self.classes.values()])
        self.model = nn.Sequential(nn.Identity(), nn.Linear(WIDTH, n_classes))
        self.model[1].load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})

    def accuracies(self, model):
        """On new images: with their usual cue, and with another."""
        logits = [model(features(self.labels, cues, 2)) for cues in (self.usual, self.unusual)]
        return [(x.argmax(1).numpy() == self.labels).mean() for x in logits]

    def repair(self, **options):
        return helpers.repair(self.model, self.classes, self.x[self.is_odd], **options)


@pytest.fixture
def case():
    return Case([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("usual", "exceptions", "n_directions"),
    [
        pytest.param([0, 1], [0, 1], 1, id="two backgrounds"),
        pytest.param([-1, 0], [1], 1, id="a mark that is missing from a few"),
        pytest.param([-1, 0], [0], 1, id="a mark that strays into the other class"),
        pytest.param([0, -1, -1, -1, -1], range(5), 1, id="one mark among five classes"),
        pytest.param([0, 1, 2], range(3), 2, id="a background for each of three classes"),
    ],
)
def test_the_shortcut_goes(usual, exceptions, n_directions, capsys):
    case = Case(usual, exceptions)
    state = copy.deepcopy(case.model.state_dict())
    repaired = case.repair()
    assert case.accuracies(case.model)[1] < 0.3 and min(case.accuracies(repaired)) > 0.9
    assert capsys.readouterr().out.startswith(f"Erased {n_directions} direction")
    assert type(repaired) is type(case.model)
    torch.testing.assert_close(case.model.state_dict(), state)


def test_the_ranking_is_by_the_distance_to_the_class_means():
    x = toys.noise(60, 0, shape=(5,))
    labels = np.repeat([0, 1, 2], [6, 24, 30])
    distances = np.array([[np.sum((a - x.numpy()[labels == k].mean(0)) ** 2) for k in range(3)] for a in x.numpy()])
    expected = np.array([(np.delete(row, k).min() - row[k]) / 2 for row, k in zip(distances, labels, strict=True)])
    np.testing.assert_allclose(typicality(x, labels), expected, atol=1e-5)

    shown = least_typical(x, labels, 19)
    assert np.bincount(labels[shown]).tolist() == [3, 8, 8]  # no more than half of the small class
    np.testing.assert_allclose(expected[shown[labels[shown] == 2]], np.sort(expected[labels == 2])[:8])


def test_the_pattern_the_filter_and_the_level_are_as_described(case):
    x = case.x.double().numpy()
    logits = case.model(case.x).detach()
    keys = np.arange(2 * N)
    is_ticked = case.is_odd & (keys % 60 > 0)  # the fit must find the other five itself
    erasure = fit_repair(Examples(case.x, logits, case.labels, case.labels, keys, is_ticked)).erasure
    filters, level, patterns = (part.double().numpy() for part in erasure.projection)

    usual = np.array([x[(case.labels == k) & ~case.is_odd].mean(0) for k in (0, 1)])
    gaps = usual - [x[(case.labels == k) & case.is_odd].mean(0) for k in (0, 1)]
    pattern = np.linalg.eigh(gaps.T @ gaps)[1][:, -1]
    scatter = (x - usual[case.labels]).T @ (x - usual[case.labels])
    direction = np.linalg.solve(0.1 * scatter + 0.9 * np.trace(scatter) / WIDTH * np.eye(WIDTH), pattern)
    strength = (patterns @ filters).item()
    expected = strength * np.outer(direction, pattern) / (direction @ pattern)
    np.testing.assert_allclose(filters @ patterns, expected, atol=1e-4)
    assert 0.999 < strength < 1.05  # a cue this clear reads nearly as well in new images

    def loss(level):
        erased = torch.tensor(x - (x @ filters - level) @ patterns).float()
        return nn.functional.cross_entropy(case.model(erased), torch.tensor(case.labels))

    assert loss(level) < min(loss(level - 0.02), loss(level + 0.02))


@pytest.mark.parametrize("is_linear", [True, False])
def test_the_report_has_what_each_folds_model_answers(case, is_linear, monkeypatch):
    if not is_linear:  # a head that takes the cues far from where a linear one would
        case.model.insert(1, nn.Hardtanh(-0.2, 2))
    fits = []
    monkeypatch.setattr("helpers.reliance.repair.fit_repair", lambda x: fits.append(fit_repair(x)) or fits[0])
    report = case.repair(layer="0").repair_report

    is_right = np.zeros(2 * N)
    for rows, erasure in fits[0].folds:
        filters, offsets, patterns = erasure.projection
        logits = case.model(case.x[rows] - (case.x[rows] @ filters - offsets) @ patterns)
        torch.testing.assert_close(fits[0].logits[rows], logits, atol=1e-3, rtol=0)
        is_right[rows] = logits.argmax(1).numpy() == case.labels[rows]
    assert report.accuracy.n.tolist() == [20, 280, 10, 140, 10, 140]
    assert report.accuracy.after[:2].tolist() == pytest.approx(
        [is_right[x].mean() for x in (case.is_odd, ~case.is_odd)]
    )
    assert report.accuracy.before[0] < 0.3 and report.accuracy.before[1] > 0.99


def test_the_repair_saves_and_serves_a_lone_logit(case, tmp_path):
    head = case.model[1]
    case.model[1] = nn.Linear(WIDTH, 1)
    case.model[1].load_state_dict({name: values.diff(dim=0) for name, values in head.state_dict().items()})
    save_file(case.repair().state_dict(), tmp_path / "repaired.safetensors")
    loaded = helpers.load_model(case.model, weights=tmp_path / "repaired.safetensors")
    assert case.accuracies(lambda x: torch.cat([-loaded(x), loaded(x)], 1))[1] > 0.9


def test_the_ticks_save_a_pass_unless_the_model_has_changed(case):
    n_seen = []
    hard = helpers.hard_examples(case.model, case.classes, n=60)
    hard.ticked = case.x[case.is_odd]
    assert set(hard.ticked.names) < {name for images in hard.values() for name in images.names}
    case.model.register_forward_pre_hook(lambda _, inputs: n_seen.append(len(inputs[0])))
    quick = helpers.repair(case.model, case.classes, hard.ticked)
    assert sum(n_seen) < N
    torch.testing.assert_close(quick.state_dict(), case.repair().state_dict())

    case.model[0].register_forward_hook(lambda _, inputs, output: 0.9 * output)  # which no weight shows
    torch.testing.assert_close(
        helpers.repair(case.model, case.classes, hard.ticked).state_dict(), case.repair().state_dict()
    )


def test_ticks_that_show_no_shortcut_are_refused(case):
    rng = np.random.default_rng(0)
    shown = least_typical(case.x, case.labels, 100)
    refusals = {
        "7 distinct images or groups are ticked": case.x[case.is_odd][:7],
        "0 distinct": [],
        "share nothing": case.x[rng.choice(np.flatnonzero(~case.is_odd), 30, replace=False)],
        "share nothing that": case.x[rng.choice(shown, 40, replace=False)],
        "in none of the classes": case.x[:20] + 1,
        "Class 0 has 5 unticked": case.x[5:N],
    }
    for message, ticked in refusals.items():
        with pytest.raises(ValueError, match=message):
            helpers.repair(case.model, case.classes, ticked)
    with pytest.raises(ValueError, match="right on only .* class_names"):
        helpers.repair(case.model, {0: case.classes[1], 1: case.classes[0]}, case.x[case.is_odd])


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0, 1, 2, 4, 3], "2 classes .* Class 3 .* fits output 4"),
        ([1, 2, 0, 3, 4], "3 classes .* Class 0 .* fits output 1"),
    ],
)
def test_some_classes_in_the_wrong_order_are_named(order, message):
    case = Case([0, -1, -1, -1, -1], range(5))
    classes = {k: case.classes[true] for k, true in enumerate(order)}
    with pytest.warns(UserWarning, match=message):
        helpers.hard_examples(case.model, classes)
    with pytest.raises(ValueError, match=message):
        helpers.repair(case.model, classes, case.x[case.is_odd])


def test_a_class_that_the_model_never_answers_is_no_wrong_order():
    case = Case([0, -1, -1, -1, -1], range(5))
    with torch.no_grad():  # every image of class 4 is taken for class 3
        case.model[1].weight[3, 4] = case.model[1].weight[4, 4]
        case.model[1].bias[4] = -100
    assert (case.model(case.classes[4]).argmax(1) == 3).float().mean() > 0.9
    assert case.accuracies(case.repair())[1] > 0.7


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_saved_names_repeat_the_ticks_of_sets_with_the_same_names(case, form):
    classes = {k: helpers.data.load_images(x) for k, x in case.classes.items()}
    assert classes[0].names == classes[1].names
    first = helpers.hard_examples(case.model, classes)
    first.ticked = case.x[case.is_odd]
    again = helpers.hard_examples(case.model, classes)
    again.ticked = form(first.ticked.names)
    torch.testing.assert_close(torch.stack(list(again.ticked)), case.x[case.is_odd])


def test_ticks_that_cannot_be_used_are_named(case):
    hard = helpers.hard_examples(case.model, case.classes)
    with pytest.raises(FileNotFoundError, match="^gone.png"):
        hard.ticked = [*hard[0].names, "gone.png"]
    with pytest.raises(TypeError, match="give its .ticked"):
        helpers.repair(case.model, case.classes, hard)


def test_a_tick_is_found_whether_or_not_its_file_was_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / f"{i}.png" for i in range(22)]
    for i, path in enumerate(paths):
        Image.new("RGB", (1, 1), (i, 0, 0)).save(path)
    pictures = [Image.open(path) for path in paths]
    for picture in pictures:
        picture.load()

    for images in paths, pictures:
        training = load_classes(nn.Identity(), {0: images[:10], 1: images[10:20]}, [])
        for ticks in [paths[3], paths[12]], [pictures[3], pictures[12]], ["./3.png", str(paths[12])]:
            assert sorted(training.rows_of(ticks)) == [3, 12]
        with pytest.raises(ValueError, match="in none of the classes: .*21.png"):
            training.rows_of([paths[3], paths[21]])


def test_images_that_are_only_hard_are_refused(case):
    x = features(case.labels, np.full(2 * N, -1), 1)
    with torch.no_grad():
        case.model[1].weight[:, WIDTH // 2 :] = 0
    shown = least_typical(x, case.labels, 60)
    for ticked in shown, np.random.default_rng(0).permutation(shown)[:25]:
        with pytest.raises(ValueError, match="share nothing|gain little"):
            helpers.repair(case.model, {k: x[case.labels == k] for k in (0, 1)}, x[ticked])


def test_a_model_that_knows_only_the_shortcut_is_refused(case):
    x = case.x * (torch.arange(WIDTH) >= WIDTH // 2)
    with pytest.raises(ValueError, match="must be trained again"):
        helpers.repair(case.model, {k: x[case.labels == k] for k in (0, 1)}, x[case.is_odd])


def test_ticks_that_leave_no_hard_image_to_compare_with_get_a_warning(case):
    ticked = least_typical(case.x, case.labels, 8)  # of 20 that are alike
    with pytest.warns(UserWarning, match="more than just hard"):
        repaired = helpers.repair(case.model, case.classes, case.x[ticked])
    assert min(case.accuracies(repaired)) > 0.9


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({0: 20}, "at least two"),
        ({0: 20, 1: 9}, "has 9 distinct"),
        ({0: 20, 5: 20}, "only 2"),
        ({0: 20, "a": 20}, "index"),
    ],
)
def test_bad_classes_are_refused(case, classes, message):
    with pytest.raises(ValueError, match=message):
        helpers.hard_examples(
            case.model, {name: toys.noise(n, i, shape=(WIDTH,)) for i, (name, n) in enumerate(classes.items())}
        )


def test_class_folders_and_saved_names_repeat_a_repair(case, tmp_path):
    for i, (row, label) in enumerate(zip(case.x, case.labels, strict=True)):
        folder = tmp_path / ["cat", "<i>dog"][label]
        folder.mkdir(exist_ok=True)
        Image.fromarray((30 * row + 60).byte().numpy()[None]).save(folder / f"{i % N}.png")  # the same names in both

    def preprocess(image):
        return (torch.tensor(np.array(image)[0, :, 0]) - 60.0) / 30

    model = helpers.load_model(case.model, preprocess=preprocess, class_names=["cat", "<i>dog"])
    paths = [path for path in tmp_path.glob("*/*") if int(path.stem) % 15 == 0]
    hard = helpers.hard_examples(model, tmp_path)
    hard.ticked = paths
    saved = hard.ticked.names
    assert sorted(saved) == sorted(map(str, paths))

    repaired = helpers.repair(model, tmp_path, saved)
    assert min(case.accuracies(repaired)) > 0.9
    report = repaired.repair_report
    amounts = {name: np.mean([preprocess(x)[WIDTH // 2] for x in own]) for name, own in report.ends.items()}
    assert amounts["cat, usual end"] > 3 > 1 > amounts["cat, ticked end"]
    assert report._repr_html_().count("<img") == 32 and "<i>" not in report._repr_html_()
    with pytest.raises(ValueError, match="1 distinct images or groups are ticked"):
        helpers.repair(model, tmp_path, saved, groups=lambda path: "one patient")


def test_a_stray_mark_reads_as_odd_in_every_one_of_many_classes():
    usual = 0.05 * toys.noise(100, 0, shape=(1,))
    usual[0] += 1  # the only class with the mark
    shortcut = Shortcut(torch.ones(1, 1), torch.ones(1, 1), torch.zeros(1, 100), usual)
    labels = np.arange(100)
    swapped = 1 - usual.round()
    examples = Examples(swapped, torch.zeros(100, 100), labels, labels, labels, np.ones(100, bool))
    assert shortcut.oddness(examples).min() > 0.7


@pytest.mark.parametrize(("n_lost", "n_gained", "is_refused"), [(10, 0, False), (25, 5, False), (25, 2, True)])
def test_a_large_cost_needs_a_larger_gain(n_lost, n_gained, is_refused):
    labels = np.arange(110) % 2
    is_ticked = np.arange(110) >= 100

    def logits(is_right):
        return torch.eye(2)[np.where(is_right, labels, 1 - labels)]

    examples = Examples(torch.zeros(110, 1), logits(~is_ticked), labels, labels, np.arange(110), is_ticked)
    after = logits((np.arange(110) >= n_lost) & (np.arange(110) < 100 + n_gained))
    if is_refused:
        with pytest.raises(ValueError, match="from 100% right to 75%"):
            check_cost(examples, after)
    else:
        assert check_cost(examples, after) is None
