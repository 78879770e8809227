"""The heads. Each takes tokens and images, and returns a dict.

logits: (n, classes).
global: (n, global concepts), attention or, for a bottleneck, probabilities.
spatial: (n, patches, spatial concepts), attention.
anywhere: (n, spatial concepts), the whole picture's attention.
contributions: (n, concepts of each of those three in turn, classes), which sums to the logits.

A head leaves out what it does not have. `corrections` is (n, global concepts): 1, 0, or NaN to leave one as it is.
"""

import torch
from torch import nn
from torch.nn.functional import interpolate

from helpers.acam.alignment import CRAM
from helpers.acam.apple import portable
from helpers.acam.data.annotated import Vocabulary
from helpers.acam.fusion import DMSF, Grid, PlainFusion
from helpers.acam.pyramid import MSE, SingleScale

HEADS = ("linear", "cbm", "cram", "cram_mse", "acam", "acam_single", "cram_anywhere", "acam_anywhere")
Output = dict[str, torch.Tensor]
Inputs = tuple[torch.Tensor, torch.Tensor]  # tokens (n, 1 + patches, width), the first for the whole image; and images


class LinearHead(nn.Module):
    def __init__(self, width: int, names: Vocabulary) -> None:
        super().__init__()
        self.out = nn.Linear(width, len(names.classes))
        nn.init.zeros_(self.out.weight)

    def forward(self, inputs: Inputs, corrections: torch.Tensor | None = None) -> Output:
        return {"logits": self.out(inputs[0][:, 0])}


class BottleneckHead(nn.Module):
    """A joint concept bottleneck. It has no maps, so a spatial concept is present if it is anywhere."""

    def __init__(self, width: int, names: Vocabulary) -> None:
        super().__init__()
        self.n_global = len(names.global_concepts)
        self.concepts = nn.Linear(width, self.n_global + len(names.spatial_concepts))
        self.out = nn.Linear(self.concepts.out_features, len(names.classes), bias=False)
        nn.init.zeros_(self.out.weight)  # with few concepts, random votes are large, and take long to unlearn

    def forward(self, inputs: Inputs, corrections: torch.Tensor | None = None) -> Output:
        scores = self.concepts(inputs[0][:, 0])
        whole, placed = scores.sigmoid().tensor_split([self.n_global], 1)
        if corrections is not None:
            whole = whole.where(corrections.isnan(), corrections)
        parts = torch.cat([whole, placed], 1)[..., None] * self.out.weight.T
        return {"logits": parts.sum(1), "contributions": parts, "bottleneck": scores} | (
            {"global": whole} if self.n_global else {}
        )


class AttentionHead(nn.Module):
    """CRAM's two streams, after the pyramid is fused in or not. `before` and `after` are there to be probed.

    Two variants are ours. "acam_single" is a control with ACAM's parameters and one scale. The "anywhere" heads have a
    third stream, in which the picture's own token attends to the spatial concepts, since that token knows more of the
    class than the patches do.
    """

    def __init__(
        self, kind: str, width: int, grid: Grid, names: Vocabulary, psi: float, n_heads: int, pyramid_size: int | None
    ) -> None:
        super().__init__()
        self.grid, self.pyramid_size = grid, pyramid_size
        self.before, self.after, self.norm = nn.Identity(), nn.Identity(), nn.LayerNorm(width)
        self.whole, self.spatial = (
            CRAM(width, len(concepts), len(names.classes)) if concepts else None
            for concepts in (names.global_concepts, names.spatial_concepts)
        )
        # Last, so that with one seed the heads start from the same CRAM.
        encoder = SingleScale if kind == "acam_single" else MSE
        self.pyramid = None if kind in ("cram", "cram_anywhere") else encoder(width)
        if self.pyramid:
            self.fusion = PlainFusion(width, psi=psi) if kind == "cram_mse" else DMSF(width, psi=psi, n_heads=n_heads)
        has_third = kind.endswith("anywhere") and names.spatial_concepts
        self.anywhere = CRAM(width, len(names.spatial_concepts), len(names.classes)) if has_third else None

    def extra_repr(self) -> str:
        """A training checkpoint is tied to this text, so it names the settings that no weight shows."""
        return f"psi={self.fusion.psi}, pyramid_size={self.pyramid_size}" if self.pyramid else ""

    def maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        assert self.pyramid
        if self.pyramid_size and self.pyramid_size != images.shape[-1]:
            images = portable(interpolate, images.float(), size=self.pyramid_size, mode="bilinear", antialias=True)
        return self.pyramid(images)

    def forward(self, inputs: Inputs, corrections: torch.Tensor | None = None) -> Output:
        tokens = self.before(inputs[0])
        if self.pyramid:
            patches = self.fusion(tokens[:, 1:], self.maps(inputs[1]), self.grid)
            tokens = self.after(torch.cat([self.norm(tokens[:, :1]), patches], 1))
        else:
            tokens = self.after(self.norm(tokens))
        output, parts = {}, []
        if self.whole:
            # With no spatial stream the patches ask, as in Eq. 8, or else the pyramid could not reach the logits.
            attention = self.whole.attend(tokens[:, :1] if self.spatial else tokens[:, 1:]).mean(2, keepdim=True)
            attention = attention if corrections is None else _corrected(attention, corrections[:, None, None])
            output["global"] = attention.mean((1, 2))
            parts.append(self.whole.contributions(attention))
        if self.spatial:
            attention = self.spatial.attend(tokens[:, 1:])
            output["spatial"] = attention.mean(1)
            parts.append(self.spatial.contributions(attention))
        if self.anywhere:
            attention = self.anywhere.attend(tokens[:, :1])
            output["anywhere"] = attention.mean((1, 2))
            parts.append(self.anywhere.contributions(attention))
        contributions = torch.cat(parts, 1)
        return {"logits": contributions.sum(1), "contributions": contributions} | output


def _corrected(attention: torch.Tensor, corrections: torch.Tensor) -> torch.Tensor:
    """A present concept is raised to the level of the strongest. With all corrected, this is the normalised truth.

    Only the mean over the attention heads is trained to match the concepts, and the heads vote differently. So the mean
    is corrected, and each concept stays shared between the heads as it was: confirming a belief changes nothing.
    """
    old = attention.mean(1, keepdim=True)
    new = old.where(corrections.isnan(), corrections * old.amax(-1, keepdim=True))
    total = new.sum(-1, keepdim=True)
    new = old.where(total == 0, new / total)  # attention cannot say "none"
    return new * (attention / old).nan_to_num(1.0)
