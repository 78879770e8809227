import os
import resource
import shutil
import socket
import subprocess
import sys

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import helpers
from helpers.base.files import PROJECT
from helpers.data import Labelled
from helpers.training.recipe import learning_rate
from tests import toys
from tests.training.jobs import caching_network, examples, fit, network, recipe


def same(a, b, atol=0.0):
    torch.testing.assert_close(dict(a), dict(b), rtol=0, atol=atol)


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_it_matches_a_plain_loop(optimiser):
    data, ours, theirs = examples(12, 1, torch.clone), network(False), network(False)
    options = {"optimiser": optimiser, "weight_decay": 0.01, "schedule": "step", "step_epochs": 2, "warmup_epochs": 0}
    history = helpers.train(ours, data, recipe(batch_size=50, **options), device="cpu")
    kind, extra = (torch.optim.SGD, {"momentum": 0.9}) if optimiser == "sgd" else (torch.optim.AdamW, {})
    step = kind(theirs.parameters(), 0.05, weight_decay=0.01, **extra)
    schedule, (x, y), losses = lr_scheduler.StepLR(step, 2), torch.utils.data.default_collate(list(data)), []
    for _ in range(4):
        step.zero_grad()
        (loss := nn.functional.cross_entropy(theirs(x), y)).backward()
        step.step()
        schedule.step()
        losses.append(loss.item())
    same(ours.state_dict(), theirs.state_dict(), 1e-5)
    assert history.loss[1:].tolist() == pytest.approx(losses, abs=1e-5)


def test_warmup_then_cosine():
    rates = [learning_rate(recipe(epochs=3, learning_rate=1), step, 2) for step in range(6)]
    assert rates == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)


def test_the_seed_alone_decides_and_the_generators_are_left():
    first, second, third = network(), network(), network()
    state = torch.get_rng_state()
    assert fit(first).score.iloc[1:].max() > 0.9 and torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    fit(second, workers=1)
    fit(third, seed=1)
    same(first.state_dict(), second.state_dict())
    assert not torch.equal(first[0].weight, third[0].weight) and not first.training


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    scores, model = iter([0.9, *[0] * 3, 0.2, 0.5, 0.5, 0.4, 0.8]), network()  # three are of random outputs
    history = fit(model, recipe(epochs=9, patience=2), score=lambda *_: next(scores), path=tmp_path, save_epochs=True)
    assert history.epoch.tolist() == [0, 1, 2, 3, 4]
    same(model.state_dict(), load_file(tmp_path / "epoch-002.safetensors"))
    same(model.state_dict(), load_file(tmp_path / "model.safetensors"))
    pd.testing.assert_frame_equal(history, pd.read_csv(tmp_path / "training.csv"))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("last_epoch", [0, 3])
def test_an_interrupted_run_resumes_to_the_same_weights(precision, last_epoch, tmp_path):
    def interrupt(epoch):
        if epoch == last_epoch:
            raise KeyboardInterrupt

    whole, resumed, settings, kinds = network(), network(), recipe(precision=precision), set()
    whole[0].register_forward_hook(lambda module, inputs, output: kinds.add(str(output.dtype)))
    expected = fit(whole, settings)
    with pytest.raises(KeyboardInterrupt):
        fit(network(), settings, path=tmp_path, after_epoch=interrupt)
    pd.testing.assert_frame_equal(fit(resumed, settings, path=tmp_path), expected)
    same(whole.state_dict(), resumed.state_dict())
    assert kinds == {f"torch.{precision}"}


def test_a_folder_is_tied_to_its_run_but_epochs_may_grow(tmp_path):
    short, long = recipe(epochs=2, schedule="step"), recipe(epochs=3, schedule="step")
    fit(network(), short, path=tmp_path)
    for changes, cause in [
        ({"seed": 1}, "seed"),
        ({"settings": recipe(epochs=2)}, "schedule"),
        ({"loss": nn.CrossEntropyLoss()}, "loss"),
    ]:
        with pytest.raises(ValueError, match=f"differs in its.*{cause}"):
            fit(network(), **{"settings": short, "path": tmp_path} | changes)
    with pytest.raises(ValueError, match="differs in its data"):
        helpers.train(network(), examples(36, 1, torch.neg), short, examples(11, 2), path=tmp_path, device="cpu")
    pd.testing.assert_frame_equal(fit(network(), long, path=tmp_path), fit(network(), long))
    (tmp_path / "resume.pt").unlink()
    with pytest.raises(FileExistsError):
        fit(network(), long, path=tmp_path)


def scaled(factor, when=(True, False)):
    """A hook, which no weight and no `repr` shows, and which acts in the given modes."""
    model = network()
    model[-1].register_forward_hook(lambda layer, inputs, output: output * (factor if layer.training in when else 1))
    return model


def smoothed(share):
    return lambda output, targets: nn.functional.cross_entropy(output, targets, label_smoothing=share)


def shifted(step):
    return lambda logits, targets: float(logits.mean()) + step


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": scaled(1.1, when=[False])}, "model's outputs"),
        ({"model": scaled(1.1, when=[True])}, "first step"),
        ({"loss": smoothed(0.1)}, "first step"),
        ({"score": shifted(2)}, "score before training"),
    ],
)
def test_a_folder_is_tied_to_what_its_model_loss_and_score_do(change, cause, tmp_path):
    def run(model=None, **changes):
        options = {"loss": smoothed(0), "score": shifted(1)} | changes
        return fit(model or network(), recipe(epochs=1), path=tmp_path, **options)

    pd.testing.assert_frame_equal(run(), run())
    with pytest.raises(ValueError, match=f"differs in its {cause}"):
        run(**change)


def test_scores_that_agree_before_training_are_told_apart(tmp_path):
    def run(score):
        model = network()
        for weight in model[-1].parameters():
            nn.init.zeros_(weight)
        return fit(model, recipe(epochs=1), score=score, path=tmp_path)

    expected = run(lambda logits, targets: logits.min())
    with pytest.raises(ValueError, match="differs in its score of random outputs"):
        run(lambda logits, targets: logits.max())

    state = torch.load(tmp_path / "resume.pt", weights_only=True)
    del state["key"]["score of random outputs"]  # as earlier releases wrote it
    torch.save(state, tmp_path / "resume.pt")
    pd.testing.assert_frame_equal(run(lambda logits, targets: logits.min()), expected)


def test_a_run_resumes_on_other_hardware(tmp_path):
    expected = fit(network(), recipe(epochs=1), path=tmp_path)
    state = torch.load(tmp_path / "resume.pt", weights_only=True)
    state["key"] |= {"hardware": "a GPU", "first step's loss or gradients": {"sketch": []}}
    torch.save(state, tmp_path / "resume.pt")
    pd.testing.assert_frame_equal(fit(network(), recipe(epochs=1), path=tmp_path), expected)


def test_a_users_files_are_spared(tmp_path):
    (tmp_path / "training.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="training.csv"):
        fit(network(), path=tmp_path)
    assert (tmp_path / "training.csv").read_text() == "mine"

    fit(network(), recipe(epochs=1, schedule="constant"), path=tmp_path / "run")
    save_file({"mine": torch.ones(1)}, tmp_path / "run/model.safetensors")
    with pytest.raises(FileExistsError, match="model.safetensors"):
        fit(network(), recipe(epochs=2, schedule="constant"), path=tmp_path / "run")
    assert "mine" in load_file(tmp_path / "run/model.safetensors")


def test_final_weights_go_once_a_longer_run_has_passed_them(tmp_path):
    final, seen = tmp_path / "model.safetensors", []
    fit(network(), recipe(epochs=1, schedule="constant"), path=tmp_path)
    longer = recipe(epochs=3, schedule="constant")
    fit(network(), longer, path=tmp_path, after_epoch=lambda epoch: seen.append(final.exists()))
    assert seen == [True, False] and final.exists()


def test_a_checkpoint_that_cannot_be_written_or_read_is_named(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="resume.pt could not be written"):
            fit(network(), path=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for content in bytes(1000), b"text":
        (tmp_path / "resume.pt").write_bytes(content)
        with pytest.raises(ValueError, match="resume.pt is damaged"):
            fit(network(), path=tmp_path)


@pytest.mark.parametrize("kind", ["Labelled", "TensorDataset", "Subset", "ConcatDataset"])
def test_validation_images_that_are_trained_on_do_not_count(kind):
    images, labels = toys.noise(12, 0), torch.arange(12) % 2
    pairs = list(zip(images, labels, strict=True))
    make = {
        "Labelled": lambda rows: Labelled(images[rows], labels[rows].numpy(), torch.clone),
        "TensorDataset": lambda rows: TensorDataset(images[rows], labels[rows]),
        "Subset": lambda rows: Subset(pairs, rows),
        "ConcatDataset": lambda rows: ConcatDataset([Subset(pairs, rows[:1]), Subset(pairs, rows[1:])]),
    }[kind]

    def n_scored(rows):
        options = {"score": lambda logits, targets: len(targets), "device": "cpu"}
        return helpers.train(network(), make(list(range(8))), recipe(epochs=1), make(rows), **options).score[1]

    with pytest.warns(UserWarning, match="2 of the 5 validation images are in both"):
        assert n_scored([6, 7, 8, 9, 10]) == 3
    with pytest.raises(ValueError, match="Every validation image"):
        n_scored([6, 7])


def test_a_network_that_caches_its_weights_ends_with_its_best_epoch():
    images, scores = torch.randn(8, 3, 64, 64), iter([0, 1, 0])
    model, data = caching_network(0), TensorDataset(images, torch.arange(8) % 2)
    helpers.train(model, data, recipe(epochs=2), data, score=lambda *_: next(scores), device="cpu")
    torch.testing.assert_close(model(images), model.train().eval()(images))


def test_the_users_own_accelerator_may_have_any_precision():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    try:
        Accelerator(mixed_precision="bf16", cpu=True)
        assert len(fit(network(), recipe(epochs=1))) == 2
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def test_checkpoints_that_would_fill_the_disk_are_refused_before_the_first_step(tmp_path, monkeypatch):
    size = sum(x.numel() * x.element_size() for x in network().state_dict().values())
    usage = shutil.disk_usage(tmp_path)._replace(free=6 * size)  # five epochs' weights, the state and the final: seven
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(OSError, match="The checkpoints need at least"):
        fit(network(), path=tmp_path, save_epochs=True, after_epoch=lambda epoch: pytest.fail("it began"))
    assert len(fit(network(), path=tmp_path)) == 5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_that_would_round_their_steps_away_are_refused(dtype):
    with pytest.raises(ValueError, match=r"0.weight is torch.b?float16.*model.float\(\)"):
        fit(network().to(dtype), recipe(precision="bfloat16"))


def test_running_the_model_between_epochs_changes_nothing(tmp_path):
    plain, watched = network(), network()
    helpers.train(plain, examples(8, 1), recipe(epochs=1), device="cpu")
    options = {"after_epoch": lambda epoch: watched(toys.noise(4, 0)), "path": tmp_path, "device": "cpu"}
    helpers.train(watched, examples(8, 1), recipe(epochs=1), **options)
    same(plain.state_dict(), watched.state_dict())


def test_validation_classes_are_paired_by_name():
    def classes(*names):
        return Labelled.from_classes({name: toys.noise(4, 9 * len(names) + ord(name)) for name in names}, torch.clone)

    options = {"score": lambda logits, targets: targets.float().mean(), "device": "cpu"}
    assert helpers.train(network(), classes("a", "b"), recipe(epochs=1), classes("b"), **options).score[1] == 1
    with pytest.raises(ValueError, match="'c'"):
        helpers.train(network(), classes("a", "b"), recipe(epochs=1), classes("a", "c"), **options)


def test_bad_settings_and_divergence_are_named():
    with pytest.raises(ValueError, match="Did you mean 'adamw'"):
        recipe(optimiser="adam")
    with pytest.raises(ValueError, match="patience needs validation"):
        helpers.train(network(), examples(8, 0), recipe(patience=1))
    with pytest.raises(ValueError, match="loss became nan in epoch 1"):
        fit(network(), loss=lambda output, targets: output.sum() * torch.nan)
    with pytest.raises(ValueError, match="3 images, but 2 targets"):
        Labelled(toys.noise(3, 0), [0, 1], torch.clone)


@pytest.mark.parametrize(("n_logits", "shape"), [(1, (8,)), (1, (8, 1)), (8, (8, 8))])
def test_accuracy_does_not_choose_the_epoch_where_it_means_nothing(n_logits, shape):
    def loss(logits, targets):
        return nn.functional.binary_cross_entropy_with_logits(logits.view_as(targets), targets)

    data = TensorDataset(torch.randn(8, 3), torch.ones(shape))
    with pytest.raises(ValueError, match="Give your own score"):
        helpers.train(nn.Linear(3, n_logits), data, recipe(), data, loss=loss, device="cpu")


def test_classes_are_numbered_in_sorted_order():
    data = Labelled.from_classes({"b": toys.noise(1, 0), "a": toys.noise(2, 1)}, torch.neg)
    assert [int(target) for _, target in data] == [0, 0, 1] and torch.equal(data[2][0], -toys.noise(1, 0)[0])


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights(tmp_path):
    def job(*arguments):
        return subprocess.run([sys.executable, "-m", "tests.training.jobs", *arguments], cwd=PROJECT).returncode

    assert job(tmp_path, "11") == 9 and not (tmp_path / "epoch-003.safetensors").exists()
    # The unbroken run is in that process too: rounding depends on how threads were set, and Adam magnifies it.
    assert job(tmp_path, "0", tmp_path / "whole") == 0
    same(load_file(tmp_path / "epoch-004.safetensors"), load_file(tmp_path / "whole/epoch-004.safetensors"))


@pytest.mark.slow
def test_two_processes_train_as_one_and_a_tracker_reads_their_checkpoints(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "tests.training.jobs", tmp_path]
    subprocess.run(launch, cwd=PROJECT, env=os.environ | {"ACCELERATE_USE_CPU": "true"}, check=True, timeout=300)
    assert torch.load(tmp_path / "resume.pt", weights_only=True)["key"]["number of processes"] == "2"

    model = network(False)
    probes = {"layers": "0", "concepts": {"bright": toys.noise(20, 3, 0.1)}, "random": toys.noise(40, 4), "set_size": 8}
    live, later = (helpers.ConceptTracker(model, **probes) for _ in range(2))
    history = fit(model, after_epoch=live.record)
    same(load_file(tmp_path / "model.safetensors"), model.state_dict(), 1e-4)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "training.csv"), history, atol=1e-4)
    pd.testing.assert_frame_equal(later.record_checkpoints(tmp_path), live.history, atol=0.01)
