"""What a layer's positions look like in random images."""

from dataclasses import dataclass

import torch

from helpers.network.geometry import Geometry

SHRINKAGE = 0.1  # of the covariance, towards its mean variance
MAX_CHANNELS = 8192


def positions(values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """(images, positions, channels), without the CLS token or registers."""
    return geometry.by_position(values)[:, geometry.n_prefix :].float()


@dataclass(frozen=True)
class Background:
    """In whitened coordinates, random images' positions have mean zero and about unit spread in every direction."""

    mean: torch.Tensor  # (positions, channels): padding and position embeddings give each place its own
    whitening: torch.Tensor
    colouring: torch.Tensor  # its inverse
    shifts: torch.Tensor  # (1 + resamples, channels): how far the whitened mean moves in each

    def whiten(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) @ self.whitening


class Moments:
    """Sums over the random images, as they stream by."""

    def __init__(self, first: torch.Tensor, layer: str) -> None:
        if (width := first.shape[2]) > MAX_CHANNELS:
            raise ValueError(
                f"Layer {layer!r} has {width:,} channels, and the limit is {MAX_CHANNELS:,}. Choose another."
            )
        self._layer, self._centre = layer, first.mean(0)  # sums of uncentred values would lose their digits
        self._total, self._squares = torch.zeros_like(self._centre), first.new_zeros(width, width)
        self._image_means: list[torch.Tensor] = []

    def add(self, values: torch.Tensor) -> None:
        centred = values - self._centre
        self._total += centred.sum(0)
        self._squares.addmm_(centred.flatten(0, 1).T, centred.flatten(0, 1))
        self._image_means.append(centred.mean(1))

    def background(self, weights: torch.Tensor) -> Background:
        """`weights` is (1 + resamples, images)."""
        image_means, n_positions = torch.cat(self._image_means), len(self._total)
        n, offset = len(image_means), self._total.cpu().double() / len(image_means)
        covariance = (self._squares.cpu().double() - n * offset.T @ offset) / ((n - 1) * n_positions)
        variance = covariance.diagonal().mean()
        if not variance > 0:
            raise ValueError(f"Layer {self._layer!r} is the same for all the random images. Choose another.")
        # A position's own mean is noisy, so it is drawn towards the common one by the share of it that is noise.
        own = self._centre.cpu().double() + offset
        common = own.mean(0)
        trust = (1 - variance / n / (own - common).square().mean().clamp(min=1e-300)).clamp(min=0)
        covariance *= 1 - SHRINKAGE
        covariance.diagonal().add_(SHRINKAGE * variance)
        factor = torch.linalg.cholesky(covariance).T.float()
        whitening = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=True).to(image_means)
        means = (weights / weights.sum(1, keepdim=True)).to(image_means) @ image_means @ whitening
        mean = (common + trust * (own - common)).to(image_means)
        return Background(mean, whitening, factor.to(image_means), means - means[0])
