dataset: cub
n_classes: 20
size: 224
pyramid_size: 112
epochs: 16
learning_rate: 7e-4
precision: bfloat16
heads: [linear, cbm, cram, cram_mse, acam]
n_seeds: 3
