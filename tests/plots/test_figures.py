import matplotlib.pyplot as plt
import numpy as np
import pytest

import helpers
from helpers import plots
from helpers.notebook import Run
from tests import toys


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_figures_show_the_table_and_save_as_vectors(cnn, job, tmp_path):
    job["concepts"][r"_$\bad{$"] = job["concepts"].pop("dark")
    result = helpers.tcav(cnn, **job)
    scores, effects = plots.scores(result.table), plots.effects(result.table)
    assert [bar.get_height() for bar in scores.axes[0].patches] == list(result.table.score)
    assert len(scores.axes[0].texts) == (~(result.table.p_classic < 0.05)).sum()
    assert list(effects.axes[0].collections[1].get_offsets()[:, 1]) == list(result.table.effect)
    figures = [
        scores,
        effects,
        plots.ablation(helpers.ablate(cnn, result, job["inputs"], 1)),
        plots.gallery(job["concepts"]),
    ]
    figures.append(plots.heat_maps(*helpers.concept_maps(cnn, result.cavs["bright", "two"], job["inputs"][:2])))
    for i, figure in enumerate(figures):
        Run(tmp_path).figure(str(i), figure)
    assert b"/Subtype /Image" not in (tmp_path / "figures/0.pdf").read_bytes()
    assert len(list((tmp_path / "figures").iterdir())) == 10
    plt.close("all")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "drawn"),
    [("a\r\nb", "a\nb"), ("a\tb\0", "a b "), ("caf\udce9", "caf\ufffd"), ("$^$", r"\$^\$")],
    ids=ascii,
)
def test_a_name_with_odd_characters_is_drawn(name, drawn):
    figure = plots.gallery({name: toys.noise(1, 0)}, n=1)
    figure.canvas.draw()
    assert figure.axes[0].get_ylabel() == drawn
    plt.close(figure)


def test_a_map_of_nothing_but_background_is_left_clear():
    maps = {"spot": np.zeros((2, 2)), "background": np.ones((2, 2))}
    figure = plots.concept_grids("synthetic:horse:1", {"model": [maps]})
    assert not figure.axes[1].images[1].get_array()[..., 3].any()
    plt.close(figure)
