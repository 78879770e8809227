# The paper's layers, its 30 random sets and its 60 and 60 images, on the 13 textures of which we have 120 images.
models:
  inception_v3.tv_in1k:
    [fc, Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b,
     Mixed_7c]
concepts: dtd/images
random: imagenet/random
n_sets: 30
set_size: 60
baseline_sets: {lda: 2, sparse_logistic: 2}  # these two cannot share inner products, and would take hours on all 30
timed_svms: 13
memory_gb: 13
