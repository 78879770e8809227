dataset: cub
n_classes: 20
size: 224
pyramid_size: 112
epochs: 16
learning_rate: 7e-4
precision: bfloat16
backbone: hf:google/vit-base-patch16-224
heads: [cram, acam]
n_seeds: 3
