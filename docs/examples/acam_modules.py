"""Shows `MSE`, `DMSF`, `CRAM` and `loss`."""

import torch

from helpers import acam

images = torch.randn(2, 3, 64, 64)
patches = torch.randn(2, 16, 32)  # a backbone's tokens for them: a grid of 4 x 4, and 32 numbers each

maps = acam.MSE(32)(images)  # the images at three scales
assert [level.shape[-1] for level in maps] == [8, 4, 2]

fused = acam.DMSF(32, n_heads=4)(patches, maps, grid=(4, 4))  # each token gathers detail from those maps
assert fused.shape == patches.shape

head = acam.CRAM(32, n_concepts=5, n_classes=3)
contributions = head.contributions(head.attend(fused))  # (2 images, 5 concepts, 3 classes)
assert torch.allclose(contributions.sum(1), head(fused))  # the concepts' votes add up to the logits

output = {"logits": head(fused), "spatial": head.attend(fused).mean(1)}
targets = {"label": torch.tensor([0, 2]), "spatial": torch.eye(5)[torch.randint(5, (2, 16))]}  # a concept a patch
print(acam.loss(output, targets, concept_weight=10))
