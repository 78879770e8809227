"""Procedural patterns: each draws where the ink lies, from 0 to 1, on a square of `SIZE` pixels."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

SIZE = 224
Rng = np.random.Generator
Pattern = Callable[[Rng, float], np.ndarray]  # the second argument is the period, in pixels


def noise(rng: Rng, cells: int) -> np.ndarray:
    """Smooth noise of about unit variance, with `cells` bumps across."""
    coarse = Image.fromarray(rng.standard_normal((cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _axes(rng: Rng, period: float, angle: float | None = None, warp: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
    """Rotated, gently bent coordinates, in periods."""
    angle = rng.uniform(0, np.pi) if angle is None else angle
    y, x = np.indices((SIZE, SIZE), np.float32) / np.float32(period)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    bend = warp * rng.uniform(0.3, 1)
    u = x * cos + y * sin + bend * noise(rng, 5) + rng.random()
    return u, y * cos - x * sin + bend * noise(rng, 5) + rng.random()


def _ink(depth: np.ndarray, period: float) -> np.ndarray:
    """Ink where `depth`, in periods, is positive, with an edge one pixel soft."""
    return np.clip(0.5 + depth * period, 0, 1)


def _from_centre(u: np.ndarray) -> np.ndarray:
    return np.abs(u - np.floor(u) - 0.5)


def striped(rng: Rng, period: float, angle: float | None = None, warp: float = 0.4) -> np.ndarray:
    u, _ = _axes(rng, period, angle, warp)
    return _ink(rng.uniform(0.2, 0.3) - _from_centre(u), period)


def zigzagged(rng: Rng, period: float) -> np.ndarray:
    u, v = _axes(rng, period, warp=0.05)
    width = rng.uniform(1.2, 2)
    return _ink(0.25 - _from_centre(u + width * _from_centre(v / width)), period)


def dotted(rng: Rng, period: float) -> np.ndarray:
    u, v = _axes(rng, period, warp=0.1)
    return _ink(rng.uniform(0.16, 0.32) - np.hypot(_from_centre(u + np.floor(v) / 2), _from_centre(v)), period)


def chequered(rng: Rng, period: float) -> np.ndarray:
    u, v = (0.25 - _from_centre(axis / 2) for axis in _axes(rng, period, warp=0.1))
    return _ink(np.sign(u * v) * 2 * np.minimum(np.abs(u), np.abs(v)), period)


def cracked(rng: Rng, period: float) -> np.ndarray:
    seeds = KDTree(rng.uniform(0, SIZE / 2, (int((SIZE / period) ** 2 / 2) + 4, 2)))
    distance, _ = seeds.query(np.indices((SIZE // 2, SIZE // 2)).reshape(2, -1).T, k=2)
    gap = Image.fromarray((distance[:, 1] - distance[:, 0]).reshape(SIZE // 2, -1).astype(np.float32))
    return np.clip(rng.uniform(1.2, 2) - np.asarray(gap.resize((SIZE, SIZE), Image.Resampling.BILINEAR)), 0, 1)


def marbled(rng: Rng, period: float) -> np.ndarray:
    u, _ = _axes(rng, 4 * period, warp=1)
    return np.sin(np.pi * (u + 0.2 * noise(rng, 12) + 0.05 * noise(rng, 40))) ** 2


def spots(rng: Rng, period: float) -> np.ndarray:
    """Irregular blots, as on a coat."""
    return np.clip(0.5 + 5 * (noise(rng, int(2 * SIZE / period)) - rng.uniform(0.6, 0.9)), 0, 1)


TEXTURES: dict[str, Pattern] = {
    pattern.__name__: pattern for pattern in (striped, dotted, zigzagged, chequered, cracked, marbled)
}
