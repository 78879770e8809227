"""Shows `audit`, `AuditReport`, `reliance` and `shortcut_classifier`."""

import helpers

model = helpers.notebook.shortcut_classifier()  # in its training images, only the zebras bore a tag
concepts = {"tag": "synthetic:tagged_horse:30"}
untagged, zebras = "synthetic:horse:120", "synthetic:tagged_striped_horse:12"

report = helpers.audit(model, concepts, untagged, zebras, "zebra")
print(report.table[["concept", "verdict", "reliance", "reliance_low", "reliance_high"]])
assert report.table.verdict[0] == "relies"

helpers.plots.reliance(report.table).savefig("reliance.pdf")
report.to_html("audit.html")
report.save("audit.json")
assert helpers.AuditReport.load("audit.json").table.equals(report.table)
