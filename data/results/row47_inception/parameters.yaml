# The paper's layers, its 30 random sets and all 47 textures. Some have only 33 distinct images, so a set has 25.
models:
  inception_v3.tv_in1k:
    [fc, Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b,
     Mixed_7c]
concepts: dtd47/images
random: imagenet/validation
methods: []
n_sets: 30
baseline_sets: 30
set_size: 25
timed_svms: 12
memory_gb: 10
