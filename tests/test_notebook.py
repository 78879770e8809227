"""helpers.notebook, which the lessons save and check with."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from helpers import notebook

TABLE = pd.DataFrame({"score": [0.5]})


@pytest.fixture(autouse=True)
def own_look():
    with plt.rc_context():
        yield


@pytest.mark.parametrize("answer", [0.6, [0.5, 0.5], float("nan"), "0.5", ...])
def test_a_wrong_answer_gets_the_hint(answer):
    with pytest.raises(AssertionError, match="Hint: halve it"):
        notebook.check(answer, 0.5, "halve it")


def test_an_answer_that_raises_gets_the_hint_and_the_students_own_line():
    def halved(x):
        return np.linalg.norm(x, axis=3)

    with pytest.raises(AssertionError, match=r"(?s)raised .*AxisError.*\n    return np.linalg.norm.*Hint: halve it"):
        notebook.check(lambda: [halved(np.ones(2))], [0.5], "halve it")


def test_a_function_is_marked_by_what_it_returns(capsys):
    notebook.check(lambda: [0.5, 1], [0.5, 1], "")
    assert capsys.readouterr().out == "Correct.\n"
    with pytest.raises(AssertionError, match="case 2 of 2 gave 2"):
        notebook.check(lambda: [0.5, 2], [0.5, 1], "")


@pytest.fixture
def shown(monkeypatch):
    """The data and the metadata of each output."""
    outputs = []
    monkeypatch.setattr(notebook, "display", lambda image: outputs.append(image._repr_mimebundle_()))
    return outputs


@pytest.mark.parametrize(("draw", "kind"), [(plt.plot, "image/png"), (plt.imshow, "image/jpeg")])
def test_a_figure_is_shown_once_with_its_alt_text(shown, tmp_path, draw, kind):
    plt.close("all")
    draw(np.eye(2))
    notebook.Run(tmp_path).figure("eye", plt.gcf(), "Two ones.")
    [(data, metadata)] = shown
    assert list(data) == [kind] and metadata == {kind: {"alt": "Two ones."}} and not plt.get_fignums()
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == ["eye.pdf", "eye.png"]


def test_a_figure_has_one_note_however_often_it_is_shown(shown):
    def words_after(run, **options):
        run.show(figure, "Nothing.", **options)
        return [text.get_text() for text in figure.texts]

    figure = plt.figure(figsize=(1, 1))
    figure.suptitle("Title")
    synthetic = notebook.Run(None, synthetic=True)
    assert words_after(synthetic) == words_after(synthetic) == ["Title", "Synthetic images"]
    assert words_after(synthetic, note="Simulated") == ["Title", "Simulated"]
    assert words_after(synthetic, note="") == words_after(notebook.Run(None)) == ["Title"]
    assert shown[0] == shown[1] != shown[2] != shown[3]  # so the note is within the picture


def test_a_cell_may_be_run_again_until_the_run_is_finished(tmp_path):
    run = notebook.Run(tmp_path)
    run.table("summary", TABLE)
    notebook.Run(tmp_path).table("summary", TABLE * 2)
    (tmp_path / "run.json").write_text("{}")
    for rewrite in (lambda: notebook.Run(tmp_path), lambda: run.table("summary", TABLE), lambda: run.data("a", {})):
        with pytest.raises(FileExistsError, match="holds a finished run"):
            rewrite()
    assert pd.read_csv(tmp_path / "tables/summary.csv").score.item() == 1


@pytest.mark.parametrize("name", ["data.json", "tables/summary.csv", "figures/scores.png"])
def test_a_folder_with_the_users_own_files_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    for _ in range(2):
        with pytest.raises(FileExistsError, match="would be lost"):
            notebook.Run(tmp_path)


def test_a_notebooks_claims_come_from_the_scorecard(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/scorecard.csv").write_text(
        "paper,claim,notebook,section,where,quantity,published,ours,setting,verdict,lacks\n"
        "FastCAV,a,04,Textures (Figure 3),Figure 3,Score,0.50,0.40,paper,agrees,\n"
        "FastCAV,b,04,Colours,Figure 11,Score,NA,,,not run,photos\n"
        "ACAM,c,08,Textures,Table 1,Gain,1,1,paper,agrees,\n"
    )
    monkeypatch.setattr(notebook, "PROJECT", tmp_path)
    assert notebook.claims("04").paper.to_dict() == {"a": "0.50", "b": "NA"}
    expected = {"where": "Figure 3", "paper": "0.50", "ours": "0.40", "setting": "paper", "verdict": "agrees"}
    assert notebook.claims("04", "Textures").to_dict("index") == {"a": expected | {"quantity": "Score", "lacks": ""}}
    with pytest.raises(ValueError, match="no claim"):
        notebook.claims("04", "Texturs")
