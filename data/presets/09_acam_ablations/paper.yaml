# Needs: conceptbook fetch cub, and a GPU for days.
dataset: cub
image_size: 224
pyramid_size: null
fine_tune: true
concept_weight: 1
epochs: 50
warmup_epochs: 10
learning_rate: 5e-5
dtype: float16
n_images: null
backbones:
  - vit_base_patch16_224.augreg_in21k_ft_in1k
  - vit_large_patch16_224.augreg_in21k_ft_in1k
  - deit_base_distilled_patch16_224.fb_in1k
  - swin_base_patch4_window7_224.ms_in22k_ft_in1k
  - vit_base_patch16_224.dino
attention_heads: [2, 4, 8, 32]
psis: [0.1, 0.5, 2, 10]
n_seeds: 3
patience: 10  # the paper stops early, but does not say when
workers: 8
