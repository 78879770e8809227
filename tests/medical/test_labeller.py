import textwrap
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import helpers
from helpers.medical import find_mentions
from helpers.medical.phantoms import SIGNS, render_phantoms
from helpers.notebook import published
from tests.benchmarks import labeller

FLUID = {
    1: [
        "Small bilateral pleural effusions.",
        "No pneumothorax but a large effusion.",
        "No change in the left effusion.",
        "No significant interval change in the effusion.",
        "No pneumothorax, small left effusion.",
        "No pneumothorax. Effusion.",
        "No pneumothorax\nEffusion on the left",
        "No pneumothorax is seen and effusion persists.",
        "There is no pneumothorax, and there is an effusion.",
        "The effusion has nearly resolved.",
        "The effusion has not resolved.",
        "Effusion, pneumothorax has resolved.",
        "Effusion which is not seen on the lateral view.",
        "Small effusion, not seen on the prior study.",
        "No short interval change in the effusion.",
        "No edema, effusion is unchanged.",
        "Resolution of edema and new effusion.",
        "No acute process in the setting of an effusion.",
        "Effusion, and the edema has resolved.",
        "The effusion is no longer loculated.",
        "INDICATION: cough\nCOMPARISON: None.\nSmall effusion.",
        "FINDINGS: Compared with the previous exam: new effusion.",
        "Effusion with possible atelectasis.",
        "Effusion measures 2.5 cm; no pneumothorax.",
        "Pleural and pericardial effusions.",
        "No right effusion. Possible fissural effusion. Left effusion.",
        "Pneumothorax: no\nEffusion: yes",
        "Pneumothorax: no, effusion: small",
        "Opacity (no cavity) and an effusion.",
        "History: cough. Large effusion.",
        "HISTORY:\n\nCough.\n\nLarge effusion.",
        "INDICATION: cough\nPA AND LATERAL: effusion",
        "HISTORY: fever\nMediastinum: normal\nPleura: small effusion\nIMPRESSION: as above",
    ],
    0: [
        "Effusion: no",
        "Effusion:\nNone seen.",
        "Effusion, pneumothorax: none.",
        "There is no longer an effusion.",
        "No consolidation, large effusion, pneumothorax.",
        "Effusion, edema, consolidation are not seen.",
        "WET READ: effusion\nFINAL REPORT\nNo effusion.",
        "REASON: effusion\n\nFINDINGS: No effusion.",
        "Pleural effusion: None.",
        "Effusion? No.",
        "Pleura: no effusion",
        "No consolidation, pleural effusion, or pneumothorax.",
        "No pneumothorax, large effusion or edema.",
        "No consolidation, suspicious opacity, effusion, or pneumothorax.",
        "No focal consolidation, pneumothorax, or effusion is seen.",
        "Lungs are clear without effusion.",
        "The lungs are free of infiltrate and effusion.",
        "Negative for effusion.",
        "No blunting to suggest an effusion.",
        "Effusion is not seen.",
        "Effusion, edema and pneumothorax are absent.",
        "The effusion has now completely resolved.",
        "The effusion is no longer visible.",
        "Interval resolution of the effusion.",
        "Resolved left effusion.",
        "Cardiomegaly.No effusion",
        "No pneumothorax or\nEffusion.",
        "INDICATION: Effusion.\nFINDINGS: No effusion.",
    ],
    -1: [
        "Cannot exclude a small effusion.",
        "Can’t rule out effusion.",
        "A small effusion cannot be excluded.",
        "Effusion is not entirely excluded.",
        "Blunting may represent an effusion.",
        "Effusion vs. scarring.",
        "Scarring versus effusion.",
        "No pneumothorax, possible effusion.",
        "No right effusion. A left effusion is suspected.",
        "?effusion",
    ],
    None: [
        "",
        "Small pericardial effusion.",
        "Evaluate for effusion.",
        "Pertinent history: effusion\nFINDINGS: Clear.",
        "HISTORY:\nKnown effusion FINDINGS: Clear.",
        "CLINICAL HISTORY: Cough. Known effusion. FINDINGS: Clear lungs.",
        "Indication\nEffusion\nFindings\nClear lungs",
        "FINDINGS: Clear.\nRECOMMENDATION: Scan. Look at any effusion.",
    ],
}
HEART = {
    1: [
        "The heart is mildly enlarged.",
        "Enlargement of the cardiac silhouette.",
        "Heart size is stable and mildly enlarged.",
        "The heart and pulmonary arteries are enlarged.",
        "No effusion, the heart is enlarged.",
        "Cardiomegaly without edema.",
        "Lungs: clear Heart: enlarged",
        "Heart size is increased.",
    ],
    0: [
        "The heart is not enlarged.",
        "Normal heart size.",
        "Heart size and mediastinal contours are within normal limits.",
        "Heart size is normal and the aorta is enlarged.",
        "No cardiac enlargement.",
        "The heart is at the upper limits of normal.",
    ],
    -1: ["The heart may be enlarged.", "Borderline heart size.", "Heart size is normal or mildly enlarged."],
    None: [
        "Stable heart size with a large hernia.",
        "Heart size is stable, enlarged thyroid.",
        "Heart failure.",
        "The heart is obscured by a large effusion.",
    ],
}
CASES = [(c, text, x) for c, own in [("pleural_fluid", FLUID), ("heart_size", HEART)] for x in own for text in own[x]]


@pytest.fixture(scope="module")
def labelled():
    texts = list({text for _, text, _ in CASES})
    return helpers.label_reports(pd.Series(texts, index=texts))


@pytest.mark.parametrize(("concept", "text", "label"), CASES)
def test_sentences(concept, text, label, labelled):
    np.testing.assert_equal(labelled[concept][text], np.nan if label is None else label)


@given(
    st.lists(st.sampled_from([x for _, x, _ in CASES if x.endswith(".") and not {":", "\n"} & set(x)]), max_size=5),
    st.integers(12, 70),
)
def test_case_wrapping_and_order_do_not_matter(parts, width):
    text = " ".join(parts)
    forms = [text, text.upper(), " ".join(parts[::-1]), "\r\n".join(textwrap.wrap(text, width, break_long_words=False))]
    assert len(helpers.label_reports(forms).drop_duplicates()) == 1


def test_the_table_and_its_evidence():
    texts = pd.Series(["Blunted sulcus.  No\nPleural  Fluid", None, np.nan], ["a", "b", "b"])
    labels = helpers.label_reports(texts)
    assert list(labels) == list(published("fastcav_table8").concept.unique()) and len(labels.columns) == 16
    assert labels.count(axis=1).tolist() == [2, 0, 0] and list(labels.index) == ["a", "b", "b"]
    assert find_mentions(texts).iloc[1].tolist() == ["a", "pleural_fluid", 0, "Pleural Fluid", "No", "No Pleural Fluid"]
    assert helpers.label_reports([]).shape == (0, 16)
    with pytest.raises(TypeError, match="Report 1 is a int"):
        helpers.label_reports(["text", 3])


def test_plurals_need_no_entry():
    assert (
        helpers.label_reports("Ribs, opacities and masses.", {x: x for x in ("rib", "opacity", "mass")})
        .eq(1)
        .all(axis=None)
    )


def test_a_lexicon_of_ones_own(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(
        "no: [free air, Pneumo-peritoneum]\nliver:\n  parts: liver, spleen\n  abnormal: [big | huge]\n", "utf-8-sig"
    )
    labels = helpers.label_reports(["Free air. The spleen is huge.", "No pneumo peritoneum. Normal liver."], path)
    assert labels.to_dict("list") == {"no": [1, 0], "liver": [1, 0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {phrase: [x]}", "Did you mean 'phrases'"),
        ("a:", "list of phrases"),
        ("a: ['*']", "list of phrases"),
        ("a: {parts: [x]}", "parts together with"),
        ("a: [x]\na: [y]", "given twice"),
        ("a: [x, [y]]", "list of phrases"),
        ("- x", "must map each concept"),
    ],
)
def test_a_bad_lexicon_is_named(text, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        helpers.label_reports("", tmp_path / "bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("entry", ["œdème; râle", "[œdème,\n  râle]", "œdème,\n  râle", "|\n  œdème\n  râle\n"])
def test_a_lexicon_reads_the_same_however_it_is_written(entry, encoding, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"wet: {entry}", encoding, newline="\r\n")
    reports = ["Œdème.", unicodedata.normalize("NFD", "No râles."), "Dry."]
    with warnings.catch_warnings(action="error"):
        np.testing.assert_equal(helpers.label_reports(reports, tmp_path / "mine.yaml").wet.values, [1, 0, np.nan])


@pytest.mark.parametrize("entry", ["[x\n  y]", "\n  - x\n    - y", "\n  -x\n  -y", ">\n  x\n  y", '"x\n  y"'])
def test_lines_that_yaml_joins_are_refused(entry, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"a: {entry}\n")
    with pytest.raises(ValueError, match="line [12]: YAML joins several lines into the one phrase '-?x"):
        helpers.label_reports("", tmp_path / "mine.yaml")


def test_the_limits_of_a_lexicon():
    with pytest.raises(ValueError, match="2,001 concepts"):
        helpers.label_reports("", dict.fromkeys(range(2001), "x"))
    with pytest.raises(ValueError, match="limit is 20,000. The lexicon passes it at 20"):
        helpers.label_reports("", dict.fromkeys(range(2000), ["x"] * 1000))
    nested = "x"
    for _ in range(12):
        nested = [nested] * 10
    with pytest.raises(ValueError, match="list of phrases, but holds .{,101}$"):
        helpers.label_reports("", {"a": nested})


def test_the_phantoms_reports_give_back_their_signs():
    _, table, _ = render_phantoms(40)
    labels, truth = helpers.label_reports(table.report)[list(SIGNS)], table[list(SIGNS)]
    assert ((labels == 1) == truth)[labels != -1].all(axis=None) and (labels == 0).sum(axis=None) > 40


def test_agreement_with_open_i(real_data):
    if not (real_data / "openi").is_dir():
        pytest.skip("needs Open-i")
    found = labeller.agreement(labeller.reports(real_data)).groupby("concept").f1.min()
    assert (found >= pd.Series({"blunt": 0.85, "congestion": 0.65, "heart_size": 0.92, "pleural_fluid": 0.88})).all()
