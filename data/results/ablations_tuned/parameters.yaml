# Table 2, interventions and robustness, with the whole pyramid and two blocks tuned, on 1,090 test images.
# The birds, their parts and the split are CUB's, but the backgrounds are not CUB's.
dataset: cub
source: cub200
n_classes: 40
n_images: null
backbones: [vit_small_patch16_224.augreg_in21k_ft_in1k]
image_size: 112
pyramid_size: null
attention_heads: []
psis: []
n_seeds: 3
epochs: 6
learning_rate: 1.5e-3  # cram's validation accuracy, with one seed, was 0.527, 0.573 and 0.560 at 7e-4, 1.5e-3 and 3e-3
tuned_blocks: 2
tuning_epochs: 1
dtype: float32
