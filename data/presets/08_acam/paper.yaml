# Needs: conceptbook fetch cub, and a GPU. data/sweeps/acam_table1.yaml has the other data sets and backbones.
dataset: cub
image_size: 224
pyramid_size: null
fine_tune: true
concept_weight: 1
epochs: 50
warmup_epochs: 10
learning_rate: 5e-5
dtype: float16
backbone: vit_large_patch16_224.augreg_in21k_ft_in1k
heads: [cbm, cram, acam]
n_seeds: 3
patience: 10  # the paper stops early, but does not say when
workers: 8
