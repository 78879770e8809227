"""Synthetic chest phantoms: drawings with planted signs, and generated reports. They are not medical images."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit

from helpers.base.randomness import Stream
from helpers.data.synthetic import SIZE, Rng, noise

# Each sign's prevalence, and the words for it.
SIGNS = {
    "heart_size": (0.3, ["cardiomegaly", "cardiac enlargement"]),
    "pleural_fluid": (0.3, ["pleural effusion", "pleural fluid"]),
    "congestion": (0.25, ["vascular congestion", "pulmonary congestion"]),
    "interstitial_edema": (0.2, ["interstitial edema", "interstitial pulmonary edema"]),
    "air_bronchogram": (0.25, ["consolidation containing air bronchograms"]),
    "hilar_opacity": (0.03, ["perihilar opacity"]),
}
# The diagnoses that a classifier is trained on, and the signs that cause them.
CAUSES = {
    "Cardiomegaly": ["heart_size"],
    "Effusion": ["pleural_fluid"],
    "Edema": ["congestion", "interstitial_edema"],
    "Pneumonia": ["air_bronchogram"],
}
_PRESENT = ["There is {}.", "Findings consistent with {}.", "No change in {}.", "No pneumothorax, but {} persists."]
_ABSENT = [
    "No {}.",
    "There is no pneumothorax or {}.",
    "The previous {} has resolved.",
    "Lungs without evidence of {}.",
]
_UNSURE = ["Cannot exclude {}.", "Possible {}."]
_Y, _X = np.array(np.meshgrid(np.linspace(0, 1, SIZE), np.linspace(-0.5, 0.5, SIZE), indexing="ij"), np.float32)


def render_phantoms(n: int) -> tuple[list[Image.Image], pd.DataFrame, pd.DataFrame]:
    """Images, their table with the planted signs, and their labels. Every fifth patient has two images."""
    images, rows = [], []
    for patient in range(n):
        rng = np.random.default_rng([patient, Stream.PHANTOMS])
        build = rng.uniform(0.92, 1.08, 2)
        signs = {name: bool(rng.random() < share) for name, (share, _) in SIGNS.items()}
        for _ in range(1 + (patient % 5 == 4)):
            images.append(_draw(rng, build, signs))
            rows.append({"patient": f"phantom {patient}", "report": _report(rng, signs)} | signs)
    table = pd.DataFrame(rows)
    return images, table, pd.DataFrame({finding: table[signs].any(axis=1) for finding, signs in CAUSES.items()})


def _draw(rng: Rng, build: np.ndarray, signs: dict[str, bool]) -> Image.Image:
    x = (_X + rng.uniform(-0.02, 0.02)) / float(build[0])
    y = (_Y + rng.uniform(-0.02, 0.02)) / float(build[1])
    side = np.abs(x)  # the distance from the spine

    def oval(across: np.ndarray, down: np.ndarray, width: float, height: float, sharp: float = 14) -> np.ndarray:
        return expit(sharp * (1 - (across / width) ** 2 - (down / height) ** 2))

    floor = 0.78 + 3 * (side - 0.2) ** 2  # the dome of the diaphragm
    if signs["pleural_fluid"]:  # fluid climbs the chest wall
        wet = x * int(rng.choice([-1, 1])) > -rng.choice([0, 1], p=[0.6, 0.4])
        floor = np.where(wet, rng.uniform(0.58, 0.68) - 0.9 * side**2 + 0.05, floor)
    lungs = oval(side - 0.21, y - 0.62, 0.175, 0.5) * expit(90 * (floor - y))

    # What shades the lungs: vessels that spread from each hilum, and the planted signs.
    from_hilum = np.hypot(side - 0.08, y - 0.45)
    angle = np.arctan2(y - 0.45, side - 0.08)
    vessels = np.cos(7 * angle + 0.7 * noise(rng, 9)) ** 4
    shadow = vessels * (0.5 * np.exp(-from_hilum / 0.25) if signs["congestion"] else 0.2 * np.exp(-from_hilum / 0.1))
    if signs["interstitial_edema"]:
        shadow += 0.3 * np.exp(-6 * noise(rng, 36) ** 2)
    if signs["air_bronchogram"]:
        patch = oval(x - float(rng.choice([-0.23, 0.23])), y - rng.uniform(0.3, 0.5), 0.11, 0.11, 4)
        shadow += 0.55 * patch * (1 - 0.8 * np.cos(5 * angle) ** 40)
    if signs["hilar_opacity"]:
        shadow += 0.5 * oval(side - 0.12, y - 0.43, 0.06, 0.07, 3)

    width = rng.uniform(0.22, 0.27) if signs["heart_size"] else rng.uniform(0.12, 0.16)
    heart = oval(x - 0.04, y - 0.67, width, 0.08 + 0.5 * width)
    body = expit(70 * (0.45 - side)) * expit(50 * (y - 0.06 - 0.5 * side**2))
    ribs = np.sin(np.pi * (11 * (y - 1.2 * (side - 0.15) ** 2) + rng.random())) ** 6 * (side < 0.41) * (y < 0.85)
    image = body * (0.66 - lungs * (1 - heart) * (0.52 - shadow.clip(max=0.55)) + 0.1 * heart + 0.07 * ribs)
    spine = 0.14 * expit(150 * (0.035 - side)) * (1 + 0.2 * np.sin(110 * y))
    image += spine + 0.02 * noise(rng, 6) + 0.01 * noise(rng, 110)
    return Image.fromarray((255 * image.clip(0, 1) ** rng.uniform(0.85, 1.15)).astype(np.uint8)).convert("RGB")


def _report(rng: Rng, signs: dict[str, bool]) -> str:
    """As in real reports, an absent sign often goes unsaid, and the request names one that may not be there."""
    lines = []
    for name, present in signs.items():
        is_unsure = rng.random() < 0.04
        if is_unsure or present or rng.random() < 0.5:
            form = rng.choice(_UNSURE if is_unsure else _PRESENT if present else _ABSENT)
            lines.append(str(form).format(rng.choice(SIGNS[name][1])))
    asked = rng.choice([words[0] for _, words in SIGNS.values()])
    findings = " ".join(rng.permutation(lines)) or "Normal."
    return f"INDICATION: Synthetic patient with {asked} last year.\n\nFINDINGS: {findings}"
