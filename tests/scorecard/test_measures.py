"""Each measure and control on small tables, whose answers are worked out by hand."""

import inspect
import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers.base.files import PROJECT, write_csv
from helpers.scorecard import acam, controls, fastcav
from helpers.scorecard.estimates import Lacking
from helpers.scorecard.runs import Run


@pytest.fixture
def run(tmp_path):
    def make(notebook, parameters=None, **tables):
        for name, table in tables.items():
            write_csv(tmp_path / f"{name}.csv", pd.DataFrame(table))
        return Run("run", notebook, parameters or {}, tmp_path)

    return make


def rows(columns, *cells):
    return pd.DataFrame(cells, columns=columns.split())


def ends(estimate):
    return pytest.approx((estimate.low, estimate.high))


def student(values, level=0.95):
    return tuple(stats.ttest_1samp(values, 0).confidence_interval(level))


def grid():
    """Only FastCAV has a second random set, where it does badly."""
    table = rows(
        "concept method random_set accuracy seconds inter_similarity_of_means",
        ("a", "fastcav", "0", 0.9, 1, 1),
        ("b", "fastcav", "0", 0.8, 1, 1),
        ("a", "fastcav", "1", 0.5, 1, 1),
        ("b", "fastcav", "1", 0.6, 1, 1),
        ("a", "svm", "0", 0.6, 40, 0.7),
        ("b", "svm", "0", 0.7, 60, 0.8),
        ("a", "ridge", "0", 0.95, 4, 0),
        ("b", "ridge", "0", 0.81, 6, 0),
    )
    early = table.assign(layer="early", prefinal=False, seconds=1, inter_similarity_of_means=0)
    return pd.concat([table.assign(layer="late", prefinal=True), early])


def test_measures_of_the_grid(run):
    own = run("02", {"baseline_sets": 10}, grid=grid())
    assert fastcav.speed_up(own, ["svm"], prefinal=True).value == pytest.approx(50)
    assert fastcav.speed_up(own, ["svm", "ridge"]).value == pytest.approx(3)
    assert ends(fastcav.lead_in(own, "accuracy", ["svm"])) == student([0.3, 0.1])
    assert fastcav.lead_in(own, "accuracy", ["svm", "ridge"]).value == pytest.approx(-0.03)
    assert fastcav.cav_accuracy(own, "fastcav").value == pytest.approx(0.7)
    assert ends(fastcav.cosine_of_means(own)) == student([0.7, 0.8])
    assert ends(fastcav.large_differences(own)) == tuple(stats.binomtest(2, 4).proportion_ci(method="wilson"))
    assert fastcav.speed_up(own, ["lda"]) is fastcav.lead_in(own, "accuracy", ["lda"]) is None
    assert fastcav.cosine_of_means(run("02", {"baseline_sets": 2})) is None


def solvers(small=1):
    times = {"SGD": 10, "SMO (dual)": 40, "liblinear (primal)": 20, "FastCAV": 1}
    cells = [("d", d, name, x if d == 99 else small) for d in (9, 99) for name, x in times.items()]
    return rows("varied d solver seconds", *cells)


def isotropy(stretched):
    table = {"stretch": [1, 1, 1, 8, 8], "cosine": [0.98, 0.99, 0.1, stretched, stretched + 0.001]}
    return table | {"Fisher with the": [f"{x} covariance" for x in ("true", "true", "sample", "true", "true")]}


def test_measures_of_the_theory(run):
    own = run("01", {"set_size": 5}, isotropy=isotropy(0.5), solvers=solvers(), summary=[{"concept": 0.6, "random": 1}])
    assert ends(fastcav.cosine_with_fisher(own)) == student([0.98, 0.99])
    assert ends(fastcav.support_vectors(own)) == tuple(stats.binomtest(8, 10).proportion_ci(method="wilson"))
    assert fastcav.sgd_over_other_solvers(own).value == pytest.approx(0.5)


TEXTURES = {"textures": dict.fromkeys(["polka-dotted", "striped", "-odd"], "photos"), "n_sets": 4}


def tcav(svm=(0.7, 0.4, 0.5)):
    table = pd.DataFrame({"concept": [*TEXTURES["textures"], "red"], "fastcav": [0.8, 0.2, 0.5, 1], "svm": [*svm, 0]})
    table = table.melt("concept", var_name="method", value_name="score")
    table = table.assign(target="ladybug", layer="a", note="", score_std=0.2, accuracy=0.9, n_inputs=96)
    table["input_accuracy"] = 1
    last = table.assign(layer="b", score=0, note="all inputs share one gradient")
    return pd.concat([table, last, table.assign(target="van", input_accuracy=0.2, score=0.5)])


def test_measures_of_tcav(run):
    own = run("04", TEXTURES, tcav=tcav())
    assert ends(fastcav.gap_between_scores(own)) == student([0.1, 0.2, 0])
    lead = fastcav.lead_of(own.only(target="ladybug"), "dotted", "textures")
    error = math.sqrt(0.788 * 0.212 / 100 + 0.5 * 0.5 / 100 + 2 * 0.2**2 / 4 + 2 * 0.2**2)
    assert (lead.value, lead.low) == pytest.approx((0.3, 0.3 - stats.norm.isf(0.0125) * error))
    assert fastcav.lead_of(own.only(target="zebra"), "striped", "textures") is None
    with pytest.raises(Lacking, match="a CAV for dotted"):
        fastcav.lead_of(run("04", TEXTURES, tcav=tcav().assign(accuracy=0.5)), "dotted", "textures")


def ace(svm=0.9):
    table = rows("method score", ("fastcav", 0.3), ("fastcav", 0.5), ("svm", svm))
    return table.assign(target="zebra", score_std=0, n_inputs=96)


def test_measures_of_ace(run):
    own = run("05", ace=ace(), agreement={"concepts": [9, 7, 3], "shared of the top 3": [3, 1, 3]})
    assert ends(fastcav.shared_leaders(own)) == tuple(stats.binomtest(4, 6).proportion_ci(method="wilson"))
    assert ends(fastcav.best_score(own)) == stats.norm.interval(0.95, 0.5, 0.05)
    assert fastcav.best_score(own.only(target="lionfish")) is None


def sizes(smallest=0.6):
    table = pd.DataFrame({"concept": ["a", "b", "fake"], 2: smallest, 60: 0.8, 80: [0.82, 0.86, 0]})
    return table.melt("concept", var_name="set_size", value_name="accuracy")


def test_the_gain_past_sixty_images(run):
    assert ends(fastcav.gain_past_sixty(run("06", sizes=sizes()))) == student([0.02, 0.06])
    assert fastcav.gain_past_sixty(run("06", sizes=sizes().query("set_size < 80"))) is None


def history(noise=0):
    """Concept k gains k points an epoch, and as many again at epoch 3. The last layer, "a", is 10 points behind."""
    cells = [
        (step, layer, f"c{k}", 0.6 + 0.01 * k * (step + (step >= 3)) - 0.1 * (layer == "a") - noise * k * (step % 2))
        for step, layer, k in product(range(5), "cba", range(1, 6))
    ]
    return rows("step layer concept accuracy", *cells)


def training(*scores):
    return {"epoch": range(5), "learning_rate": [None, 1, 1, 0.1, 0.1], "score": scores}


def test_measures_of_training(run):
    first, last = [1, 2, 3, 4, 5], [2, 1, 3, 5, 4]
    auc = {"layer": np.repeat(list("cab"), 5), "concept": list("vwxyz") * 3, "AUC": [*first, *first, *last]}
    own = run("07", {"learned_at": 0.72}, history=history(), training=training(*range(5)), auc=auc)
    assert ends(fastcav.gain_in_training(own)) == student(0.05 * np.arange(1, 6))
    assert ends(fastcav.jump_after_a_fall(own)) == student(0.01 * np.arange(1, 6))
    assert fastcav.lead_of_earlier_blocks(own).value == pytest.approx(0.1)
    assert ends(fastcav.growth_in_learned_share(own)) == student([0, 0, 2 / 3, 2 / 3, 1])
    ranking = fastcav.ranking_across_blocks(own)
    assert ranking.value == pytest.approx(0.8) and ranking.low == pytest.approx(-0.317, abs=0.001)


def test_only_textures_count_towards_the_earlier_blocks_lead(run):
    finals = {"striped": [0.9, 0.8, 0.7], "dotted": [0.8, 0.8, 0.7], "lion": [0.5, 0.6, 0.9]}
    cells = [(0, layer, name, x) for name, own in finals.items() for layer, x in zip("abc", own, strict=True)]
    folders = {"striped": "dtd/images/striped", "dotted": "dtd/images/dotted", "lion": "photos/lion"}
    own = run("07", {"concepts": folders}, history=rows("step layer concept accuracy", *cells))
    assert ends(fastcav.lead_of_earlier_blocks(own)) == student([0.15, 0.1])


def heads():
    scores = {"linear": [0.7, 0.7], "cram": [0.8, 0.9], "cram_mse": [0.81, 0.93], "acam": [0.9, 0.98]}
    cells = [(head, seed, x) for head, own in scores.items() for seed, x in enumerate(own)]
    return rows("head seed accuracy", *cells).assign(n_test=96, parameter_share=0.08, px_tpr=0.5, px_tpr_chance=0.1)


def overhead(share=0.05):
    cells = [("small", "cram", 0, 0.01, 0.1), ("small", "acam", 5e6, share, 0.3)]
    return rows("backbone head parameters parameter_share time_share", *cells, ("vit_base_patch16", "acam", 1, 0.07, 1))


def test_measures_of_the_heads(run):
    own = run("08", {"backbone": "hf:google/vit-base-patch16-224"}, heads=heads())
    assert ends(acam.gain(own, "accuracy", ["cram"])) == student([0.1, 0.08])
    assert acam.gain(own, "accuracy", ["cram", "cbm"]) is None
    assert acam.smallest_step(own).value == pytest.approx(0.02)
    assert ends(acam.parameter_share(own)) == (0.08, 0.08)
    assert acam.parameter_share(run("08", {"backbone": "vit_large_patch16_224"})) is None


def test_measures_of_the_ablations(run):
    own = run(
        "09",
        modules=heads(),
        overhead=overhead(),
        attention_heads={"n_heads": [4, 16], "accuracy": [0.8, 0.9]},
        psi={"psi": [0.1, 1, 2, 10], "accuracy": [0.7, 0.9, 1, 0.85]},
        backbones={"backbone": list("aabb"), "head": ["cram", "acam"] * 2, "accuracy": [0.5, 0.9, 0.8, 0.7]},
        robustness=rows(
            "view head px_tpr", ("as it is", "acam", 0.5), ("x", "acam", 0.3), ("y", "acam", 0.6), ("x", "cram", 0)
        ),
    )
    assert ends(acam.lead_of_sixteen_heads(own)) == stats.t.interval(0.95, 1, 0.1, 0.08)
    assert acam.lead_of_moderate_psi(own).value == pytest.approx(0.05)
    assert acam.smallest_gain_over_backbones(own).value == pytest.approx(-0.1)
    assert acam.largest_fall_under_a_view(own).value == pytest.approx(0.2)
    assert acam.parameter_share(own).value == 0.07
    assert acam.time_share(own).value == 0.3 and not acam.time_share(own).has_interval


def test_the_ablations_are_judged_on_their_maps_too(run):
    own = run(
        "09",
        modules=heads().assign(px_tpr=[None, None, 0.5, 0.5, 0.6, 0.6, 0.55, 0.57]),
        backbones={"backbone": list("aabb"), "head": ["cram", "acam"] * 2, "px_tpr": [0.5, 0.55, 0.3, 0.4]},
    )
    assert acam.smallest_step(own, "px_tpr").value == pytest.approx(-0.04)
    least = acam.smallest_gain_over_backbones(own, "px_tpr")
    assert least.value == pytest.approx(0.05)
    assert least.low == pytest.approx(stats.t.interval(0.975, 1, 0.05, 0.02)[0])  # two backbones share the 5%


def svm(*accuracies):
    return {"grid": {"concept": range(len(accuracies)), "method": "svm", "accuracy": accuracies}}


def both(table, good, bad):
    return {table: good}, {table: bad}


CONTROLS = {  # the notebook, then what passes and what fails
    "svm_reads_concepts": ("02", svm(0.8, 0.81, 0.82), svm(0.55, 0.56, 0.57)),
    "sgd_stops_early": ("02", *both("grid", {"epochs": [None, 10], "x": 1}, {"x": [1]})),
    "ten_concepts": ("02", svm(*[1] * 10), svm(*[1] * 9)),
    "stretched_clouds_differ": ("01", *both("isotropy", isotropy(0.5), isotropy(0.95))),
    "few_support_vectors_in_low_dimensions": (
        "01",
        *both("support_simulated", {"d": [3, 99], "share": [0.1, 1]}, {"d": [3, 99], "share": [0.9, 0]}),
    ),
    "times_grow_with_dimension": ("01", *both("solvers", solvers(1), solvers(3))),
    "classifier_has_learned": (
        "03",
        *both("auroc", {"finding": ["a", "mean"], "low": [0.7, 0.5]}, {"finding": ["a", "mean"], "low": [0.6, 0.5]}),
    ),
    "scores_leave_one_half": (
        "04",
        {"parameters": TEXTURES, "tcav": tcav((0.8, 0.3, 0.5))},
        {"parameters": TEXTURES, "tcav": tcav((0.55, 0.45, 0.5))},
    ),
    "class_is_recognised": ("04", *both("tcav", {"input_accuracy": [0.8]}, {"input_accuracy": [0.475]})),
    "ace_finds_a_concept": ("05", *both("ace", ace(0.7), ace(0.3))),
    "few_images_are_too_few": ("06", *both("sizes", sizes(0.6), sizes(0.79))),
    "network_learns": ("07", *both("training", {"score": [0.1, 0.5]}, {"score": [0.8, 0.9]})),
    "network_is_trained": ("07", *both("training", {"score": [0.1, 0.75]}, {"score": [0.1, 0.5]})),
    "validation_jumps": ("07", *both("training", training(0, 0.5, 0.5, 0.6, 0.6), training(0, 0.1, 0.2, 0.3, 0.4))),
    "ranking_is_repeatable": ("07", *both("history", history(), history(noise=0.1))),
    "a_head_learns": ("08", *both("heads", heads(), heads().assign(accuracy=0.5))),
    "a_head_places_concepts": ("09", *both("modules", heads(), heads().assign(px_tpr=0.15))),
    "backbone_is_tuned": ("08", *both("parameters", {"fine_tune": True}, {"fine_tune": False})),
    "images_are_paired": ("08", {"by_image": {"right": [1]}}, {}),
    "pyramid_is_whole": ("08", *both("parameters", {"pyramid_size": None}, {"size": 224, "pyramid_size": 112})),
    "training_stops_on_validation": (
        "08",
        {"parameters": {"patience": 5}, "heads": heads()},
        {"parameters": {"patience": None}, "heads": heads()},
    ),
    "backbone_is_large": ("09", *both("overhead", overhead(0.05), overhead(0.2))),
}


@pytest.mark.parametrize("name", [name for name, _ in inspect.getmembers(controls, inspect.isfunction)])
def test_every_control_can_pass_and_fail(run, name):
    notebook, good, bad = CONTROLS[name]
    control = getattr(controls, name)
    assert not control(run(notebook, **bad)) and control(run(notebook, **good))


def test_a_bottleneck_that_ran_out_of_epochs_has_not_converged(run):
    table = rows("head converged", ("cbm", True), ("cbm", False), ("acam", False))
    assert not controls.training_stops_on_validation(run("08", {"patience": 5}, heads=table))
    assert controls.training_stops_on_validation(run("08", heads=table.drop(1)))


def test_gains_are_paired_by_image(run):
    rng = np.random.default_rng(0)
    images = pd.DataFrame(product(["cram", "cram_mse", "acam"], [0, 1], range(50)), columns=["head", "seed", "image"])
    images["right"], images["marked"] = 1, 10
    hits = rng.integers(0, 10, (3, 1, 50))
    own = run("08", heads=heads(), by_image=images.assign(hits=hits.repeat(2, 1).ravel()))
    steps = np.diff(hits[:, 0], axis=0) / 10
    assert ends(acam.gain(own, "px_tpr", ["cram_mse"])) == student(steps[1])
    assert acam.smallest_step(own, "px_tpr").low == pytest.approx(min(student(x, 0.975)[0] for x in steps))
    assert not acam.gain(own, "accuracy", ["cram"]).has_interval


def test_the_solvers_of_an_earlier_release_do_not_count(tmp_path):
    run = Run("run", "01", {}, tmp_path, tmp_path / "01_theory_checks.html")
    code = tmp_path / "01_theory_checks.ipynb"
    assert not controls.sgd_stops_early(run)
    code.write_text("SGDClassifier(alpha=0.01, random_state=seed)")
    assert not controls.sgd_stops_early(run)
    code.write_bytes((PROJECT / "notebooks" / code.name).read_bytes())
    assert controls.sgd_stops_early(run)


@pytest.mark.parametrize("names", [["NA", "None", "null"], ["007", "7", "7.0"], ["True", "False", "true"]])
def test_names_stay_text(run, names):
    table = {"concept": names, "method": "svm", "accuracy": [0.6, 0.7, 0.9]}
    assert ends(fastcav.cav_accuracy(run("02", grid=table), "svm")) == student([0.6, 0.7, 0.9])
