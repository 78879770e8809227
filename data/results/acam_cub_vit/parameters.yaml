dataset: cub
n_classes: 20
image_size: 224
pyramid_size: 112
epochs: 16
learning_rate: 7e-4
dtype: bfloat16
backbone: hf:google/vit-base-patch16-224
heads: [cram, acam]
n_seeds: 3
