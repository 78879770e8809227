# Concept-MNIST with the whole pyramid and two blocks tuned. 900 digits train, 100 validate and 250 test.
dataset: mnist
n_images: 1250
backbone: vit_small_patch16_224.augreg_in21k_ft_in1k
image_size: 64
pyramid_size: null
psi: 2
heads: [linear, cbm, cram, acam]
n_seeds: 3
epochs: 8  # with one seed, cram ends at a validation accuracy of 0.77, and at 0.76 with twice as many epochs
learning_rate: 7e-4
tuned_blocks: 2
tuning_epochs: 1
dtype: float32
