# Needs: conceptbook fetch cub, and a GPU. Neither paper has this experiment: these are ACAM's and FastCAV's settings.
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
backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
n_concepts: 40
n_targets: 50
n_inputs: 30
n_sets: 30
set_size: 60
workers: 8
