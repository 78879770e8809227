# Needs: conceptbook fetch cub. Many models are trained, so this has fewer classes and a smaller pyramid than 08.
dataset: cub
n_classes: 8
n_images: null
image_size: 224
pyramid_size: 112
psis: [0.1, 10]
epochs: 16
learning_rate: 7e-4
