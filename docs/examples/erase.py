"""Shows `erase` and `check_erasure`."""

import helpers
from helpers.data import load_images

model = helpers.notebook.shortcut_classifier()  # it calls whatever bears a tag a zebra
tagged, untagged = load_images("synthetic:tagged_horse:100"), load_images("synthetic:horse:100")
repaired = helpers.erase(model, tagged[:60], untagged[:60], share=0)

inputs = {"zebra": "synthetic:tagged_striped_horse:12", "dalmatian": "synthetic:spotted_horse:12"}
checked = helpers.check_erasure(model, repaired, tagged[60:], untagged[60:], inputs)  # on images that erase never saw
print(checked.accuracy, checked.reliance, checked.probes, sep="\n")
