dataset: cub
n_classes: 8
n_images: null
image_size: 224
pyramid_size: 112
attention_heads: [4]
psis: [0.1, 10]
n_seeds: 1
epochs: 12
learning_rate: 7e-4
dtype: bfloat16
