"""Synthetic shortcuts to put on real photos. Each is a function from a photo and a random generator to a new photo."""

import io
from functools import cache, wraps

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torchvision.transforms import functional

from helpers.data import load_images

SIZE = 128


def square(images):
    return [functional.center_crop(functional.resize(x, SIZE), SIZE) for x in load_images(images)]


def planted(photo, shortcuts, seed):
    """A shortcut looks the same whichever others are there."""
    for shortcut in shortcuts:
        photo = shortcut(photo, np.random.default_rng([seed, *shortcut.__name__.encode()]))
    return photo


# Marks


def mark(draw_it):
    @wraps(draw_it)
    def stamp(photo, rng):
        picture = photo.copy()
        draw_it(ImageDraw.Draw(picture, "RGBA"), rng)
        return picture

    return stamp


@mark
def watermark(draw, rng):
    draw.text((rng.integers(4, 30), rng.integers(96, 106)), "SAMPLE", (255, 255, 255, 220), ImageFont.load_default(20))


@mark
def sticker(draw, rng):
    left, top = rng.integers(6, SIZE - 26, 2)
    draw.rectangle((left, top, left + 20, top + 20), (235, 30, 215, 255))


@mark
def ruler(draw, rng):
    top = rng.integers(70, 112)
    draw.line((14, top, 114, top), (255, 255, 255, 255), 2)
    for left in range(14, 115, 5):
        draw.line((left, top, left, top + 7), (255, 255, 255, 255), 1)


@mark
def initials(draw, rng):
    text = "".join(rng.choice(list("KLMRW"), 2)) + " (c)"
    draw.text((rng.integers(50, 68), rng.integers(4, 100)), text, (240, 20, 20, 255), ImageFont.load_default(18))


@mark
def crosshair(draw, rng):
    x, y = rng.integers(28, SIZE - 28, 2)
    for line in ((x - 22, y, x + 22, y), (x, y - 22, x, y + 22)):
        draw.line(line, (250, 250, 60, 255), 2)


@mark
def ring(draw, rng):
    left, top = rng.integers(8, SIZE - 40, 2)
    draw.ellipse((left, top, left + 32, top + 32), outline=(30, 220, 240, 255), width=3)


# Textures laid over the picture


@cache
def _swatches(folder):
    return square(load_images(folder).shuffled()[:60])


def _swatch(folder, rng):
    swatches = _swatches(folder)
    return swatches[rng.integers(len(swatches))]


def stripes(photo, rng):
    rows, columns = np.indices((SIZE, SIZE))
    wave = np.sin((rows + columns) / rng.uniform(1.5, 2.5) + rng.uniform(0, 6))
    return Image.blend(photo, Image.fromarray(np.uint8(127 + 127 * wave)).convert("RGB"), 0.2)


def cobwebs(photo, rng):
    return Image.blend(photo, _swatch("dtd/images/cobwebbed", rng), 0.35)


def chequers(photo, rng):
    return Image.blend(photo, _swatch("dtd/images/chequered", rng), 0.25)


def scan_lines(photo, rng):
    lined = np.array(photo, float)
    lined[rng.integers(4) :: 4] *= rng.uniform(0.55, 0.7)
    return Image.fromarray(lined.astype(np.uint8))


def grain(photo, rng):
    noisy = np.asarray(photo) + rng.normal(0, rng.uniform(12, 20), (SIZE, SIZE, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


# Colour casts


def warm(photo, rng):
    return Image.blend(photo, Image.new("RGB", photo.size, (255, 140, 0)), rng.uniform(0.2, 0.3))


def green(photo, rng):
    tinted = np.asarray(photo) * [0.7, rng.uniform(1.05, 1.2), 0.75]
    return Image.fromarray(tinted.clip(0, 255).astype(np.uint8))


def faded(photo, rng):
    return Image.blend(photo, photo.convert("L").convert("RGB"), rng.uniform(0.7, 0.9))


# Blur


def defocus(photo, rng):
    return photo.filter(ImageFilter.GaussianBlur(rng.uniform(1.2, 1.8)))


def motion(photo, rng):
    return photo.filter(ImageFilter.BoxBlur((rng.uniform(2, 3), 0)))


def pixelated(photo, rng):
    side = int(rng.integers(44, 58))
    return photo.resize((side, side), Image.Resampling.BOX).resize(photo.size, Image.Resampling.NEAREST)


# Backgrounds: all but an oval in the middle is replaced.


def _behind(photo, background):
    oval = Image.new("L", photo.size)
    ImageDraw.Draw(oval).ellipse((12, 12, SIZE - 12, SIZE - 12), 255)
    return Image.composite(photo, background, oval.filter(ImageFilter.GaussianBlur(2)))


def on_bubbles(photo, rng):
    return _behind(photo, _swatch("dtd/images/bubbly", rng))


def on_cracks(photo, rng):
    return _behind(photo, _swatch("dtd/images/cracked", rng))


# Compression


def jpeg(photo, rng):
    photo.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(8, 14)))
    return Image.open(file).convert("RGB")


KINDS = {
    "mark": [watermark, sticker, ruler, initials, crosshair, ring],
    "texture": [stripes, cobwebs, chequers, scan_lines, grain],
    "colour": [warm, green, faded],
    "blur": [defocus, motion, pixelated],
    "background": [on_bubbles, on_cracks],
    "compression": [jpeg],
}
