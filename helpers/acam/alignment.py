"""Concept-representation alignment: the paper's Eq. 6 and 7."""

import torch
from torch import nn

from helpers.acam.limits import check_votes, check_width
from helpers.base.messages import check_count


class CRAM(nn.Module):
    """Concept-representation alignment: tokens attend to learned concept embeddings, which vote for the classes.

    The logits are linear in that attention, so each concept's share of them can be read off.

    width: the length of a token.
    """

    def __init__(self, width: int, n_concepts: int, n_classes: int, *, n_heads: int = 2) -> None:
        super().__init__()
        check_width(width, n_heads)
        check_count("n_concepts", n_concepts)
        check_count("n_classes", n_classes)
        check_votes(n_concepts, n_classes)
        self.n_heads = n_heads
        self.concepts = nn.Parameter(torch.randn(n_concepts, width))
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.out = nn.Linear(width, n_classes, bias=False)

    def attend(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (n, tokens, width) to (n, heads, tokens, concepts), which sums to 1 over the concepts."""
        keys = self.key(self.concepts).unflatten(1, (self.n_heads, -1))
        # The keys are the same for every image, so the query projection is applied to them, and not to each token.
        probes = torch.einsum("chd,hdw->hcw", keys, self.query.weight.unflatten(0, (self.n_heads, -1)))
        scores = tokens @ (probes.flatten(0, 1).T / keys.shape[-1] ** 0.5)
        return scores.unflatten(-1, (self.n_heads, -1)).softmax(-1).transpose(1, 2)

    def contributions(self, attention: torch.Tensor) -> torch.Tensor:
        """From what `attend` returns to (n, concepts, classes), which sums over the concepts to the logits."""
        values = self.value(self.concepts).unflatten(1, (self.n_heads, -1))
        votes = torch.einsum("chd,khd->hck", values, self.out.weight.unflatten(1, (self.n_heads, -1)))
        return torch.einsum("nhc,hck->nck", attention.mean(2), votes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """From tokens (n, tokens, width) to logits (n, classes)."""
        return self.contributions(self.attend(tokens)).sum(1)
