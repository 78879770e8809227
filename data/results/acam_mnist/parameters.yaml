dataset: mnist
n_images: 2500
image_size: 84
pyramid_size: 56
psi: 2
heads: [linear, cbm, cram, acam]
n_seeds: 3
epochs: 8
learning_rate: 7e-4
dtype: bfloat16
