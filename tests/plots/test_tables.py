"""A legend names only what its figure shows, and every value leaves a mark."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from helpers import plots

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.fixture
def close_figures():
    yield
    plt.close("all")


def table(**changes):
    """Two concepts, with the columns of `tcav`, `ablate` and `audit` at once."""
    columns = {"target": "t", "concept": ["a", "b"], "layer": "one", "method": "fastcav", "score": 0.7, "score_std": 0}
    columns |= {"p_classic": 0.01, "significant": True, "random_low": -0.1, "random_high": 0.1}
    columns |= {"verdict": ["relies", "unclear"]}
    for name in ("effect", "change", "reliance"):
        columns |= {name: 1.0, f"{name}_low": 0.5, f"{name}_high": 1.5}
    return pd.DataFrame(columns | changes)


@pytest.mark.parametrize(
    ("plot", "changes", "named"),
    [
        (plots.scores, {}, ["a", "b"]),
        (plots.scores, {"p_classic": [0.01, np.nan]}, ["a", "b", "classic test\nnot passed"]),
        (plots.effects, {}, ["a", "b"]),
        (plots.effects, {"significant": [True, False]}, ["a", "b", "not significant"]),
        (plots.effects, {"effect": [1, np.nan], "significant": [True, False]}, ["a"]),
        (plots.effects, {"effect": np.nan, "significant": False}, []),
        (plots.ablation, {}, ["a", "b", "random CAVs"]),
        (plots.ablation, {"random_low": np.nan, "random_high": np.nan}, ["a", "b"]),
        (plots.reliance, {}, ["relies", "unclear"]),
        (plots.reliance, {"reliance": [1, np.nan]}, ["relies"]),
        (plots.reliance, {"model": ["old", "new"], "reliance": [1, np.nan]}, ["relies", "old"]),
        (plots.reliance, {"reliance_high": np.inf}, ["relies", "unclear", "may be\nfar more", "rough guess"]),
        (
            plots.reliance,
            {"reliance_low": -np.inf, "reliance_high": np.inf},
            ["relies", "unclear", "cannot be\nmeasured"],
        ),
    ],
)
def test_a_legend_names_only_what_is_drawn(plot, changes, named):
    figure = plot(table(**changes))
    figure.canvas.draw()
    assert [text.get_text() for text in figure.legends[0].texts] == named


def test_a_score_of_zero_leaves_a_mark_in_its_colour():
    figure = plots.scores(table(score=[0.7, 0]))
    colour = figure.legends[0].legend_handles[1].get_facecolor()
    figure.legends[0].remove()
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba()) / 255
    assert (np.abs(pixels - colour).max(-1) < 0.01).sum() > 100


def test_a_texture_keeps_its_colour_beside_colour_concepts():
    alone, mixed = (plots.scores(table(concept=x)).legends[0] for x in (["striped", "z"], ["blue", "striped"]))
    assert alone.legend_handles[0].get_facecolor() == mixed.legend_handles[1].get_facecolor()


@pytest.mark.parametrize(("n_layers", "shape"), [(3, (1, 2)), (10, (2, 1))])
def test_the_methods_panels_are_stacked_when_they_are_wide(n_layers, shape):
    parts = [table(layer=f"layer {i}", method=method) for method in ("fastcav", "svm") for i in range(n_layers)]
    figure = plots.scores(pd.concat(parts))
    assert figure.axes[0].get_gridspec().get_geometry() == shape
    assert [ax.get_title() for ax in figure.axes] == ["t: FastCAV", "t: SVM-CAV"]
