# The full pyramid and its single-scale control, on the smallest ViT of the paper's family, with two blocks tuned.
# Paired over 515 test photos and three seeds, it can detect about 1 point of Px. TPR, where the paper's lead over
# CRAM is 1.7 on ViT-Base and 3.7 on ViT-Large. In accuracy it can detect about 2 points, so the paper's 1 may go unseen.
dataset: cub
n_classes: 20
backbone: vit_small_patch16_224.augreg_in21k_ft_in1k
image_size: 192  # a quarter cheaper than the backbone's own 224, which brings the run under two hours
pyramid_size: null
epochs: 12
learning_rate: 7e-4
tuned_blocks: 2
tuning_epochs: 3
heads: [linear, cbm, cram, acam_single, acam]
n_seeds: 3
