"""Shows `erase` and `check_erasure`."""

from PIL import ImageDraw

import helpers

model = helpers.notebook.shortcut_classifier()  # it calls whatever bears a tag a zebra
repaired = helpers.erase(model, "synthetic:tagged_horse:60", "synthetic:horse:60", share=0)

horses = list(helpers.data.load_images("synthetic:horse:160"))[60:]  # images that erase never saw
tagged = [image.copy() for image in horses[:30]]
for i, image in enumerate(tagged):
    ImageDraw.Draw(image).rectangle((10 + 5 * i, 20, 58 + 5 * i, 50), fill=(235, 30, 215))

inputs = {"dalmatian": {"tagged": tagged[24:], "clean": "synthetic:spotted_horse:12"}}
checked = helpers.check_erasure(model, repaired, helpers.data.pairs(tagged[:24], horses[:24]), horses[30:], inputs)
print(checked.accuracy, checked.reliance, checked.probes, sep="\n")  # a tag no longer makes a zebra
