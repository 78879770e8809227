"""The notebooks as files, their presets, and runs with other parameters. nbval runs their defaults."""

import json
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import timm
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

import helpers
from helpers.acam import Backbone, ConceptModel
from helpers.base.files import PROJECT
from helpers.notebook import published
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.cli import main
from helpers.runner.parameters import resolve
from tests import toys
from tests.lessons.running import run_lesson

# A run's settings are committed before it starts, so some folders have no record yet.
RECORDED = [x for x in sorted(PROJECT.glob("data/results/*/parameters.yaml")) if x.with_name("record.json").exists()]
every_notebook = pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)


@every_notebook
def test_a_notebook_keeps_the_conventions(notebook):
    assert list(notebook.presets) == ["demo", "open", "paper"]
    assert all("seed" in resolve(notebook, preset, []) for preset in notebook.presets)
    content = nbformat.read(notebook.path, 4)
    assert "widgets" not in content.metadata
    for cell in content.cells:
        if "ipywidgets.interact" in cell.source or "skip-execution" in cell.metadata.get("tags", []):
            assert set(cell.metadata.tags) == {"skip-execution", "nbval-ignore-output"}
        elif cell.cell_type == "code":
            assert cell.execution_count, "commit notebooks with their outputs: make notebooks"


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.parent.name)
def test_a_recorded_run_can_be_repeated(path):
    record = json.loads(path.with_name("record.json").read_text())
    notebook = find_notebook(record["command"].split()[2])
    defaults = resolve(notebook, "demo", [])  # for the parameters that a notebook has gained since
    kept = {name: value for name, value in record["parameters"].items() if name in defaults}
    assert resolve(notebook, str(path), []) == defaults | kept
    assert record["commit"] and record["hardware"] and record["data"]


def paper_layers():
    found = {}
    for notebook in notebooks():
        values = resolve(notebook, "paper", [])
        one = {values["model"]: values.get("layers") or values["layer"]} if "model" in values else {}
        for model, layers in values.get("models", one).items():
            found.setdefault(model, set()).update([layers] if isinstance(layers, str) else layers)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", resolve(find_notebook("09"), "paper", [])["backbones"])
def test_the_papers_backbones_give_tokens(name):
    with register_module_parameter_registration_hook(lambda module, key, weight: torch.nn.Parameter(weight.to("meta"))):
        model = helpers.load_model(name, pretrained=False).to("meta")
    backbone = Backbone(model)
    assert backbone.grid == ((7, 7) if "swin" in name else (14, 14))
    assert backbone.width == (1024 if "swin" in name or "large" in name else 768)


@pytest.mark.slow
def test_notebook_08_tunes_the_last_blocks_after_the_head(workspace):
    flags = {"n_images": "40", "image_size": "28", "pyramid_size": "null", "heads": "cbm,acam_anywhere", "n_seeds": "1"}
    flags |= {"epochs": "2", "tuned_blocks": "2", "tuning_epochs": "1", "checkpoint_dir": "parts"}
    out = workspace / "run"
    run_lesson(find_notebook("08"), "demo", flags, out)
    table, images = (pd.read_csv(out / "tables" / name) for name in ("heads.csv", "by_image.csv"))
    assert images.groupby("head", sort=False).right.mean().tolist() == pytest.approx(table.accuracy.tolist())
    tuned = ConceptModel.load(out / "results/acam_anywhere.safetensors").backbone
    given = Backbone(tuned.name, 28)
    changed = [name for name, x in tuned.named_parameters() if not x.equal(given.get_parameter(name))]
    assert {word for name in changed for word in name.split(".") if word.isdigit()} == {"10", "11"}


@pytest.mark.slow
def test_notebook_08_fine_tunes_on_a_set_without_maps(real_data, workspace):
    flags = {"dataset": "mnist_parity", "n_images": "40", "image_size": "28", "heads": "cbm,acam", "fine_tune": "true"}
    flags |= {"pyramid_size": "null", "n_seeds": "1", "epochs": "2", "learning_rate": "5e-5", "patience": "1"}
    run_lesson(find_notebook("08"), "demo", flags, workspace)
    table = pd.read_csv(workspace / "tables/heads.csv")
    assert table["head"].tolist() == ["cbm", "acam"] and table.px_tpr.isna().all() and table.accuracy.notna().all()
    assert ConceptModel.load(workspace / "results/acam.safetensors").vocabulary.classes == ("even", "odd")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layers"), paper_layers().items(), ids=list(paper_layers()))
def test_the_papers_models_have_their_layers_and_dimensions(name, layers):
    # Not `with torch.device("meta")`, since RegNet computes its widths with tensors.
    with register_module_parameter_registration_hook(lambda module, key, weight: torch.nn.Parameter(weight.to("meta"))):
        model = helpers.load_model(name, pretrained=False).to("meta")
    dimensions = helpers.list_layers(model).set_index("name").dimension
    assert layers <= set(dimensions.index)
    if table1_layers := resolve(find_notebook("02"), "paper", [])["models"].get(name):
        assert dimensions[table1_layers[-1]] == published("fastcav_table4").set_index("model").dimension[name]
        mean = published("fastcav_table1").set_index("model").dimension[name]
        assert dimensions[table1_layers].mean() == pytest.approx(mean, abs=1)


@pytest.mark.slow
def test_a_researcher_audits_their_own_weights_and_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), "my weights.pt")
    for i, (folder, n) in enumerate({"concepts/ruler": 16, "concepts/ink": 16, "other": 50, "test": 6}.items()):
        toys.folder(tmp_path / folder, range(100 * i, 100 * i + n))
    flags = {
        "model": "resnet10t",
        "weights": "my weights.pt",
        "class_names": "no,yes",
        "target": "yes",
        "image_size": "64",
    }
    flags |= {"concepts": "concepts", "random": "other", "inputs": "test", "n_sets": "3", "set_size": "10"}
    flags |= {"group_pattern": r"\d{3}(?=\d\.png)|x", "pool": "mean"}
    assert main(["run", "00", "--out", "out", *(word for pair in flags.items() for word in ("-p", *pair))]) == 0
    table = helpers.TCAVResult.load("out/results/audit").table
    assert set(table.concept) == {"ink", "ruler"} and set(table.layer) == {"layer1", "layer2", "layer3"}
    assert "concept 'ink'" in json.loads((tmp_path / "out/run.json").read_text())["data"]["audit"]


@pytest.mark.slow
def test_plain_papermill_overrides_parameters(tmp_path):
    overrides = {"target": "dalmatian", "other_targets": [], "colours": {}, "layers": ["layer3"], "output_dir": "."}
    overrides |= {"n_inputs": 6, "n_sets": 3, "set_size": 10, "n_fakes": 2, "random": "synthetic:random:70", "seed": 3}
    command = [sys.executable, "-m", "papermill", find_notebook("04").path, "out.ipynb", "-y", json.dumps(overrides)]
    subprocess.run(command, cwd=tmp_path, check=True)
    summary = pd.read_csv(tmp_path / "tables/summary.csv")
    assert set(summary.target) == {"dalmatian"} and len(summary) == 4
