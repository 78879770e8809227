"""Each measure and control on small tables, whose answers are worked out by hand."""

import inspect
import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers.base.files import write_csv
from helpers.scorecard import controls, measures
from helpers.scorecard.estimates import Lacking
from helpers.scorecard.runs import RunTables
from helpers.scorecard.verdicts import judge

CLAIMS = judge([])


@pytest.fixture
def run(tmp_path):
    def make(notebook, parameters=None, **tables):
        for name, table in tables.items():
            write_csv(tmp_path / f"{name}.csv", pd.DataFrame(table))
        return RunTables("run", notebook, parameters or {}, tmp_path)

    return make


def figure(run, claim):
    """The claim's measure, with the arguments that the scorecard gives it."""
    [entry] = [x.entry for x in CLAIMS if claim in x.entry["claim"]]
    return getattr(measures, entry["function"])(run, **entry.get("given", {}))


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
    own = run("02", grid=grid())
    assert figure(own, "46 times").value == pytest.approx(50)
    assert measures.ratio(own, "grid", "method", ["svm", "ridge"], ["fastcav"]).value == pytest.approx(3)
    assert ends(measures.lead(own, "accuracy", ["svm"])) == student([0.3, 0.1])
    assert measures.lead(own, "accuracy", ["svm", "ridge"]).value == pytest.approx(-0.03)
    assert figure(own, "radiology").value == pytest.approx(0.7)
    assert ends(figure(own, "similar directions")) == student([0.7, 0.8])
    assert ends(measures.large_differences(own)) == tuple(stats.binomtest(2, 4).proportion_ci(method="wilson"))
    assert figure(own, "faster than LDA") is measures.lead(own, "accuracy", ["lda"]) is None


def solvers(small=1):
    times = {"SGD": 10, "SMO (dual)": 40, "liblinear (primal)": 20, "FastCAV": 1}
    cells = [("d", d, name, x if d == 99 else small) for d in (9, 99) for name, x in times.items()]
    return rows("varied d solver seconds", *cells)


def isotropy(stretched):
    table = {"stretch": [1, 1, 1, 8, 8], "cosine": [0.98, 0.99, 0.1, stretched, stretched + 0.001]}
    return table | {"Fisher with the": [f"{x} covariance" for x in ("true", "true", "sample", "true", "true")]}


def test_measures_of_the_theory(run):
    own = run("01", {"set_size": 5}, isotropy=isotropy(0.5), solvers=solvers(), summary=[{"concept": 0.6, "random": 1}])
    assert ends(figure(own, "Fisher")) == student([0.98, 0.99])
    assert ends(measures.support_vectors(own)) == tuple(stats.binomtest(8, 10).proportion_ci(method="wilson"))
    assert figure(own, "fastest SVM solver").value == pytest.approx(0.5)


TEXTURES = {"textures": dict.fromkeys(["polka-dotted", "striped", "-odd"], "photos"), "n_sets": 4}


def tcav(svm=(0.7, 0.4, 0.5)):
    table = pd.DataFrame({"concept": [*TEXTURES["textures"], "red"], "fastcav": [0.8, 0.2, 0.5, 1], "svm": [*svm, 0]})
    table = table.melt("concept", var_name="method", value_name="score")
    table = table.assign(target="ladybug", layer="a", note="", score_std=0.2, accuracy=0.9, n_inputs=96)
    table["input_accuracy"] = 1
    last = table.assign(layer="b", score=0, note="all inputs share one gradient")
    return pd.concat([table, last, table.assign(target="van", input_accuracy=0.2, score=0.5)])


def long(values, column):
    """From each concept's values at layer a. Those at layer b do not count."""
    table = pd.DataFrame(values).rename_axis("random_set").reset_index()
    table = table.melt("random_set", var_name="concept", value_name=column).assign(target="ladybug", layer="a")
    return pd.concat([table, table.assign(layer="b", **{column: 0})])


def test_measures_of_tcav(run):
    scores = {"polka-dotted": [0.9, 0.7, 0.8, 0.8], "striped": [0.2, 0.1, 0.3, 0.2], "-odd": [0.7, 0.4, 0.5, 0.4]}
    shares = {"polka-dotted": [1, 1, 1, 1, 0], "striped": [0, 0, 0, 1, 0], "-odd": [0.5, 0, 0, 1, 1]}
    own = run("04", TEXTURES, tcav=tcav(), by_set=long(scores, "score"), by_input=long(shares, "share_positive"))
    assert ends(measures.gap_between_scores(own)) == student([0.1, 0.2, 0])
    assert measures.gap_between_scores(own.only(concept="striped")) is None
    lead = measures.lead_of_concept(own.only(target="ladybug"), "dotted", "textures")
    paired = stats.sem([0.5, 1, 1, 0, -1]) ** 2 + stats.sem([0.2, 0.3, 0.3, 0.4]) ** 2
    error = math.sqrt(paired + stats.tvar(scores["polka-dotted"]) + stats.tvar(scores["-odd"]))
    assert (lead.value, lead.low) == pytest.approx((0.3, 0.3 - stats.t.isf(0.0125, 3) * error))
    assert measures.lead_of_concept(own.only(target="zebra"), "striped", "textures") is None
    with pytest.raises(Lacking, match="a CAV for dotted"):
        measures.lead_of_concept(run("04", TEXTURES, tcav=tcav().assign(accuracy=0.5)), "dotted", "textures")


def ace(svm=0.9):
    table = rows("method score", ("fastcav", 0.3), ("fastcav", 0.5), ("svm", svm))
    return table.assign(target="zebra", score_std=0, n_inputs=96)


def test_measures_of_ace(run):
    own = run("05", {"n_sets": 20}, ace=ace(), agreement={"concepts": [9, 7, 3], "shared of the top 3": [3, 1, 3]})
    assert ends(measures.shared_leaders(own)) == tuple(stats.binomtest(4, 6).proportion_ci(method="wilson"))
    assert ends(measures.best_score(own)) == stats.norm.interval(0.95, 0.5, 0.05)
    assert measures.best_score(own.only(target="lionfish")) is None


def sizes(smallest=0.6):
    table = pd.DataFrame({"concept": ["a", "b", "fake"], 2: smallest, 60: 0.8, 80: [0.82, 0.86, 0]})
    return table.melt("concept", var_name="set_size", value_name="accuracy")


def test_the_gain_past_sixty_images(run):
    assert ends(measures.gain_past_sixty(run("06", sizes=sizes()))) == student([0.02, 0.06])
    assert measures.gain_past_sixty(run("06", sizes=sizes().query("set_size < 80"))) is None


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
    own = run(
        "07", {"learned_at": 0.72, "concepts": "dtd/images"}, history=history(), training=training(*range(5)), auc=auc
    )
    assert ends(measures.gain_in_training(own)) == student(0.05 * np.arange(1, 6))
    assert ends(measures.jump_after_a_fall(own)) == student(0.01 * np.arange(1, 6))
    assert measures.lead_of_earlier_blocks(own).value == pytest.approx(0.1)
    assert ends(figure(own, "share of learned")) == student([0, 0, 2 / 3, 2 / 3, 1])
    ranking = measures.ranking_across_blocks(own)
    assert ranking.value == pytest.approx(0.8) and ranking.low == pytest.approx(-0.317, abs=0.001)


def test_only_textures_count_towards_the_earlier_blocks_lead(run):
    finals = {"striped": [0.9, 0.8, 0.7], "dotted": [0.8, 0.8, 0.7], "lion": [0.5, 0.6, 0.9]}
    cells = [(0, layer, name, x) for name, own in finals.items() for layer, x in zip("abc", own, strict=True)]
    folders = {"striped": "dtd/images/striped", "dotted": "dtd47/images/dotted", "lion": "photos/lion"}
    own = run("07", {"concepts": folders}, history=rows("step layer concept accuracy", *cells))
    assert ends(measures.lead_of_earlier_blocks(own)) == student([0.15, 0.1])


def heads():
    scores = {"linear": [0.7, 0.7], "cram": [0.8, 0.9], "cram_mse": [0.81, 0.93], "acam": [0.9, 0.98]}
    cells = [(head, seed, x) for head, own in scores.items() for seed, x in enumerate(own)]
    return rows("head seed accuracy", *cells).assign(n_test=96, parameter_share=0.08, px_tpr=0.5, px_tpr_chance=0.1)


def overhead(share=0.05):
    cells = [("small", "cram", 0, 0.01, 0.1), ("small", "acam", 5e6, share, 0.3)]
    return rows("backbone head parameters parameter_share time_share", *cells, ("vit_base_patch16", "acam", 1, 0.07, 1))


def test_measures_of_the_heads(run):
    own = run("08", {"backbone": "hf:google/vit-base-patch16-224"}, heads=heads())
    assert ends(measures.gain(own, "accuracy", ["cram"])) == student([0.1, 0.08])
    assert measures.gain(own, "accuracy", ["cram", "cbm"]) is None
    assert figure(own, "adds accuracy").value == pytest.approx(0.02)
    assert ends(measures.parameter_share(own)) == (0.08, 0.08)
    assert measures.parameter_share(run("08", {"backbone": "vit_large_patch16_224"})) is None


def test_measures_of_the_ablations(run):
    own = run(
        "09",
        modules=heads(),
        overhead=overhead(),
        attention_heads={"n_heads": [4, 16], "accuracy": [0.8, 0.9]},
        psi={"psi": [0.1, 1, 2, 10], "accuracy": [0.7, 0.9, 1, 0.85]},
        backbones={"backbone": list("aabb"), "head": ["cram", "acam"] * 2, "accuracy": [0.5, 0.9, 0.8, 0.7]},
    )
    assert ends(measures.lead_of_sixteen_heads(own)) == stats.t.interval(0.95, 1, 0.1, 0.08)
    assert measures.lead_of_moderate_psi(own).value == pytest.approx(0.05)
    assert measures.smallest_gain_over_backbones(own, "accuracy").value == pytest.approx(-0.1)
    assert measures.parameter_share(own).value == 0.07


def test_a_fall_under_a_view_is_paired_by_image(run):
    with pytest.raises(Lacking, match="the table robustness_by_image.csv"):
        measures.largest_fall_under_a_view(run("09"))
    rng = np.random.default_rng(0)
    plain = rng.integers(3, 10, 50)
    falls = {"as it is": 0, "turned": rng.integers(0, 3, 50), "flipped": rng.integers(-1, 2, 50)}
    images = pd.concat(pd.DataFrame({"view": view, "image": range(50), "hits": plain - x}) for view, x in falls.items())
    images = images.assign(head="acam", seed=0, right=1, marked=10)
    own = run("09", robustness_by_image=pd.concat([images, images.assign(head="cram", hits=0)]))
    assert ends(measures.largest_fall_under_a_view(own)) == student(falls["turned"] / 10, 0.975)  # for two views


def timings(backbone):
    table = {"head": ["acam"] * 3 + ["cram"], "head_seconds": [2, 3, 8, 0], "backbone_seconds": [10, 10, 20, 10]}
    return pd.DataFrame(table).assign(backbone=backbone)


def test_the_heads_time_is_that_of_the_first_backbone_with_an_interval_over_its_repeats(run):
    both = pd.concat([timings("ViT-Base"), timings("ViT-Large").assign(backbone_seconds=100)])
    assert ends(measures.time_share(run("09", timings=both))) == student([0.2, 0.3, 0.4])


def test_the_ablations_are_judged_on_their_maps_too(run):
    own = run(
        "09",
        modules=heads().assign(px_tpr=[None, None, 0.5, 0.5, 0.6, 0.6, 0.55, 0.57]),
        backbones={"backbone": list("aabb"), "head": ["cram", "acam"] * 2, "px_tpr": [0.5, 0.55, 0.3, 0.4]},
    )
    assert figure(own, "improves the maps").value == pytest.approx(-0.04)
    least = measures.smallest_gain_over_backbones(own, "px_tpr")
    assert least.value == pytest.approx(0.05)
    assert least.low == pytest.approx(stats.t.interval(0.975, 1, 0.05, 0.02)[0])  # two backbones share the 5%


def svm(*accuracies):
    return {"grid": {"concept": range(len(accuracies)), "method": "svm", "accuracy": accuracies}}


def both(table, good, bad):
    return {table: good}, {table: bad}


CONTROLS = {  # the notebook, then what passes and what fails
    "svm_reads_concepts": ("02", svm(0.8, 0.81, 0.82), svm(0.55, 0.56, 0.57)),
    "sgd_stops_early": ("02", *both("grid", {"epochs": [None, 10], "x": 1}, {"epochs": [557]})),
    "ten_concepts": ("02", svm(*[1] * 10), svm(*[1] * 9)),
    "svm_has_ten_sets": ("02", *({"grid": {"method": "svm", "random_set": range(n)}} for n in (10, 9))),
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
    "backbone_is_tuned": (
        "08",
        *both("parameters", {"fine_tune": False, "tuned_blocks": 2}, {"fine_tune": False, "tuned_blocks": 0}),
    ),
    "images_are_paired": ("08", {"by_image": {"right": [1]}}, {}),
    "pyramid_is_whole": ("08", *both("parameters", {"pyramid_size": None}, {"image_size": 224, "pyramid_size": 112})),
    "training_stops_on_validation": (
        "08",
        {"heads": rows("head converged", ("cbm", True), ("acam", False))},
        {"heads": rows("head converged", ("cbm", True), ("cbm", False))},
    ),
    "heads_train_long": ("08", *both("parameters", {"epochs": 50}, {"epochs": 12})),
    "backbone_is_large": ("09", *both("timings", timings("vit_base_patch16_224"), timings("vit_small_patch16_224"))),
}


@pytest.mark.parametrize("name", [name for name, _ in inspect.getmembers(controls, inspect.isfunction)])
def test_every_control_can_pass_and_fail(run, name):
    notebook, good, bad = CONTROLS[name]
    control = getattr(controls, name)
    assert not control(run(notebook, **bad)) and control(run(notebook, **good))


def test_gains_are_paired_by_image(run):
    rng = np.random.default_rng(0)
    images = pd.DataFrame(product(["cram", "cram_mse", "acam"], [0, 1], range(50)), columns=["head", "seed", "image"])
    images["right"], images["marked"] = 1, 10
    hits = rng.integers(0, 10, (3, 1, 50))
    own = run("08", heads=heads(), by_image=images.assign(hits=hits.repeat(2, 1).ravel()))
    steps = np.diff(hits[:, 0], axis=0) / 10
    assert ends(measures.gain(own, "px_tpr", ["cram_mse"])) == student(steps[1])
    assert figure(own, "improves the maps").low == pytest.approx(min(student(x, 0.975)[0] for x in steps))
    assert not measures.gain(own, "accuracy", ["cram"]).has_interval


def test_solvers_that_do_not_say_when_sgd_stopped_do_not_count(run):
    assert controls.sgd_stops_early(run("01", solvers=solvers().assign(epochs=10)))
    assert not controls.sgd_stops_early(run("01", solvers=solvers().assign(epochs=557)))
    with pytest.raises(Lacking, match="'epochs' of solvers.csv"):
        controls.sgd_stops_early(run("01", solvers=solvers()))


def test_a_parameter_that_a_run_lacks_is_not_taken_for_its_default(run):
    with pytest.raises(Lacking, match="the parameter pyramid_size"):
        controls.pyramid_is_whole(run("08"))


@pytest.mark.parametrize("names", [["NA", "None", "null"], ["007", "7", "7.0"], ["True", "False", "true"]])
def test_names_stay_text(run, names):
    table = {"concept": names, "method": "svm", "accuracy": [0.6, 0.7, 0.9]}
    assert ends(measures.mean(run("02", grid=table), "grid", "accuracy", per="concept")) == student([0.6, 0.7, 0.9])
