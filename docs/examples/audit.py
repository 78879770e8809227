"""Shows `audit`, `AuditReport`, `reliance` and `shortcut_classifier`."""

from PIL import ImageDraw

import helpers

model = helpers.notebook.shortcut_classifier()  # in its training images, only the zebras bore a tag
horses = list(helpers.data.load_images("synthetic:horse:150"))
tagged = [image.copy() for image in horses[:30]]
for i, image in enumerate(tagged):
    ImageDraw.Draw(image).rectangle((10 + 5 * i, 20, 58 + 5 * i, 50), fill=(235, 30, 215))
concepts = {"tag": helpers.data.pairs(tagged, horses[:30])}  # pairs that differ in nothing but the tag

report = helpers.audit(model, concepts, horses[30:], "synthetic:tagged_striped_horse:12", "zebra")
print(report.table[["concept", "verdict", "reliance", "reliance_low", "reliance_high"]])
assert report.table.verdict[0] == "relies"

helpers.plots.reliance(report.table).savefig("reliance.pdf")
helpers.plots.heat_maps(*report.maps("tag"), label="amount of the tag").savefig("where.pdf")
report.to_html("audit.html")
report.save("audit.json")
assert helpers.AuditReport.load("audit.json").table.equals(report.table)
