dataset: cub
n_classes: 20
image_size: 224
pyramid_size: null
epochs: 16
learning_rate: 7e-4
n_seeds: 1
