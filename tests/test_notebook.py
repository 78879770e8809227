"""helpers.notebook, which the lessons save and check with."""

import matplotlib.pyplot as plt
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
        "paper,claim,notebook,section,where,published,ours,setting,verdict,lacks\n"
        "FastCAV,a,04,Textures (Figure 3),Figure 3,0.50,0.40,paper,agrees,\n"
        "FastCAV,b,04,Colours,Figure 11,NA,,,not run,photos\n"
        "ACAM,c,08,Textures,Table 1,1,1,paper,agrees,\n"
    )
    monkeypatch.setattr(notebook, "PROJECT", tmp_path)
    assert notebook.claims("04").paper.to_dict() == {"a": "0.50", "b": "NA"}
    expected = {"where": "Figure 3", "paper": "0.50", "ours": "0.40", "setting": "paper", "verdict": "agrees"}
    assert notebook.claims("04", "Textures").to_dict("index") == {"a": expected | {"lacks": ""}}
    with pytest.raises(ValueError, match="no claim"):
        notebook.claims("04", "Texturs")
