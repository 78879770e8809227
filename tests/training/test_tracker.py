import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import helpers
from helpers.data import decoding
from helpers.data.sampling import make_plan
from helpers.training.tracker import files_by_step
from tests import toys

PROBES = {"concepts": {"warm": toys.noise(24, 1, 0.1), "cool": toys.noise(30, 2, -0.2)}, "random": toys.noise(70, 3)}


def tracker(model, **changes):
    return helpers.ConceptTracker(model, **{"layers": ["one", "two"], "n_sets": 7, "set_size": 12} | PROBES | changes)


@pytest.mark.parametrize("options", [{}, {"memory_gb": 0, "batch_size": 5}])
def test_accuracy_matches_one_fit_at_a_time(cnn, options):
    rows = tracker(cnn, **options).record(step=3).set_index(["layer", "concept"])
    plan = make_plan(*PROBES.values(), [], n_sets=7, set_size=12, seed=0)
    for layer in ("one", "two"):
        x, _ = toys.naive(cnn, layer, torch.stack([item.fetch() for item in plan.images]))
        for contrast in plan.contrasts:
            rates = []
            for negative in contrast.negatives.values():
                a, b = x[plan.sets[contrast.positive]].mean(0), x[plan.sets[negative]].mean(0)
                says = (x - (a + b) / 2) @ (a - b) > 0
                unseen = np.setdiff1d(contrast.held_negatives, plan.sets[negative])
                rates.append((says[contrast.held_out].mean() + 1 - says[unseen].mean()) / 2)
            assert rows.accuracy[layer, contrast.concept] == pytest.approx(np.mean(rates))
    assert set(rows.step) == {3}


class Restless(nn.Module):
    """Learns and draws random numbers in evaluation mode too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("most", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.most = torch.maximum(self.most, x.detach().float().amax((0, 2, 3)))
        return x + 0.01 * (torch.rand(()) + random.random() + np.random.rand())  # noqa: NPY002


@pytest.mark.parametrize("autocast", [False, True])
def test_training_is_the_same_with_and_without(autocast):
    def run(tracked):
        model = toys.cnn().train()
        model.one = nn.Sequential(model.one, Restless(), nn.Dropout(0.1))
        model.three.eval()
        random.seed(0), np.random.seed(0)  # noqa: NPY002
        record = tracker(model).record if tracked else int
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            optimiser.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, autocast):
                record(3 * step)
                loss = model(torch.randn(4, 3, 8, 8)).square().mean()
                record(3 * step + 1)
            loss.backward()
            record(3 * step + 2)
            optimiser.step()
        draws = torch.tensor([torch.rand(()), random.random(), np.random.rand()])  # noqa: NPY002
        modes = [module.training for module in model.modules()]
        return model.state_dict(), [weight.grad for weight in model.parameters()], draws, modes

    torch.testing.assert_close(run(True), run(False), rtol=0, atol=0)


def test_images_are_decoded_once(cnn, tmp_path, monkeypatch):
    seen, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path: seen.append(path) or decode(path))
    folders = {
        "concepts": {"a": toys.folder(tmp_path / "a", range(16))},
        "random": toys.folder(tmp_path / "r", range(20, 70)),
    }
    found = tracker(cnn, preprocess=toys.preprocess, n_sets=100, **folders)
    found.record(0), found.record(1)
    assert len(seen) == len(set(seen)) == len(found._plan.images) and list(found.history) == [
        "step",
        "layer",
        "concept",
        "accuracy",
    ]


def test_history_survives_and_belongs_to_its_settings(cnn, tmp_path):
    first = tracker(cnn, path=tmp_path)
    first.record(np.int64(2)), first.record(0)
    second = tracker(cnn, path=tmp_path)
    pd.testing.assert_frame_equal(second.history, first.history)
    second.record(2)
    cnn.one.weight.data.mul_(-1)
    with pytest.warns(UserWarning, match="Step 2 was recorded before"):
        second.record(2)
    assert second.history.step.tolist() == [0] * 4 + [2] * 4
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "concepts.csv"), second.history)
    for changes in {"layers": "one"}, {"seed": 1}, {"random": toys.noise(70, 9)}:
        with pytest.raises(ValueError, match="recorded with other"):
            tracker(cnn, path=tmp_path, **changes)


def test_a_step_is_measured_again_only_if_the_model_has_changed(cnn, tmp_path):
    tracker(cnn, path=tmp_path).record(0)
    written = (tmp_path / "concepts.json").stat().st_ino
    tracker(cnn, path=tmp_path).record(0)
    assert (tmp_path / "concepts.json").stat().st_ino == written
    cnn.one.register_forward_hook(lambda module, inputs, output: output.square())
    with pytest.warns(UserWarning, match="with other activations"):
        rows = tracker(cnn, path=tmp_path).record(0)
    pd.testing.assert_frame_equal(rows, tracker(cnn).record(0))


def test_a_history_never_mixes_two_trainings(cnn, tmp_path):
    first = tracker(cnn, path=tmp_path)
    for step in range(3):
        first.record(step)
    cnn.one.weight.data.mul_(-1)
    with pytest.raises(ValueError, match="another run's"):
        tracker(cnn, path=tmp_path).record(0)
    resumed = tracker(cnn, path=tmp_path)
    pd.testing.assert_frame_equal(resumed.history, first.history)
    with pytest.warns(UserWarning, match="later steps are dropped"):
        resumed.record(1)
    assert set(pd.read_csv(tmp_path / "concepts.csv").step) == {0, 1}
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "concepts-earlier-1/concepts.csv"), first.history)

    second_history = resumed.history
    cnn.one.weight.data.mul_(-1)
    with pytest.warns(UserWarning, match="kept in .*concepts-earlier-2"):
        resumed.record(1)
    pd.testing.assert_frame_equal(tracker(cnn, path=tmp_path / "concepts-earlier-2").history, second_history)


@pytest.mark.parametrize("name", ["concepts.csv", "concepts.json"])
def test_a_users_file_is_spared(name, cnn, tmp_path):
    (tmp_path / name).write_text('["mine"]')
    with pytest.raises(FileExistsError, match=name):
        tracker(cnn, path=tmp_path)
    assert (tmp_path / name).read_text() == '["mine"]'


def test_checkpoints_give_the_live_history_and_leave_the_model(cnn, tmp_path):
    live = tracker(nn.DataParallel(cnn))
    for step in (2, 10):
        cnn.one.weight.data += torch.randn_like(cnn.one.weight)
        live.record(step)
        torch.save({"state_dict": cnn.state_dict(), "epoch": step}, tmp_path / f"resnet18_epoch{step}.pt")
    (tmp_path / "resnet18_best.pt").touch(), (tmp_path / "._resnet18_epoch2.pt").touch()
    fresh = toys.cnn()
    pd.testing.assert_frame_equal(tracker(fresh).record_checkpoints(tmp_path), live.history)
    assert torch.equal(fresh.one.weight, toys.cnn().one.weight)


@pytest.mark.parametrize(
    "names", [[], ["a1.pt", "b2.pt"], ["e1.pt", "e01.pt"], ["e1-loss=0.25.ckpt", "e2-loss=0.13.ckpt"]]
)
def test_unclear_steps_are_refused(names, tmp_path):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match="names that end in their step"):
        files_by_step(tmp_path)


@pytest.mark.parametrize("factor", [0, torch.nan])
def test_a_dead_or_diverged_layer_does_not_stop_the_training(cnn, factor):
    found = tracker(cnn)
    cnn.two[0].weight.data *= factor
    with pytest.warns(UserWarning, match="Accuracy is NaN at step 0.*'two'"):
        rows = found.record(0)
    assert rows.accuracy.isna().tolist() == [False, False, True, True]


def test_bad_input_is_refused_before_training(cnn):
    with pytest.raises(ValueError, match="Did you mean 'two'"):
        tracker(cnn, layers="twoo")
    with pytest.raises(ValueError, match="leaves no concept image"):
        tracker(cnn, concepts={"warm": toys.noise(12, 0)})
