"""Shows `pairs`."""

from PIL import ImageDraw

import helpers

clean = list(helpers.data.load_images("synthetic:random:20"))
stamped = [image.copy() for image in clean]
for image in stamped:
    ImageDraw.Draw(image).rectangle((20, 20, 70, 50), fill="magenta")

concepts = {"stamp": helpers.data.pairs(stamped, clean)}  # give these to helpers.audit
assert len(concepts["stamp"]) == 20
