"""Shows `label_reports` and `find_mentions`."""

import helpers

reports = ["No pneumothorax, but a small effusion.", "The heart is not enlarged. Cannot exclude congestion."]

labels = helpers.label_reports(reports)
assert labels.pleural_fluid[0] == 1  # present
assert labels.heart_size[1] == 0  # denied
assert labels.congestion[1] == -1  # uncertain

print(helpers.medical.find_mentions(reports))  # the phrase, cue and sentence behind each label
