"""Non-negative matrix factorisation of a layer's positions, as in CRAFT (Fel et al., 2023).

Each position is a sum of a few patterns, in amounts that are never negative. Amounts and patterns are improved in
turn, a row at a time. That runs on any device, and gives a position the same amounts whatever batch it is in.
"""

from dataclasses import dataclass

import numpy as np
import torch

N_ROUNDS, N_SWEEPS = 50, 25


@dataclass(frozen=True)
class Factors:
    """A signed layer, such as a transformer's, has a `centre`. What lies above and below it count as two channels."""

    parts: torch.Tensor  # (concepts, channels, or twice as many)
    centre: torch.Tensor | None

    @property
    def patterns(self) -> torch.Tensor:
        """What one unit of each concept adds to a position."""
        return self.parts if self.centre is None else torch.sub(*self.parts.chunk(2, 1))

    def amounts(self, images: torch.Tensor) -> torch.Tensor:
        """From (images, positions, channels) to (images, positions, concepts), by non-negative least squares."""
        fits = torch.cat([_unsigned(some, self.centre) @ self.parts.T for some in images.split(16)])
        gram, columns = self.parts @ self.parts.T, fits.flatten(0, 1).T.contiguous()
        amounts = torch.zeros_like(columns)
        for _ in range(N_SWEEPS):
            _improve(amounts, gram, columns)
        return amounts.T.reshape(fits.shape)


def factorise(rows: torch.Tensor, n_concepts: int, centre: torch.Tensor | None, rng: np.random.Generator) -> Factors:
    """`rows` is (positions, channels)."""
    x = _unsigned(rows, centre)
    sizes = x.norm(dim=1, keepdim=True).clamp(min=1e-12)
    x = x * (sizes.quantile(0.99) / sizes).clamp(max=1)  # a few huge tokens would each take a concept
    parts = x[rng.choice(len(x), n_concepts, replace=False)] + x.mean(0)
    amounts = x.new_zeros(n_concepts, len(x))
    for _ in range(N_ROUNDS):
        _improve(amounts, parts @ parts.T, parts @ x.T, sweeps=2)
        _improve(parts, amounts @ amounts.T, amounts @ x, sweeps=2)
    return Factors(torch.nn.functional.normalize(parts), centre)


def _unsigned(values: torch.Tensor, centre: torch.Tensor | None) -> torch.Tensor:
    return values if centre is None else torch.cat([values - centre, centre - values], -1).relu_()


def _improve(rows: torch.Tensor, gram: torch.Tensor, fits: torch.Tensor, sweeps: int = 1) -> None:
    """In place, give each row the best value that the others allow."""
    scales = gram.diagonal()[:, None].clamp(min=1e-20)
    gram, fits = gram / scales, fits / scales
    for _ in range(sweeps):
        for row, own_gram, fit in zip(rows, gram, fits, strict=True):
            row.add_(fit - own_gram @ rows).relu_()
