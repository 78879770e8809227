"""How far a cue reaches. The sentences are made up and model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import helpers

LEXICON = {"e": ["edema"], "c": ["cardiomegaly"], "f": ["effusion", "pleural effusion"], "a": ["atelectasis"]}


def labels(text):
    """Such as "e- f+": + is present, - denied and ? uncertain."""
    row = helpers.label_reports(text, LEXICON).iloc[0].dropna()
    return " ".join(name + "-+?"[int(label)] for name, label in row.items())


SENTENCES = {
    # What cannot be excluded
    "Edema cannot be reliably excluded.": "e?",
    "Edema can not, on this view, be ruled out.": "e?",
    "Edema cannot with any certainty be excluded.": "e?",
    "Edema, however, cannot be excluded.": "e?",
    "EDEMA HASN'T BEEN RULED OUT.": "e?",
    "Edema is hard to fully exclude radiographically.": "e?",
    "Edema is not possible to exclude on this view.": "e?",
    "Edema remains to be excluded.": "e?",
    "Edema is unable to be excluded.": "e?",
    "Edema has still not been ruled out.": "e?",
    "Edema is by no means excluded.": "e?",
    "Edema is not seen but cannot be excluded.": "e?",
    "Edema should be ruled out.": "e?",
    "Edema was never excluded.": "e?",
    "We are not able to safely rule out edema or effusion.": "e? f?",
    "This does not by itself exclude edema.": "e?",
    "Cannot rule edema out.": "e?",
    "Cardiomegaly, cannot altogether exclude edema.": "e? c+",
    "Cardiomegaly, difficult to exclude edema.": "e? c+",
    "Neither edema nor effusion can be excluded.": "e? f?",
    "No effusion, edema cannot be safely excluded.": "e? f-",
    "No effusion and cannot exclude edema.": "e? f-",
    "No effusion, cannot exclude edema or atelectasis.": "e? f- a?",
    "Edema can be confidently excluded.": "e-",
    "Effusion is not seen and edema is excluded.": "e- f-",
    "Edema not seen, thus ruled out.": "e-",
    "The heart is not enlarged, edema ruled out.": "e-",
    "Effusion, partly excluded from the image.": "f+",
    "Cannot r/o edema.": "e?",
    "Edema cannot be r/o.": "e?",
    "Edema cannot be confirmed.": "e?",
    "Edema is confirmed.": "e+",
    "Edema is challenging to exclude.": "e?",
    # A possible cause
    "The haze may in fact be partly or wholly due to edema.": "e?",
    "The haze may occur with edema.": "e?",
    "The haze might in part be secondary to edema.": "e?",
    "Atelectasis, likely due to effusion.": "f? a+",
    "Atelectasis is probably due to effusion.": "f? a+",
    "The haze may be due to edema or due to atelectasis.": "e? a?",
    "The haze is thought to be due to edema.": "e?",
    "The haze is perhaps because of edema.": "e?",
    "The haze may, however, represent edema.": "e?",
    "The haze can be seen with edema.": "e?",
    "A possible cause of the atelectasis is effusion.": "f? a+",
    "The haze may be due to edema and an effusion.": "e? f?",
    "Edema is a possible cause of the haze.": "e?",
    "Edema may account for the haze.": "e?",
    "No effusion, haze may be due to edema or atelectasis.": "e? f- a?",
    "It is unclear whether there is edema.": "e?",
    "The haze is not due to edema.": "e-",
    "Possible atelectasis due to effusion.": "f+ a?",
    "Atelectasis is possible due to the effusion.": "f+ a?",
    "No opacity due to edema.": "e+",
    "No cause for the effusion is seen.": "f+",
    # Only looked for
    "Evaluation for edema is limited by atelectasis.": "a+",
    "Limited assessment of edema.": "",
    "Too dark to evaluate edema.": "",
    "Cannot assess edema.": "",
    "Edema is difficult to assess.": "",
    "Edema cannot be well assessed.": "e?",
    "Effusion, not well assessed.": "f+",
    "Please assess the lungs for edema.": "",
    "The film is nondiagnostic for edema.": "",
    "Radiographs are insensitive for edema.": "",
    "Screening for effusion shows cardiomegaly.": "c+",
    "Evaluation of lungs reveals edema.": "e+",
    "Ultrasound would help to assess the effusion.": "f+",
    "Effusion limits evaluation for edema.": "f+",
    "Effusion is evaluated on the lateral view.": "f+",
    "The film is limited for edema.": "",
    "Unable to comment on edema.": "",
    "CT would help to investigate for edema.": "",
    # A denial and a comma
    "No mass, effusion, edema, bibasilar atelectasis is present.": "e- f- a+",
    "No mass, effusion, bibasilar atelectasis or edema.": "e- f- a-",
    "No mass, effusion, or edema, cardiomegaly noted.": "e- c+ f-",
    "No mass, effusion, or edema noted.": "e- f-",
    "No effusion, and edema is present.": "e+ f-",
    "No mass, effusion, and edema is seen.": "e- f-",
    "No effusion, edema improved.": "e+ f-",
    "No effusion, edema is seen.": "e+ f-",
    "No pneumothorax, edema has worsened.": "e+",
    "No effusion or edema, cardiomegaly is present.": "e- c+ f-",
    "No mass, effusion, or edema, cardiomegaly is noted.": "e- c+ f-",
    "No effusion, cardiomegaly again seen.": "c+ f-",
    "No effusion, mild edema in one or both lungs.": "e+ f-",
    "No effusion, edema is likely.": "e? f-",
    "No effusion, edema may be present.": "e? f-",
    "No effusion, edema, atelectasis is seen.": "e- f- a-",
    "No effusion, edema and atelectasis are seen.": "e- f- a-",
    "No effusion, edema or atelectasis has developed.": "e- f- a-",
    "No effusion, edema or atelectasis is again seen.": "e- f- a-",
    "No effusion, edema or atelectasis remains.": "e- f- a-",
    "No effusion, edema or atelectasis can be seen.": "e- f- a-",
    "No effusion is seen, atelectasis at the bases.": "f- a+",
    "Negative for effusion, positive for edema.": "e+ f-",
    "No effusion, edema developed overnight.": "e+ f-",
    "No effusion, edema present.": "e+ f-",
    "No effusion, edema or atelectasis present.": "e- f- a-",
    "No large, layering effusion is seen.": "f-",
    "No focal or diffuse, patchy edema is seen.": "e-",
    "No effusion, edema that is new.": "e- f-",
    # Fields
    "Edema (no) Effusion (yes)": "e- f+",
    "Edema? No Effusion? Yes": "e- f+",
    "Edema no, effusion yes": "e- f+",
    "Edema - no, mild cardiomegaly": "e- c+",
    "Edema - no\nEffusion - yes": "e- f+",
    "Cardiomegaly - no edema - no effusion": "e- c+ f-",
    "Effusion - small, no edema": "e- f+",
    "Cardiomegaly - no change": "c+",
    "Edema: no pleural effusion: yes": "e- f+",
    "Edema: no Left effusion: yes": "e- f+",
    "Edema: no left effusion: yes": "e- f+",
    "Edema: no Pneumothorax: yes": "e-",
    "Pleura: no effusion Cardiomegaly: yes": "c+ f-",
    "Pleura: small effusion, edema: none": "e- f+",
    "Edema: no, effusion, atelectasis: none": "e- f- a-",
    "No effusion, edema: yes": "e+ f-",
    "Edema = no Effusion = yes": "e- f+",
    "At 10:30 no edema, at 11:30 no effusion": "e- f-",
    "Effusion: 0.5 cm": "f+",
}


@pytest.mark.parametrize("text", SENTENCES)
def test_sentences(text):
    assert labels(text) == SENTENCES[text]


VALUES = dict.fromkeys(["yes", "present", "mild", "small", "1", "TRUE", "unchanged"], "+")
VALUES |= dict.fromkeys(["no", "none", "not seen", "absent", "negative", "0", "false", "resolved", "no evidence"], "-")
VALUES |= dict.fromkeys(["possible", "likely", "maybe", "cannot be safely excluded", "?", "n/a"], "?")


@given(
    st.lists(st.sampled_from(list(VALUES)), min_size=4, max_size=4),
    st.sampled_from([" ", "\t", " | ", ", ", " / ", "; ", "\n"]),
    st.sampled_from([str, str.lower, str.upper, str.title]),
)
def test_each_field_keeps_its_value(values, separator, case):
    names = ["Edema", "Cardiomegaly", "Pleural effusion", "Atelectasis"]
    text = case(separator.join(f"{name}: {value}" for name, value in zip(names, values, strict=True)))
    assert labels(text) == " ".join(name + VALUES[value] for name, value in zip(LEXICON, values, strict=True))


@pytest.mark.parametrize("mark", [" - ", "- ", " – ", "—", " -- "])
@pytest.mark.parametrize("separator", [" ", ", ", " | ", "\n"])
def test_a_dash_may_end_a_name(mark, separator):
    text = separator.join(["Edema:no", "Cardiomegaly:yes", "Pleural effusion:possible", "Atelectasis:none"])
    assert labels(text.replace(":", mark)) == "e- c+ f? a-"


def test_a_part_keeps_its_own_state():
    texts = ["Heart: not enlarged Effusion: yes", "Heart: stable Hila: enlarged", "Effusion: no Heart Size: enlarged"]
    texts += ["effusion: no heart enlarged: yes"]
    found = helpers.label_reports(texts)[["heart_size", "pleural_fluid"]].fillna(9)
    assert found.to_numpy().tolist() == [[0, 1], [9, 9], [1, 0], [1, 0]]
