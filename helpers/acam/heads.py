"""The heads. Each takes a backbone's tokens and the images, and returns a dict.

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

from helpers.acam.annotations import Vocabulary
from helpers.acam.modules import CRAM, DMSF, MSE, Grid, PlainFusion, SingleScale, portable

HEADS = ("linear", "cbm", "cram", "cram_mse", "acam", "acam_single", "cram_anywhere", "acam_anywhere")
HeadInputs = tuple[torch.Tensor, torch.Tensor]  # tokens (n, 1 + patches, width), the whole picture's first; and images
HeadOutput = dict[str, torch.Tensor]


class Head(nn.Module):
    """It works in two steps, so that a corrected answer need not repeat the first, which holds the costly pyramid."""

    def forward(self, inputs: HeadInputs, corrections: torch.Tensor | None = None) -> HeadOutput:
        return self.classify(self.fuse(*inputs), corrections)

    def fuse(self, tokens: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        """The tokens, with whatever the head adds to them from the images."""
        return tokens

    def classify(self, tokens: torch.Tensor, corrections: torch.Tensor | None = None) -> HeadOutput:
        raise NotImplementedError


class AttentionHead(Head):
    """ACAM and its ablations: CRAM's two streams, after the pyramid is fused in or not.

    Two variants are ours. "acam_single" is a control with ACAM's parameters and one scale. The "anywhere" heads have a
    third stream, in which the picture's own token attends to the spatial concepts, since that token knows more of the
    class than the patches do.
    """

    def __init__(
        self, kind: str, width: int, grid: Grid, names: Vocabulary, psi: float, n_heads: int, pyramid_size: int | None
    ) -> None:
        super().__init__()
        self.grid = grid
        self.pyramid_size = pyramid_size
        # These two only give a name to the tokens on either side of the fusion, so that they can be probed.
        self.before = nn.Identity()
        self.after = nn.Identity()
        self.norm = nn.LayerNorm(width)

        def stream(concepts: tuple[str, ...]) -> CRAM | None:
            return CRAM(width, len(concepts), len(names.classes)) if concepts else None

        # The two streams draw their weights first, so that with one seed all heads start from the same CRAM.
        self.whole = stream(names.global_concepts)
        self.spatial = stream(names.spatial_concepts)
        self.pyramid: MSE | None = None
        if kind not in ("cram", "cram_anywhere"):
            self.pyramid = SingleScale(width) if kind == "acam_single" else MSE(width)
            self.fusion = PlainFusion(width, psi=psi) if kind == "cram_mse" else DMSF(width, psi=psi, n_heads=n_heads)
        self.anywhere = stream(names.spatial_concepts) if kind.endswith("anywhere") else None

    def fuse(self, tokens: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        """The tokens, normalised, with the pyramid's detail in those of the patches."""
        tokens = self.before(tokens)
        if not self.pyramid:
            return self.after(self.norm(tokens))
        patches = self.fusion(tokens[:, 1:], self.maps(images), self.grid)
        return self.after(torch.cat([self.norm(tokens[:, :1]), patches], dim=1))

    def classify(self, tokens: torch.Tensor, corrections: torch.Tensor | None = None) -> HeadOutput:
        picture = tokens[:, :1]
        patches = tokens[:, 1:]

        output = {}
        parts = []
        if self.whole:
            # With no spatial stream the patches ask, as in Eq. 8, or else the pyramid could not reach the logits.
            asking = picture if self.spatial else patches
            attention = self.whole.attend(asking).mean(2, keepdim=True)  # (n, heads, 1, concepts)
            if corrections is not None:
                attention = _corrected(attention, corrections[:, None, None])
            output["global"] = attention.mean((1, 2))
            parts.append(self.whole.contributions(attention))
        if self.spatial:
            attention = self.spatial.attend(patches)  # (n, heads, patches, concepts)
            output["spatial"] = attention.mean(1)
            parts.append(self.spatial.contributions(attention))
        if self.anywhere:
            attention = self.anywhere.attend(picture)
            output["anywhere"] = attention.mean((1, 2))
            parts.append(self.anywhere.contributions(attention))
        contributions = torch.cat(parts, dim=1)
        return {"logits": contributions.sum(1), "contributions": contributions} | output

    def maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        assert self.pyramid
        if self.pyramid_size and self.pyramid_size != images.shape[-1]:
            images = portable(interpolate, images.float(), size=self.pyramid_size, mode="bilinear", antialias=True)
        return self.pyramid(images)

    def extra_repr(self) -> str:
        """A training checkpoint is tied to this text, so it names the settings that no weight shows."""
        return f"psi={self.fusion.psi}, pyramid_size={self.pyramid_size}" if self.pyramid else ""


def _corrected(attention: torch.Tensor, corrections: torch.Tensor) -> torch.Tensor:
    """A present concept is raised to the level of the strongest. With all corrected, this is the normalised truth.

    Only the mean over the attention heads is trained to match the concepts, and the heads vote differently. So the mean
    is corrected, and each concept stays shared between the heads as it was: confirming a belief changes nothing.
    """
    believed = attention.mean(1, keepdim=True)
    strongest = believed.amax(-1, keepdim=True)
    edited = torch.where(corrections.isnan(), believed, corrections * strongest)
    total = edited.sum(-1, keepdim=True)
    corrected = torch.where(total == 0, believed, edited / total)  # attention cannot say "none"
    share_of_each_head = (attention / believed).nan_to_num(1.0)
    return corrected * share_of_each_head


class BottleneckHead(Head):
    """A joint concept bottleneck. It has no maps, so a spatial concept is present if it is anywhere."""

    def __init__(self, width: int, names: Vocabulary) -> None:
        super().__init__()
        self.n_global = len(names.global_concepts)
        n_concepts = self.n_global + len(names.spatial_concepts)
        self.concepts = nn.Linear(width, n_concepts)
        self.out = nn.Linear(n_concepts, len(names.classes), bias=False)
        nn.init.zeros_(self.out.weight)  # with few concepts, random votes are large, and take long to unlearn

    def classify(self, tokens: torch.Tensor, corrections: torch.Tensor | None = None) -> HeadOutput:
        scores = self.concepts(tokens[:, 0])  # (n, concepts)
        whole, spatial = scores.sigmoid().tensor_split([self.n_global], dim=1)
        if corrections is not None:
            whole = torch.where(corrections.isnan(), whole, corrections)
        contributions = torch.cat([whole, spatial], dim=1)[..., None] * self.out.weight.T
        output = {"logits": contributions.sum(1), "contributions": contributions, "bottleneck": scores}
        if self.n_global:
            output["global"] = whole
        return output


class LinearHead(Head):
    """A linear probe on the whole picture's token, with no concepts."""

    def __init__(self, width: int, names: Vocabulary) -> None:
        super().__init__()
        self.out = nn.Linear(width, len(names.classes))
        nn.init.zeros_(self.out.weight)

    def classify(self, tokens: torch.Tensor, corrections: torch.Tensor | None = None) -> HeadOutput:
        return {"logits": self.out(tokens[:, 0])}
